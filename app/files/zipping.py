"""Makes a zip as its bytes arrive, holding one piece at a time."""

import stat
import time
import zipfile
from collections.abc import AsyncIterator, Sequence

from app.protocol import Entry

SKIPPED_NOTE = "NOT-INCLUDED.txt"
_EARLIEST_S = 315_619_200  # a zip has no date before 1980


class _Outlet:
    """It cannot seek, so `zipfile` puts each file's checksum after the file."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._parts.append(bytes(data))
        return len(data)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


async def zipped(
    top: str, entries: Sequence[Entry], skipped: Sequence[str], pieces: AsyncIterator[bytes]
) -> AsyncIterator[bytes]:
    """`pieces` are the entries' bytes, end to end. Nothing is compressed: big results rarely
    shrink, and it would take a core for each download. If `pieces` fails, the zip gets no
    directory, so nobody can take it for whole."""
    outlet, piece = _Outlet(), memoryview(b"")
    with zipfile.ZipFile(outlet, "w") as archive:
        for entry in entries:
            with archive.open(_header(f"{top}/{entry.name}", entry), "w") as member:
                left = entry.size_bytes
                while left:
                    piece = piece or memoryview(await anext(pieces))
                    count = member.write(piece[:left])
                    piece, left = piece[count:], left - count
                    yield outlet.take()
        if skipped:
            archive.writestr(SKIPPED_NOTE, "".join(f"{line}\n" for line in skipped))
    yield outlet.take()


def _header(name: str, entry: Entry) -> zipfile.ZipInfo:
    header = zipfile.ZipInfo(name, time.gmtime(max(entry.modified_s, _EARLIEST_S))[:6])
    header.file_size = entry.size_bytes  # from which it chooses zip64
    header.external_attr = (stat.S_IFREG | (0o755 if entry.kind == "program" else 0o644)) << 16
    return header
