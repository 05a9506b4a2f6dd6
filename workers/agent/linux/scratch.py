"""The folder that a job has on each of its nodes, and that goes when it ends."""

import contextlib
import os
import subprocess
from pathlib import Path

from workers.agent.linux.hooks import STANDARD_PATH
from workers.agent.linux.owners import Owner
from workers.agent.supervised import records
from workers.agent.supervised.records import Scratch

_REMOVE = 'chmod -R u+rwX -- "$0"; rm -rf --one-file-system -- "$0"'


def make(parent: Path, attempt_id: int, owner: Owner, folder: Path) -> Path:
    """Has the same name on every node, unless someone has taken that."""
    try:
        (path := parent / f"fairgate-{attempt_id}").mkdir(0o700)
    except FileExistsError:
        (path := parent / f"{path.name}-{os.urandom(8).hex()}").mkdir(0o700)
    if owner.ids:
        os.chown(path, *owner.ids, follow_symlinks=False)
    records.write(folder / records.SCRATCH, Scratch(str(path), list(owner.ids or ())))
    return path


def find(folder: Path) -> Path | None:
    found = records.read(Scratch, folder / records.SCRATCH)
    return Path(found.path) if found else None


def remove(folder: Path, timeout_s: float) -> None:
    """As the job's user, since what is in it is theirs. It goes on past the timeout."""
    found = records.read(Scratch, folder / records.SCRATCH)
    if found is None:
        return
    path = Path(found.path)
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        if not _remove_if_empty(path):
            uid, gid = found.ids or (None, None)
            subprocess.Popen(
                ["/bin/sh", "-c", _REMOVE, path],
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={"PATH": STANDARD_PATH},
                user=uid,
                group=gid,
                extra_groups=[] if found.ids else None,
            ).wait(timeout_s)
            _remove_if_empty(path)  # its parent may be root's alone
    (folder / records.SCRATCH).unlink()  # the name may be another's from now on


def _remove_if_empty(path: Path) -> bool:
    try:
        path.rmdir()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True
