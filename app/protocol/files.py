"""How files travel between an agent and the API.

A set of files travels as a list of entries, and then as one stream of their bytes in that order.
So one offset resumes it, and small files share a request.

An agent that serves people's folders long-polls `FILE_WATCH_PATH` for `FileOrder`s. Each order
has a `FILE_ORDER_PATH`, and each staged attempt a `STAGE_PATH`. Both take the same requests:

- `GET` is answered with the `Inputs`, and `GET ?offset=N` with a piece of the bytes to write.
- `POST` sends a `FileAnswer`, and `PUT ?offset=N` a piece of its bytes. Each gets a `FileReceipt`.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

FILE_WATCH_PATH = "/agent/v1/files/watch"
FILE_ORDER_PATH = "/agent/v1/files/orders/{key}"
STAGE_PATH = "/agent/v1/attempts/{attempt_id}/files"

PIECE_BYTES = 4 << 20
MAX_FILES = 20_000
"""In one zip, one job's inputs, or one attempt's results."""
MAX_SKIPPED = 200
"""The most that are named."""

NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?", re.I)

FAIL_FAST = {"fail_fast": True}
"""For each list that an agent sends. The server's Pydantic then stops at the first bad item, where
it would keep several errors for each of a million."""


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    """Relative, with forward slashes."""
    size_bytes: int
    modified_s: int
    """Since 1970, by the clock of whatever holds the file."""
    kind: Literal["file", "program", "folder", "other"] = "file"


@dataclass(frozen=True, slots=True)
class FileWatch:
    taken: list[str] = field(default_factory=list, metadata=FAIL_FAST)
    """The keys of orders that the agent does not need again."""
    wait_s: float = 25.0


@dataclass(frozen=True, slots=True)
class FileOrder:
    """Something to do in a user's folders, as that user."""

    key: str
    kind: Literal["list", "read", "pack", "write", "make_folder"]
    """`read` takes one file, and `pack` a file or all that is under a folder."""
    user: str
    unix_name: str | None
    node: str
    """What a message calls the agent's machine."""
    root: str
    """Absolute, or relative to the user's home folder."""
    path: str
    """Absolute, or relative to the root. It must lie under the root."""
    confined: bool = False
    """The root is a job's folder. No link may lead out of it and, without patterns, it may not
    hold the user's whole home."""
    offset: int = 0
    length: int | None = None
    """With `offset`: which of the bytes or, for `list`, of the entries."""
    patterns: list[str] = field(default_factory=list)
    """From the root. With any, `read` and `pack` take only what matches."""
    more: bool = False
    """Another piece of this file is still to be written."""
    replace: bool = False


@dataclass(frozen=True, slots=True)
class FileOrders:
    orders: list[FileOrder] = field(default_factory=list)
    open_keys: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class FileAnswer:
    entries: list[Entry] = field(default_factory=list, metadata=FAIL_FAST)
    skipped: list[str] = field(default_factory=list, metadata=FAIL_FAST)
    """What was left out, and why."""
    is_folder: bool = True
    total: int = 0
    """The entries in a listed folder, or the bytes written so far."""
    error: str | None = None
    cause: Literal["missing", "denied", "conflict", "too_large", "invalid", "home"] = "invalid"


@dataclass(frozen=True, slots=True)
class FileReceipt:
    """Send on from `size_bytes`. Once `closed`, the server wants no more."""

    size_bytes: int = 0
    closed: bool = False
    room_bytes: int | None = None
    """The results do not fit, and this much would."""


@dataclass(frozen=True, slots=True)
class Inputs:
    ready: bool = True
    entries: list[Entry] = field(default_factory=list)
    error: str | None = None


def name_fault(name: str, *, windows: bool = False) -> str | None:
    """Why a relative name cannot safely be made under a folder, if it cannot."""
    parts = name.split("/")
    if NOT_TEXT.search(name):
        return "holds a control character, or is not UTF-8"
    if "\\" in name:
        return "holds a backslash"
    if {"", ".", ".."} & {*parts} or name[1:2] == ":":
        return "is not a plain name inside the folder"
    if len(name) > 1024 or any(len(part.encode()) > 255 for part in parts):
        return "is too long"
    if windows and any(each in name for each in '<>:"|?*'):
        return 'holds one of < > : " | ? *, which Windows forbids'
    if windows and any(_DEVICE.fullmatch(part) or part[-1] in ". " for part in parts):
        return "is a name that Windows reserves, or ends in a dot or a space"
    return None
