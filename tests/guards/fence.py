"""Keeps this process from reaching a host, running a program or using another's files.

PostgreSQL's client and SQLite work below Python, so the test's own database is still reached.
"""

import mimetypes
import os
import ssl
import sys
import tempfile
import zoneinfo
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

_NEVER = {
    *("socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo"),
    *("socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo", "subprocess.Popen"),
    *("os.system", "os.exec", "os.fork", "os.forkpty", "os.posix_spawn", "os.kill", "os.killpg"),
    *("os.link", "os.symlink", "os.chmod", "os.chown"),
}
_ON_FILES = {"open", "os.mkdir", "os.remove", "os.rmdir", "os.rename", "shutil.rmtree"}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_READABLE = [
    Path(each).resolve()
    for each in (
        *(Path(__file__).parents[2], sys.prefix, sys.base_prefix, *zoneinfo.TZPATH),
        *filter(None, ssl.get_default_verify_paths()[:2]),
    )
]
_open_folders = []


class Fenced(PermissionError):
    pass


@contextmanager
def fenced(folder):
    """Only `folder` may be changed. Code, time zones and the system's authorities may be read."""
    load, exists = ssl.SSLContext.load_verify_locations, os.path.exists

    def load_checked(context, cafile=None, capath=None, cadata=None):  # OpenSSL opens these
        for path in filter(None, (cafile, capath)):
            _check_path(path, changes=False)
        return load(context, cafile, capath, cadata)

    def exists_checked(path):  # ldap3 looks for a file of authorities this way
        return _is_allowed(path, changes=False) and exists(path)

    _listen()
    mimetypes.init()  # which reads the system's list
    with (
        patch.object(ssl.SSLContext, "load_verify_locations", load_checked),
        patch.object(os.path, "exists", exists_checked),
        patch.object(tempfile, "tempdir", str(folder)),
    ):
        _open_folders.append(Path(folder).resolve())
        try:
            yield
        finally:
            _open_folders.pop()


@cache
def _listen():
    """Once, since a hook cannot be taken away."""
    sys.addaudithook(_check)


def _check(event, arguments):
    if not _open_folders:
        return
    if event in _NEVER:
        raise Fenced(f"This test allows no {event}.")
    if event not in _ON_FILES or isinstance(arguments[0], int):
        return
    if event in ("os.remove", "os.rmdir") and arguments[1] != -1:
        return  # inside a tree that `shutil.rmtree` was allowed
    for path in arguments[: 2 if event == "os.rename" else 1]:
        _check_path(path, changes=event != "open" or arguments[2] & _WRITING)


def _is_allowed(path, *, changes):
    allowed = _open_folders if changes else _open_folders + _READABLE
    return any(map(Path(os.fsdecode(path)).resolve().is_relative_to, allowed))


def _check_path(path, *, changes):
    if not _is_allowed(path, changes=changes):
        raise Fenced(f"This test keeps to its own folder, which {path!r} is outside.")
