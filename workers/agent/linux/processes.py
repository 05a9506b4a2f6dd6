"""Finding and signalling a supervisor's descendants, with the standard library alone."""

import contextlib
import ctypes
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from workers.agent.linux import kernel_files

IS_LINUX = sys.platform == "linux"
COPIER = "fairgate-copier"

_PR_SET_CHILD_SUBREAPER = 36
_SELECTABLE_FDS = 1024
_PARENT_FIELD = 1
_BIRTH_FIELD = 19
_CAUGHT_FIELD = 31
_LIBC = ctypes.CDLL(None, use_errno=True)
_CATCHABLE_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}


def adopt_orphans(wanted: bool = True) -> None:
    """Keep processes that call setsid or fork twice among this one's descendants."""
    if IS_LINUX:
        _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (wanted, 0, 0, 0)))


def has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def reset_signals(numbers: Iterable[int] = _CATCHABLE_SIGNALS) -> None:
    """Ignored and blocked signals survive exec, so undo whatever this process inherited."""
    signal.set_wakeup_fd(-1)
    for number in numbers:
        with contextlib.suppress(OSError):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def close_all_but(keep: Iterable[int]) -> None:
    """Close every other descriptor of a supervisor's, above the standard streams."""
    for kept, next_kept in pairwise(sorted({2, *keep, _SELECTABLE_FDS})):
        os.closerange(kept + 1, next_kept)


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


def all_children() -> dict[int | None, list[int]]:
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]  # noqa: PTH208
    return children_by_parent({pid: _stat_field(pid, _PARENT_FIELD) for pid in pids})


def below_this_one() -> list[int]:
    return descendants([os.getpid()], all_children())


def send(pids: Sequence[int], *numbers: int) -> bool:
    """False if none was there."""
    found = False
    for number in numbers:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
                found = True
    return found


def name_of(pid: int) -> str | None:
    name = kernel_files.read(f"/proc/{pid}/comm")
    return name.decode(errors="replace").removesuffix("\n") if name else None


def take_name(name: str) -> None:
    with contextlib.suppress(OSError):
        kernel_files.write("/proc/self/comm", name)


def catches(pid: int, number: int) -> bool:
    """Whether it has a handler for one of the first 31 signals."""
    return number > 0 and bool((_stat_field(pid, _CAUGHT_FIELD) or 0) >> (number - 1) & 1)


def _stat_field(pid: int, index: int) -> int | None:
    # The command's name comes first, in brackets, and may itself hold brackets and spaces.
    fields = kernel_files.read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return int(fields[index]) if index < len(fields) else None
