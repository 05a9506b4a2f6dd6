"""Lists, reads and writes under one folder. All of it runs with a user's rights alone."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal

from app.protocol import (
    MAX_FILES,
    MAX_SKIPPED,
    NOT_TEXT,
    PIECE_BYTES,
    Entry,
    FileAnswer,
    name_fault,
)

MAX_LISTED = 200_000
MAX_VISITED = 500_000
_MAX_NAMES_CHARS = 1_000_000  # so that the list fits one request
_REPARSE_POINT = 0x400
_NO_FOLLOW: int = getattr(os, "O_NOFOLLOW", 0)
_NO_WAIT: int = getattr(os, "O_NONBLOCK", 0)

Cause = Literal["missing", "denied", "conflict", "too_large", "invalid", "home"]


class FileError(Exception):
    """The message is for the files' owner."""

    def __init__(self, message: str, cause: Cause = "invalid") -> None:
        super().__init__(message)
        self.cause: Cause = cause


def locate(root: Path, path: str, *, confined: bool) -> Path:
    found = root / path
    if ".." in Path(path).parts or not found.is_relative_to(root):
        raise FileError(f"{path} is not in one of your folders.", "denied")
    if confined and not is_within(found, root):
        raise FileError(f"{path} is a link that leads out of the folder.", "denied")
    return found


def list_folder(folder: Path, offset: int, length: int) -> FileAnswer:
    """Folders first, and hidden names last. Only those of the page are looked at closely."""
    with os.scandir(folder) as scan:
        found = list(islice(scan, MAX_LISTED + 1))
    if len(found) > MAX_LISTED:
        raise FileError(f"It holds over {MAX_LISTED:,} names, too many to list.", "too_large")
    found.sort(key=lambda e: (e.name[0] == ".", not _is_folder(e), e.name.casefold(), e.name))
    return FileAnswer([_listed(each) for each in found[offset : offset + length]], total=len(found))


def describe(path: Path) -> Entry:
    """A file that can be read."""
    with open_plain(path, os.O_RDONLY) as file:
        return _entry(_shown(path.name), os.fstat(file.fileno()))


def walk(folder: Path, patterns: Sequence[str] = (), below: Sequence[str] = ()) -> FileAnswer:
    """The files under a folder, in a fixed order. It follows no link. `below` is the way to the
    folder from where the patterns start."""
    entries, skipped, visited, names_chars = list[Entry](), list[str](), 0, 0
    wanted = [pattern.split("/") for pattern in patterns or ["**"]]
    waiting = [("", _after(wanted, below))]
    while waiting:
        prefix, places = waiting.pop()
        try:
            with os.scandir(folder / prefix) as scan:
                found = list(islice(scan, MAX_VISITED + 1))
        except OSError as error:
            if not prefix:
                raise
            skipped.append(f"{prefix}: {error.strerror}")
            continue
        visited += len(found)
        for each in found:
            name, after = prefix + each.name, _advance(places, wanted, each.name)
            matches = _is_match(after, wanted)
            try:
                status = each.stat(follow_symlinks=False) if after else None
            except FileNotFoundError:
                continue
            except OSError as error:
                skipped.append(f"{_shown(name)}: {error.strerror}")
                continue
            if status is None or not (matches or stat.S_ISDIR(status.st_mode)):
                continue
            if fault := _fault(name, each, status):
                skipped.append(f"{_shown(name)}: {fault}")
            elif stat.S_ISDIR(status.st_mode):
                waiting.append((f"{name}/", after))
            else:
                entries.append(_entry(name, status))
                names_chars += len(name)
                if len(entries) > MAX_FILES:
                    break
        if len(entries) > MAX_FILES or names_chars > _MAX_NAMES_CHARS or visited > MAX_VISITED:
            raise FileError(
                f"There are too many files: the most is {MAX_FILES:,}, from among {MAX_VISITED:,}, "
                f"with {_MAX_NAMES_CHARS:,} characters of names. "
                "Choose fewer, or put them in an archive.",
                "too_large",
            )
    return FileAnswer(sorted(entries, key=lambda each: each.name), shortened(sorted(skipped)))


