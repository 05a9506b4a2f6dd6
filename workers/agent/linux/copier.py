"""Copies a job's streams to the files that it asked for, on their way to the spool.

This runs as the job's owner, in a process of its own: quotas and permissions apply as they should,
and a file system that hangs cannot keep the supervisor from enforcing the time limit.
"""

import os
import select
from dataclasses import dataclass
from pathlib import Path

from workers.agent.linux.owners import LaunchError

_READ_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class Copy:
    path: str
    fd: int


def open_copy(path: str, *, append: bool) -> Copy:
    # Always appending lets both streams share a file. Not blocking refuses a FIFO with no reader.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
    try:
        if not Path(path).parent.exists():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        fd = os.open(path, flags if append else flags | os.O_TRUNC, 0o666)
    except OSError as error:
        raise LaunchError(f"Cannot write the output file {path}: {error.strerror}.") from error
    os.set_blocking(fd, True)
    return Copy(path, fd)


def relay(copies: dict[int, Copy | None], spool_pipe: int) -> None:
    """Pass each pipe on to the supervisor and to its copy, until all of them end."""
    while copies:
        for pipe in select.select(list(copies), [], [])[0]:
            data = os.read(pipe, _READ_BYTES)
            if not data:
                del copies[pipe]
                continue
            write_all(spool_pipe, data)
            if (copy := copies[pipe]) is None:
                continue
            try:
                write_all(copy.fd, data)
            except OSError as error:
                copies[pipe] = None
                notice = f"\nfairgate: stopped writing {copy.path}: {error.strerror}.\n"
                write_all(spool_pipe, notice.encode(errors="replace"))


def write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]
