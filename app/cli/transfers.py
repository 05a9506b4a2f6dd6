"""Moves files between this machine and the server, a piece at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from app.cli import display
from app.cli.client import Body, Client, path
from app.client.errors import Failure, NoAnswer
from app.formats.sizes import human_size
from app.protocol import PIECE_BYTES, name_fault

ON_THE_CLUSTER = "cluster:"
_RETRY_FOR_S = 60


def request_fields(
    client: Client, inputs: Sequence[str] | None, results: Sequence[str] | None, stage: bool
) -> Body:
    """For `submit`. An input is uploaded, unless it starts with `cluster:` or `upload:`."""
    named = []
    for each in inputs or ():
        if each.startswith((ON_THE_CLUSTER, "upload:")):
            named.append(each.removeprefix(ON_THE_CLUSTER))
        else:
            sent = upload(client, Path(each))
            display.note(f"Uploaded {human_size(sent['size_bytes'])} as {sent['input']}.")
            named.append(sent["input"])
    fields = {"inputs": named, "results": list(results or ()), "stage": stage}
    return {name: value for name, value in fields.items() if value}


def upload(client: Client, local: Path) -> Body:
    """A file, or all the files under a folder."""
    with _explained():
        files = _under(local) if local.is_dir() else [local]
        described = [_describe(each, each.relative_to(local).as_posix()) for each in files]
        new = {"files": described} if local.is_dir() else described[0]
        sent = client.post(
            "/files/uploads",
            new | {"name": local.resolve().name if local.name in ("", "..") else local.name},
        )
        route, offset = path("files", "uploads", sent["id"]), 0
        for piece in _pieces([(f, d["size_bytes"]) for f, d in zip(files, described, strict=True)]):
            sent = _put(client, route, piece, offset=offset)
            offset += len(piece)
    if not sent["complete"]:
        raise Failure(f"The server lost part of {local}. Upload it again.")
    return sent


def put(client: Client, local: Path, remote: str, *, replace: bool) -> Body:
    with _explained():
        size, offset = _describe(local, "")["size_bytes"], 0
        for piece in _pieces([(local, size)]) if size else [b""]:
            more = offset + len(piece) < size
            query = {"path": remote, "offset": offset, "more": more, "replace": replace}
            written = _put(client, "/files/content", piece, **query)
            offset += len(piece)
    return written


def save(client: Client, route: str, remote: str, local: Path, *, replace: bool) -> int:
    """Returns its size. A file goes on from where a lost connection left it; a zip cannot."""
    if local.exists() and not replace:
        raise Failure(f"{local} is there already. Give --replace, or another place.")
    draft = local.with_name(f".{local.name}.part")
    with _explained():
        local.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                while True:
                    began = file.tell()
                    try:
                        file.writelines(client.download(route, path=remote, offset=began or None))
                        break
                    except NoAnswer:
                        if route.endswith("/zip") or file.tell() == began:
                            raise
            draft.replace(local)
        finally:
            draft.unlink(missing_ok=True)
        return local.stat().st_size


def place_for(folder: Path, name: str) -> Path:
    """A job chose the name, so it must not lead out of the folder."""
    if fault := name_fault(name, windows=os.name == "nt"):
        raise Failure(f"The name '{name}' {fault}. Download the results with --zip.")
    return folder / name


def _put(client: Client, route: str, piece: bytes, **query: Any) -> Body:
    return client.body_of(
        client.send("PUT", route, query=query, body=piece, retry_for_s=_RETRY_FOR_S)
    )


def _under(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise error

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        if linked := [each for each in folders if Path(parent, each).is_symlink()]:
            raise Failure(f"{Path(parent, linked[0])} is a link to a folder. Name that by itself.")
        found += [Path(parent, name) for name in names]
    if not found:
        raise Failure(f"{folder} has no files in it.")
    return sorted(found)


def _describe(file: Path, name: str) -> Body:
    status = file.stat()
    if not file.is_file():
        raise Failure(f"{file} is not an ordinary file.")
    return {"name": name, "size_bytes": status.st_size, "executable": bool(status.st_mode & 0o100)}


def _pieces(files: Sequence[tuple[Path, int]]) -> Iterator[bytes]:
    piece = b""
    for local, left in files:
        with local.open("rb") as file:
            while left:
                if not (data := file.read(min(left, PIECE_BYTES))):
                    raise Failure(f"{local} shrank while it was being sent.")
                piece, left = piece + data, left - len(data)
                if len(piece) >= PIECE_BYTES // 4:
                    yield piece
                    piece = b""
    if piece:
        yield piece


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"{error.filename or 'The file'}: {error.strerror}.") from None
