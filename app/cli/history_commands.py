"""`import sacct`, `pbs`, `swf` and `slurm`."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated

import typer

from app.cli import display, inputs, site_commands
from app.cli.client import Body, Client, connect, path
from app.cli.display import Json, Preview
from app.cli.operation_commands import progress_bar, wait_for
from app.client.errors import Failure
from app.formats.units import plural

_PIECE_BYTES = 4 << 20
_OUTAGE_S = 60
_MAX_SHOWN = 20
_KINDS = {
    "sacct": "Bring in jobs from what sacct prints: parsable, fixed width, XDMoD's form or JSON.",
    "pbs": "Bring in jobs from a PBS or TORQUE accounting log.",
    "swf": "Bring in jobs from a log in the Standard Workload Format.",
}


def register(group: typer.Typer) -> None:
    for kind, summary in _KINDS.items():
        ending = "The status is 1 if lines were rejected and none could be used."
        group.command(kind, help=f"{summary}\n\n{ending}")(_command(kind))
    group.command()(slurm)
    for alias in ("slurm-conf", "sacctmgr"):
        group.command(alias, hidden=True)(slurm)


def _command(kind: str) -> Callable[..., int]:
    def run(
        file: Annotated[str, typer.Argument(metavar="FILE", help="Or - for standard input.")],
        timezone: Annotated[
            str | None,
            typer.Option(
                "--timezone", "--tz", help="Of times with no offset. Default: the site's."
            ),
        ] = None,
        fairshare: Annotated[
            bool, typer.Option("--fairshare", help="Count its use in the labs' scores.")
        ] = False,
        same_nodes: Annotated[
            bool, typer.Option("--same-nodes", help="Its jobs ran on the nodes that the site has.")
        ] = False,
        preview: Preview = False,
        as_json: Json = False,
    ) -> int:
        client = connect()
        query = {"kind": kind, "timezone": timezone, "fairshare": fairshare, "dry_run": preview}
        made = _upload(client, file, query | {"same_nodes": same_nodes})
        route = path("imports", made["id"])
        try:
            wait_for(client, made["operation"]["id"])
        except Failure as failure:
            kept = 0 if preview else client.get(route)["imported"]
            stays = f" What came before stays: {plural(kept, 'job')}." if kept else ""
            raise Failure(f"{failure}{stays}") from None
        rejected = client.listing(f"{route}/rejected", limit=None if as_json else _MAX_SHOWN)
        done = client.get(route) | {"rejected": rejected["items"]}
        (display.print_json if as_json else _show)(done)
        return 1 if done["rejected"] and not (done["imported"] or done["unchanged"]) else 0

    return run


@contextmanager
def _opened(name: str) -> Iterator[IO[bytes]]:
    """A pipe is copied first, since the server is told the file's size."""
    try:
        with sys.stdin.buffer if name == inputs.STDIN else Path(name).open("rb") as file:
            if name != inputs.STDIN and file.seekable():
                yield file
                return
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(file, copy)
                yield copy
    except OSError as error:
        raise Failure(f"Cannot read {name}: {error.strerror}.") from None


def _upload(client: Client, name: str, query: Body) -> Body:
    shown = "standard input" if name == inputs.STDIN else display.plain(Path(name).name)[:200]
    with _opened(name) as file, progress_bar() as tell:
        size = file.seek(0, 2)
        file.seek(0)
        query |= {"file_name": shown, "size_bytes": size}
        piece = file.read(min(size, _PIECE_BYTES))
        made = client.body_of(client.send("POST", "/imports", query=query, body=piece))
        while (offset := made["received_bytes"]) < size:
            tell(offset / size, "Uploading")
            file.seek(offset)
            if not (piece := file.read(min(size - offset, _PIECE_BYTES))):
                raise Failure(f"{name} became shorter while it was being sent.")
            route, at = path("imports", made["id"], "file"), {"offset": offset}
            sent = client.send("PUT", route, query=at, body=piece, retry_for_s=_OUTAGE_S)
            made = client.body_of(sent)
    return made


def _show(done: Body) -> None:
    verb = "Would import" if done["dry_run"] else "Imported"
    display.say(
        f"{verb} {plural(done['imported'], 'job')}: {done['unchanged']:,} unchanged, "
        f"{done['rejected_count']:,} rejected. Times with no offset are in {done['timezone']}."
    )
    if done["new_users"] or done["new_accounts"]:
        users, labs = plural(done["new_users"], "user"), plural(done["new_accounts"], "account")
        display.say(f"New, and inactive: {users} and {labs}.")
    for what, count in done["remarks"].items():
        display.say(f"{count:,}: {what}.")
    if done["first_day"] and not done["dry_run"]:
        display.say(f"See `fairgate report --from {done['first_day']} --to {done['last_day']}`.")
    for row in done["rejected"]:
        display.note(f"line {row['line']}: {row['cause']}")
    if more := done["rejected_count"] - len(done["rejected"]):
        display.note(
            f"And {more:,} more. --json lists them all, and so does /imports/{done['id']}."
        )


def slurm(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Or - for standard input.")],
    mock: Annotated[bool, typer.Option("--mock", help="Simulate the new nodes.")] = False,
    only_print: Annotated[
        bool, typer.Option("--print", help="Print a site file instead. It needs no server.")
    ] = False,
    preview: Preview = False,
    as_json: Json = False,
) -> None:
    """Build the site from slurm.conf, the files that it includes, and sacctmgr dump."""
    texts = [inputs.read_text(name, site_commands.MAX_FILE_BYTES).splitlines() for name in files]
    text = "\n".join(line for lines in texts for line in lines)
    places = [(name, n) for name, t in zip(files, texts, strict=True) for n in range(1, len(t) + 1)]
    if only_print:
        done = _built_here(text, mock)
    else:
        done = connect().post("/imports/slurm", {"file": text, "mock": mock, "dry_run": preview})
    for row in done["rejected"]:
        row["file"], row["line"] = places[min(row["line"], len(places)) - 1]
    if as_json:
        return display.print_json(done)
    if only_print:
        display.write_bytes(done["file"].encode())
    else:
        site_commands.print_difference(done | {"kept": []}, display.say)
        display.say(
            f"{done['imported']:,} {'would be ' * preview}added or changed, "
            f"{done['unchanged']:,} unchanged, {len(done['rejected']):,} rejected."
        )
    display.warn(done["notes"])
    for row in done["rejected"]:
        display.note(f"{row['file']}, line {row['line']}: {row['cause']}")
    return None


def _built_here(text: str, mock: bool) -> Body:
    from app.platform.errors import Refusal
    from app.site.from_slurm.building import build  # slow to load

    try:
        built = build(text, {}, mock=mock)
    except Refusal as refusal:
        raise Failure(refusal.message) from None
    rejected = [each._asdict() for each in built.rejected]
    return {"file": built.file.text, "rejected": rejected, "notes": built.notes}
