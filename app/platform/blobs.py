"""Bytes that live outside the database, in a folder that every server process shares."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_READ_BYTES = 256 << 10


class Blobs:
    """Keys are relative paths that the server makes up; users' text never goes into one."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def append(self, key: str, offset: int, data: bytes) -> int:
        """Stores what is new of `data`, which starts at `offset`, and returns the blob's size.

        A repeat stores nothing, and neither does a write that would leave a gap.
        """
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = file.seek(0, os.SEEK_END)
            if offset <= size < offset + len(data):
                file.write(data[size - offset :])
                file.flush()
            # The sender deletes its copy on the strength of this answer, even to a repeat: the
            # process that wrote those bytes may have died before it got this far.
            os.fsync(file.fileno())
            if offset == 0:
                self._sync_folders_of(key)
            return file.tell()

    def put(self, key: str, data: bytes) -> None:
        """All of a blob at once, for one that is not worth keeping through a crash."""
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
        draft.write_bytes(data)
        draft.replace(path)

    def delete_under(self, prefix: str) -> None:
        shutil.rmtree(self.root / prefix, ignore_errors=True)

    def delete(self, *keys: str) -> None:
        for key in keys:
            (self.root / key).unlink(missing_ok=True)

    def check_writable(self) -> None:
        tempfile.TemporaryFile(dir=self.root).close()

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def size(self, key: str) -> int:
        try:
            return (self.root / key).stat().st_size
        except FileNotFoundError:
            return 0

    def open(self, key: str) -> BinaryIO:
        return (self.root / key).open("rb")

    def read(self, key: str, start: int, end: int) -> Iterator[bytes]:
        if start >= end:
            return
        with self.open(key) as file:
            file.seek(start)
            while start < end and (piece := file.read(min(_READ_BYTES, end - start))):
                start += len(piece)
                yield piece

    def _sync_folders_of(self, key: str) -> None:
        for folder in Path(key).parents:
            fd = os.open(self.root / folder, os.O_RDONLY)
            try:
                os.fsync(fd)
            finally:
                os.close(fd)
