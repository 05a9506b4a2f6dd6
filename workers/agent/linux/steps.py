"""Supervisors on a job's other nodes: a keeper for its premises, and a guest for each step.

A guest holds a shared lock on a file of the keeper's while it has processes, and there notes the
CPU time that they took. The keeper takes the lock alone before it clears up.
"""

import contextlib
import fcntl
import os
import time
from functools import partial
from pathlib import Path

from app.protocol import STDERR, STDOUT, Outcome, frame
from workers.agent.linux import children, launch, scratch
from workers.agent.linux.owners import Owner, find_owner
from workers.agent.linux.supervisor import StoppedError, Supervisor
from workers.agent.supervised import records
from workers.agent.supervised.records import Fence, Spec, Start
from workers.agent.supervised.sample import Sample
from workers.agent.supervised.supervision import GIVE_UP_S, LAUNCH_TIMEOUT_S, this_moment

_LOOK_EVERY_S = 0.01


def guests_cpu_s(keeper: Path) -> float:
    """Of those that have ended."""
    try:
        return sum(map(float, (keeper / records.GUESTS).read_text().split()))
    except (OSError, ValueError):
        return 0.0


class Keeper(Supervisor):
    ENDS_BY_ITSELF_AS: Outcome = "stopped"

    def _launch(self) -> None:
        self._guests = records.open_private(self._folder / records.GUESTS, os.O_RDONLY)
        self._open_premises(find_owner(self._spec.launch, self._spec.rules))
        pid = os.getpid()
        self._record_start(Start(this_moment(), pid, None, pid, self._uncounted_cpu_s))
        self._ring()

    def _end_processes(self) -> None:
        """Its guests have been told to stop too."""
        give_up_at = time.monotonic() + self._spec.rules.kill_grace_s + GIVE_UP_S
        while self._start and not _lock(self._guests, fcntl.LOCK_EX):
            if time.monotonic() >= give_up_at:
                break
            self._step(time.monotonic() + _LOOK_EVERY_S)
        super()._end_processes()

    def _used(self) -> Sample:
        return Sample(guests_cpu_s(self._folder))


class Guest(Supervisor):
    """Its processes go into the keeper's cgroup, and it ends only its own."""

    _stay: int | None = None

    def _open_premises(self, owner: Owner) -> tuple[Fence, Path]:
        keeper = self._folder.with_name(str(self._spec.launch.keeper_id))
        give_up_at = time.monotonic() + self._spec.rules.hook_timeout_s + LAUNCH_TIMEOUT_S
        while not (keeper / records.START).exists() and self._stop is None:
            if (keeper / records.RESULT).exists() or time.monotonic() >= give_up_at:
                break
            self._step(time.monotonic() + _LOOK_EVERY_S)
        with contextlib.suppress(OSError):
            self._stay = os.open(keeper / records.GUESTS, os.O_WRONLY | os.O_APPEND)
            is_open = (keeper / records.START).exists() and _lock(self._stay, fcntl.LOCK_SH)
            spec, folder = records.read(Spec, keeper / records.SPEC), scratch.find(keeper)
            if is_open and spec and spec.fence and folder:
                self._begin_to_count()
                return spec.fence, folder
        self._request_stop("stopped", "The job has no place on this node.")
        raise StoppedError

    def _open_streams(self, plan: launch.Plan) -> tuple[int, int]:
        writers = []
        for stream in (STDOUT, STDERR):
            reader, writer = children.pipe_for(plan.owner)
            self._outputs[reader] = partial(frame, stream)
            writers.append(writer)
        return writers[0], writers[1]

    def _used(self) -> Sample:
        used = super()._used()
        if self._stay is not None:
            with contextlib.suppress(OSError):
                os.write(self._stay, f"{used.cpu_s}\n".encode())
        return used


def _lock(fd: int, kind: int) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
