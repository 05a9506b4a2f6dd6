"""Claiming the state folder, and telling one boot of the machine from the next."""

import fcntl
import os
import stat
from pathlib import Path

import psutil

from workers.agent.errors import FatalError
from workers.agent.linux.records import open_private


def claim(state_dir: Path, *, as_self: bool) -> Path:
    """Lock a resolved path until this process ends, and return the folder for attempts."""
    # Other users pass through to their own scripts, and can list nothing.
    mode = 0o700 if as_self else 0o711
    attempts = state_dir / "attempts"
    try:
        state_dir.mkdir(mode, parents=True, exist_ok=True)
        _check_ownership(state_dir, as_self)
        fcntl.flock(open_private(state_dir / "lock", os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
        attempts.mkdir(mode, exist_ok=True)
        attempts.chmod(mode)
        if not as_self:
            state_dir.chmod(stat.S_IMODE(state_dir.stat().st_mode) | mode)
    except BlockingIOError as error:
        raise FatalError(
            f"Another agent is using {state_dir}. Stop it, or pass another --state-dir."
        ) from error
    except OSError as error:
        raise FatalError(
            f"Cannot use the state folder {state_dir}: {error.strerror}. Pass another --state-dir."
        ) from error
    return attempts


def boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return str(int(psutil.boot_time()))


def _check_ownership(state_dir: Path, as_self: bool) -> None:
    """Whoever can replace the folder's contents could forge results and plant links for root."""
    if as_self:
        return
    for folder in (state_dir, *state_dir.parents):
        status = folder.stat()
        sticky_parent = folder != state_dir and status.st_mode & stat.S_ISVTX
        shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not sticky_parent
        if status.st_uid != 0 or shared:
            raise FatalError(
                f"Users could tamper with the state folder, because {folder} is not root's alone. "
                "Pass another --state-dir."
            )
