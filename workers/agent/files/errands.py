"""One piece of work on a user's files, from its start to its end, with that user's rights.

It holds no token. It reaches the server through a link, which leads to its own address alone.
"""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from app.protocol import (
    Entry,
    FileAnswer,
    FileOrder,
    FileReceipt,
    Inputs,
    Message,
    decode,
    encode,
    printable,
)
from workers.agent.files import disk
from workers.agent.files.disk import FileError

Link = Callable[[str, int | None, bytes], bytes]
"""Takes a method, an offset and a body, and returns the answer. It waits out an outage."""

_IN_HOME = (
    "It ran in the home folder and named no results, so what it wrote is under Files. Give a job "
    "a working folder of its own, or name its results, as in *.png, and they show here."
)


@dataclass(frozen=True, slots=True)
class Errand:
    kind: Literal["order", "inputs", "results"]
    user: str
    unix_name: str | None
    node: str
    order: FileOrder | None = None
    folder: str = ""
    patterns: list[str] = field(default_factory=list)
    """With `folder`, of a staged job."""


def run(errand: Errand, home: Path, link: Link, *, confined: bool) -> FileAnswer | None:
    """Returns what went wrong, if anything did."""
    try:
        if errand.order:
            _obey(errand.order, home, link, confined or errand.order.confined)
        elif errand.kind == "inputs":
            _fetch_inputs(Path(errand.folder), link)
        else:
            _send_results(Path(errand.folder), errand.patterns, link)
    except FileError as error:
        return FileAnswer(error=printable(str(error)), cause=error.cause)
    except OSError as error:
        return _failure(error)
    return None


def _failure(error: OSError) -> FileAnswer:
    cause: disk.Cause = "conflict"
    if isinstance(error, FileNotFoundError):
        cause = "missing"
    elif isinstance(error, PermissionError):
        cause = "denied"
    elif isinstance(error, NotADirectoryError):
        cause = "invalid"
    where = f"{error.filename}: " if isinstance(error.filename, str | Path) else ""
    return FileAnswer(error=printable(f"{where}{error.strerror}."), cause=cause)


def _obey(order: FileOrder, home: Path, link: Link, confined: bool) -> None:
    root = home / order.root
    if order.confined and not order.patterns and disk.is_within(home, root):
        raise FileError(_IN_HOME, "home")
    path = disk.locate(root, order.path, confined=confined)
    if order.kind == "list":
        _answer(link, disk.list_folder(path, order.offset, order.length or 0))
    elif order.kind == "make_folder":
        path.mkdir()
        _answer(link, FileAnswer())
    elif order.kind == "write":
        data = link("GET", 0, b"")
        size = disk.write_piece(path, order.offset, data, more=order.more, replace=order.replace)
        _answer(link, FileAnswer(total=size))
    else:
        if order.kind == "pack" and path.is_dir():
            found = disk.walk(path, order.patterns, Path(order.path).parts)
            files = _files(path, found.entries)
        elif order.patterns and not disk.is_among(root, order.path, order.patterns):
            raise FileError(f"The job's results have no {order.path}.", "missing")
        else:
            found = FileAnswer([disk.describe(path)], is_folder=False)
            files = [(path, found.entries[0].size_bytes)]
        _send(link, _answer(link, found), files, order.offset, order.length)


def _fetch_inputs(folder: Path, link: Link) -> None:
    """Goes on from what is there, after a restart of the agent."""
    entries = _inputs(link)
    _refuse_twins(entries)
    folder.mkdir(exist_ok=True)
    position, piece_at, piece = 0, 0, b""
    for entry in entries:
        with disk.open_to_add(folder, entry) as file:
            end = position + entry.size_bytes
            position += file.seek(0, os.SEEK_END)
            while position < end:
                if position >= piece_at + len(piece):
                    piece_at, piece = position, link("GET", position, b"")
                if not piece:
                    raise FileError(f"The server no longer has {entry.name}.")
                position += file.write(memoryview(piece)[position - piece_at : end - piece_at])
        os.utime(folder / entry.name, (entry.modified_s, entry.modified_s))


def _refuse_twins(entries: Sequence[Entry]) -> None:
    seen = set()
    for entry in entries:
        if (name := os.path.normcase(entry.name)) in seen:
            raise FileError(f"{entry.name} differs from another input only in its case.")
        seen.add(name)


def _send_results(folder: Path, patterns: Sequence[str], link: Link) -> None:
    given = {(each.name, each.size_bytes, each.modified_s * 10**9) for each in _inputs(link)}
    names = {name for name, _, _ in given}
    found = disk.walk(folder, patterns)
    made = [
        each
        for each in found.entries
        if each.name not in names
        or (each.name, each.size_bytes, (folder / each.name).stat().st_mtime_ns) not in given
    ]
    sent = replace(found, entries=made)
    while (receipt := _answer(link, sent)).room_bytes is not None:
        sent = _smallest(replace(found, entries=made), receipt.room_bytes)
    _send(link, receipt, _files(folder, sent.entries), 0, None)
    if lost := len(made) - len(sent.entries):
        raise FileError(f"The server had no room for the {lost:,} largest of {len(made):,}.")


def _smallest(found: FileAnswer, room_bytes: int) -> FileAnswer:
    """The job's folder is about to go, so save as many of its files as fit."""
    left_out = set()
    for entry in sorted(found.entries, key=lambda each: each.size_bytes):
        if (room_bytes := room_bytes - entry.size_bytes) < 0:
            left_out.add(entry.name)
    skipped = [f"{name}: the server had no room for it" for name in sorted(left_out)]
    kept = [each for each in found.entries if each.name not in left_out]
    return FileAnswer(kept, disk.shortened(skipped + found.skipped))


def _files(folder: Path, entries: Sequence[Entry]) -> list[tuple[Path, int]]:
    return [(folder / each.name, each.size_bytes) for each in entries]


def _send(
    link: Link, receipt: FileReceipt, files: list[tuple[Path, int]], start: int, length: int | None
) -> None:
    end = sum(size for _, size in files)
    end = end if length is None else min(end, start + length)
    while not receipt.closed and start + (offset := receipt.size_bytes) < end:
        for piece in disk.pieces(files, start + offset, end):
            receipt = _read(FileReceipt, link("PUT", offset, piece))
            offset += len(piece)
            if receipt.closed or receipt.size_bytes != offset:
                break


def _inputs(link: Link) -> list[Entry]:
    while not (inputs := _read(Inputs, link("GET", None, b""))).ready:
        pass  # each request waits for news
    if inputs.error:
        raise FileError(inputs.error)
    return inputs.entries


def _answer(link: Link, answer: FileAnswer) -> FileReceipt:
    body = json.dumps(encode(answer), ensure_ascii=False, separators=(",", ":")).encode()
    return _read(FileReceipt, link("POST", None, body))


def _read(kind: type[Message], body: bytes) -> Message:
    try:
        return decode(kind, json.loads(body))
    except (ValueError, TypeError, AttributeError):
        raise FileError("The answer was not from a Fairgate server.") from None
