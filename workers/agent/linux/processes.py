"""Finding and signalling a supervisor's descendants, with the standard library alone."""

import contextlib
import ctypes
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

IS_LINUX = sys.platform == "linux"

_PR_SET_CHILD_SUBREAPER = 36
_PARENT_FIELD = 1
_BIRTH_FIELD = 19
_LIBC = ctypes.CDLL(None, use_errno=True)
_CATCHABLE_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}


def adopt_orphans() -> None:
    """Keep processes that call setsid or fork twice among this one's descendants."""
    if IS_LINUX:
        _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def reset_signals() -> None:
    """Ignored and blocked signals survive exec, so undo whatever this process inherited."""
    signal.set_wakeup_fd(-1)
    for number in _CATCHABLE_SIGNALS:
        with contextlib.suppress(OSError):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def close_all_but(keep: Iterable[int]) -> None:
    """Close every other descriptor above the standard streams."""
    for fd in {int(name) for name in os.listdir("/dev/fd")} - {0, 1, 2, *keep}:  # noqa: PTH208
        with contextlib.suppress(OSError):
            os.close(fd)


def birth_ticks(pid: int) -> int | None:
    """When a process began. With the id, this names one process for a whole boot."""
    return _stat_field(pid, _BIRTH_FIELD)


def children_by_parent(parents: Mapping[int, int | None]) -> dict[int | None, list[int]]:
    children = defaultdict(list)
    for pid, parent in parents.items():
        children[parent].append(pid)
    return children


def descendants(roots: Iterable[int], children: Mapping[int | None, list[int]]) -> list[int]:
    """Parents come before their children."""
    found: dict[int, None] = {}
    waiting = list(roots)
    while waiting:
        for child in children.get(waiting.pop(), ()):
            if child not in found:
                found[child] = None
                waiting.append(child)
    return list(found)


def signal_job(script_pid: int, spare_pid: int | None, *numbers: int) -> bool:
    """Signal all that this supervisor started, but for one. False if there was nothing."""
    if IS_LINUX:
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]  # noqa: PTH208
        children = children_by_parent({pid: _stat_field(pid, _PARENT_FIELD) for pid in pids})
        targets = [pid for pid in descendants([os.getpid()], children) if pid != spare_pid]
    else:
        targets = [-script_pid]
    found = False
    for number in numbers:
        for target in targets:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(target, number)
                found = True
    return found


def _stat_field(pid: int, index: int) -> int | None:
    try:
        # The command's name comes first, in brackets, and may itself hold brackets and spaces.
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[index])
    except (OSError, IndexError):
        return None