def is_within(path: Path, folder: Path) -> bool:
    """Wherever links lead."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def is_among(root: Path, path: str, patterns: Sequence[str]) -> bool:
    """Whether a walk from the root would take that file."""
    wanted = [pattern.split("/") for pattern in patterns]
    by_no_link = Path(os.path.realpath(root / path)) == Path(os.path.realpath(root), path)
    return by_no_link and _is_match(_after(wanted, Path(path).parts), wanted)


def shortened(skipped: list[str]) -> list[str]:
    more = len(skipped) - MAX_SKIPPED
    return [each[:1000] for each in skipped[:MAX_SKIPPED]] + [f"and {more:,} more"] * (more > 0)


def pieces(files: Iterable[tuple[Path, int]], start: int, end: int) -> Iterator[bytes]:
    """Part of the stream of some files, each with its size when it was listed."""
    piece, position = bytearray(), 0
    for path, size_bytes in files:
        first, last = max(start - position, 0), min(end - position, size_bytes)
        position += size_bytes
        if first >= last:
            continue
        with open_plain(path, os.O_RDONLY) as file:
            file.seek(first)
            while first < last:
                if not (data := file.read(min(PIECE_BYTES - len(piece), last - first))):
                    raise FileError(f"{_shown(path.name)} shrank while it was read.", "conflict")
                piece += data
                first += len(data)
                if len(piece) == PIECE_BYTES:
                    yield bytes(piece)
                    piece.clear()
    if piece:
        yield bytes(piece)


def write_piece(path: Path, offset: int, data: bytes, *, more: bool, replace: bool) -> int:
    """The file gets its name only once it is whole. Returns its size so far."""
    if os.path.lexists(path) and (not replace or path.is_dir()):
        raise FileError(f"{path.name} is there already.", "conflict")
    draft = path.with_name(f".{path.name}.part")
    with open_plain(draft, os.O_WRONLY | os.O_CREAT | _NO_FOLLOW) as file:
        if (held := file.seek(0, os.SEEK_END)) < offset:
            raise FileError(f"Only {held:,} bytes have arrived. Send on from there.", "conflict")
        file.truncate(offset)
        file.seek(offset)
        file.write(data)
    if not more:
        draft.replace(path)
    return offset + len(data)


def open_to_add(folder: Path, entry: Entry) -> BinaryIO:
    """One of a job's inputs, with the folders above it."""
    if fault := name_fault(entry.name, windows=os.name == "nt"):
        raise FileError(f"The name '{entry.name}' {fault}.")
    path = locate(folder, entry.name, confined=True)
    for parent in reversed(Path(entry.name).parents[:-1]):
        (folder / parent).mkdir(exist_ok=True)
    mode = 0o777 if entry.kind == "program" else 0o666
    return open_plain(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | _NO_FOLLOW, mode)


def open_plain(path: Path, flags: int, mode: int = 0o666) -> BinaryIO:
    """Refuses a pipe or a device, without waiting on it."""
    fd = os.open(path, flags | _NO_WAIT | getattr(os, "O_BINARY", 0), mode)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise FileError(f"{_shown(path.name)} is not an ordinary file.")
    return os.fdopen(fd, "wb") if flags & os.O_WRONLY else os.fdopen(fd, "rb")


_Places = set[tuple[int, int]]
"""For each pattern that can still match: its number, and how many of its parts are used up."""


def _after(wanted: list[list[str]], parts: Sequence[str]) -> _Places:
    places = _skip_stars({(n, 0) for n in range(len(wanted))}, wanted)
    for part in parts:
        places = _advance(places, wanted, part)
    return places


def _is_match(places: _Places, wanted: list[list[str]]) -> bool:
    return any(at == len(wanted[n]) for n, at in places)


def _advance(places: _Places, wanted: list[list[str]], name: str) -> _Places:
    after = set()
    for n, at in places:
        if at == len(wanted[n]) or wanted[n][at] == "**":  # all under a match is wanted too
            after.add((n, at))
        elif fnmatch(name, wanted[n][at]):
            after.add((n, at + 1))
    return _skip_stars(after, wanted)


def _skip_stars(places: _Places, wanted: list[list[str]]) -> _Places:
    for n, at in list(places):
        while wanted[n][at : at + 1] == ["**"]:
            places.add((n, at := at + 1))
    return places


def _fault(name: str, found: os.DirEntry[str], status: os.stat_result) -> str | None:
    if stat.S_ISLNK(status.st_mode) or getattr(status, "st_file_attributes", 0) & _REPARSE_POINT:
        return "is a link"
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        return "is not an ordinary file"
    return name_fault(name) or (None if os.access(found, os.R_OK) else "cannot be read")


def _is_folder(found: os.DirEntry[str]) -> bool:
    try:
        return found.is_dir()
    except OSError:
        return False


def _listed(found: os.DirEntry[str]) -> Entry:
    try:
        if (name := _shown(found.name)) == found.name:
            return _entry(name, found.stat())
    except OSError:  # a link that leads nowhere
        pass
    return Entry(name, 0, 0, "other")


def _entry(name: str, status: os.stat_result) -> Entry:
    modified_s = min(max(int(status.st_mtime), 0), 1 << 32)
    if not stat.S_ISREG(status.st_mode):
        return Entry(name, 0, modified_s, "folder" if stat.S_ISDIR(status.st_mode) else "other")
    kind: Literal["file", "program"] = "program" if status.st_mode & stat.S_IXUSR else "file"
    return Entry(name, status.st_size, modified_s, kind)


def _shown(name: str) -> str:
    return NOT_TEXT.sub("\ufffd", name)
