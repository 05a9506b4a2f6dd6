"""`files` and `results`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from app.cli import display, transfers
from app.cli.client import Body, Client, connect, path
from app.cli.display import Json, brief_moment
from app.cli.listings import print_list
from app.client.errors import Failure
from app.formats.sizes import human_size
from app.formats.units import plural

Remote = Annotated[
    str, typer.Argument(metavar="PATH", help="Full, or from your home folder there.")
]
Local = Annotated[Path, typer.Argument(metavar="LOCAL")]
Replace = Annotated[bool, typer.Option("--replace", help="Replace a file that is there.")]


def register(cli: typer.Typer) -> None:
    group = typer.Typer(help="Use your folders on the cluster, and upload inputs for jobs.")
    group.callback(invoke_without_command=True)(list_folders)
    for command in (ls, get, put, mkdir, upload, uploads, discard):
        group.command()(command)
    cli.add_typer(group, name="files")
    cli.command()(results)


def list_folders(context: typer.Context, as_json: Json = False) -> None:
    if context.invoked_subcommand:
        return
    found = connect().get("/files/folders")
    if as_json:
        display.print_json(found)
        return
    display.table([{"NAME": e["name"], "PATH": e["path"]} for e in found["items"]], empty="None.")
    display.warn([found["problem"]] if found["problem"] else [])


def ls(remote: Remote = "~", as_json: Json = False) -> None:
    """List one of your folders."""
    found = connect().listing("/files", path=remote)
    if as_json:
        return display.print_json(found)
    return _print(found["items"], "It is empty.")


def get(
    remote: Remote,
    to: Annotated[Path, typer.Argument(metavar="LOCAL", help="A file or a folder.")] = Path(),
    as_zip: Annotated[bool, typer.Option("--zip", help="PATH is a folder.")] = False,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Download a file, or a folder as a zip."""
    if to.is_dir():
        name = remote.rstrip("/").rpartition("/")[2]
        to = transfers.place_for(to, ("home" if name == "~" else name) + ".zip" * as_zip)
    route = "/files/zip" if as_zip else "/files/content"
    _saved(to, transfers.save(connect(), route, remote, to, replace=replace), as_json)


def put(
    local: Local,
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="One of yours there.")] = "~",
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Copy a file into one of your folders."""
    done = transfers.put(connect(), local, f"{folder}/{local.name}", replace=replace)
    display.answer(
        done, f"Wrote {done['path']} ({human_size(done['size_bytes'])}).", as_json=as_json
    )


def mkdir(remote: Remote, as_json: Json = False) -> None:
    """Make a folder."""
    made = connect().post("/files/folders", {"path": remote})
    display.answer(made, f"Made {made['path']}.", as_json=as_json)


def upload(local: Local, as_json: Json = False) -> None:
    """Keep a file or folder on the server, and print what to give to `submit --input`."""
    sent = transfers.upload(connect(), local)
    display.answer(sent, sent["input"], as_json=as_json)


def uploads(as_json: Json = False) -> None:
    """List your uploads."""

    def write(page: Body) -> None:
        rows = [
            {"ID": each["id"], "SIZE": human_size(each["size_bytes"])}
            | {"KEPT UNTIL": brief_moment(each["expires_at"])}
            | {"INPUT": each["input"] if each["complete"] else f"{each['name']} (unfinished)"}
            for each in page["items"]
        ]
        display.table(rows, empty="You have none.", right={"ID", "SIZE"})

    print_list(connect(), "/files/uploads", write, as_json, False)


def discard(number: Annotated[int, typer.Argument(metavar="ID")], as_json: Json = False) -> None:
    """Delete one of your uploads."""
    connect().send("DELETE", path("files", "uploads", number))
    display.answer({}, f"Deleted upload {number}.", as_json=as_json)


def results(
    job: Annotated[str, typer.Argument(metavar="ID", help="A job, or a whole array.")],
    inner: Annotated[str, typer.Argument(metavar="PATH", help="A file or folder in them.")] = "",
    to: Annotated[Path | None, typer.Option(help="Download into this folder.")] = None,
    archive: Annotated[Path | None, typer.Option("--zip", help="Download as this zip.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete all from the server.")] = False,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """List or download a job's results."""
    if bool(to) + bool(archive) + delete > 1 or (delete and inner):
        raise Failure("Give one of --to, --zip and --delete, and no PATH with --delete.")
    client, route, inner = connect(), path("jobs", job, "results"), inner.strip("/")
    if delete:
        client.send("DELETE", route)
        display.answer({}, f"The server keeps no results of job {job} now.", as_json=as_json)
    elif archive:
        _saved(
            archive,
            transfers.save(client, f"{route}/zip", inner, archive, replace=replace),
            as_json,
        )
    elif to:
        names = list(_files_at(client, route, inner))
        if not names:
            raise Failure(client.get(route, limit=1)["note"] or "There are no such results.")
        size = sum(
            transfers.save(client, f"{route}/content", name, place, replace=replace)
            for name, place in [(name, transfers.place_for(to, name)) for name in names]
        )
        said = f"Saved {plural(len(names), 'file')} ({human_size(size)}) in {to}."
        display.answer({"files": names, "size_bytes": size}, said, as_json=as_json)
    else:
        found = client.get(route, path=inner, limit=1000)
        if found["next"]:
            found["items"] += client.listing(route, path=inner, cursor=found["next"])["items"]
        if as_json:
            display.print_json(found | {"next": None})
            return
        _print(found["items"], found["note"] or "There are none.")
        display.warn(f"Left out {line}." for line in found["skipped"])


def _files_at(client: Client, route: str, inner: str) -> Iterator[str]:
    parent = inner.rpartition("/")[0]
    waiting = client.listing(route, path=parent)["items"]
    waiting = [each for each in waiting if inner in ("", each["path"])]
    while waiting:
        each = waiting.pop(0)
        if each["kind"] == "folder":
            waiting += client.listing(route, path=each["path"])["items"]
        elif each["kind"] == "file":
            yield each["path"]


def _saved(local: Path, size_bytes: int, as_json: bool) -> None:
    said = f"Saved {local} ({human_size(size_bytes)})."
    display.answer({"path": str(local), "size_bytes": size_bytes}, said, as_json=as_json)


def _print(items: list[Body], empty: str) -> None:
    rows = [
        {"SIZE": None if each["size_bytes"] is None else human_size(each["size_bytes"])}
        | {"CHANGED": brief_moment(each["modified_at"])}
        | {"NAME": each["name"] + "/" * (each["kind"] == "folder")}
        for each in items
    ]
    display.table(rows, empty=empty, right={"SIZE"})
