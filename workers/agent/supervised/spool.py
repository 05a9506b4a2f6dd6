"""The file that holds an attempt's output until the server has it."""

import contextlib
import os
from pathlib import Path

from workers.agent.supervised.records import open_private

MAX_SPOOL_BYTES = 256 << 20

_TAIL_BYTES = 4096
_NO_ROOM = ("No space left on device", "Disk quota exceeded")


class Spool:
    """Takes any amount and never fails, so that a job is never blocked by its own output."""

    def __init__(self, path: Path) -> None:
        self._fd = open_private(path, os.O_WRONLY | os.O_APPEND)
        self._size_bytes = 0
        self._tail = b""
        self.loss: str | None = None
        """Why some output is missing."""

    def append(self, data: bytes) -> bool:
        """False if all of it was dropped."""
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        kept = data[: MAX_SPOOL_BYTES - self._size_bytes]
        if len(kept) < len(data):
            self.loss = f"Output past the first {MAX_SPOOL_BYTES >> 20} MiB was dropped."
        try:
            write_all(self._fd, kept)
        except OSError as error:
            self.loss = f"The node could not keep some of the output: {error.strerror}."
        before, self._size_bytes = self._size_bytes, os.fstat(self._fd).st_size
        return self._size_bytes > before

    def lack_of_room(self) -> str | None:
        """If the job's last words tell of a full disk."""
        return next((each for each in _NO_ROOM if each.encode() in self._tail), None)

    def sync(self) -> None:
        if self._size_bytes:
            with contextlib.suppress(OSError):
                os.fsync(self._fd)

    def close(self) -> None:
        os.close(self._fd)


def write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]
