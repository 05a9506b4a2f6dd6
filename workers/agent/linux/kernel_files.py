"""Reads and writes the small files of /proc and of cgroups.

A supervisor copies each page of the fork server's that it touches, and for a short job that is
most of the cost. These touch a fraction of what pathlib and file objects do.
"""

import os

_READ_BYTES = 1 << 14


def read(path: str) -> bytes:
    """Empty if it cannot be read: its process may have ended, or its controller be absent."""
    data = b""
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            while more := os.read(fd, _READ_BYTES):
                data += more
        finally:
            os.close(fd)
    except OSError:
        return b""
    return data


def write(path: str, value: object) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    finally:
        os.close(fd)
