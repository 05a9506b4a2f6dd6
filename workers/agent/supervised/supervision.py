"""The part of a supervisor that is the same on every OS: orders, deadlines and records."""

import contextlib
import errno
import math
import os
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

from app.protocol import Outcome, Reach, Signal
from workers.agent.supervised import records
from workers.agent.supervised.checkpoints import LOOK_EVERY_S, Checkpoints
from workers.agent.supervised.records import Moment, Result, Spec, Staged, Staging, Start
from workers.agent.supervised.sample import Sample
from workers.agent.supervised.spool import Spool

LAUNCH_TIMEOUT_S = 120.0
HUNG = f"The working folder or an output file hung for {LAUNCH_TIMEOUT_S:.0f} s."
MARK_EVERY_S = 10.0
# Lets the likes of `exec > >(tee log)` finish writing after the script has exited.
LINGER_S = 0.25
GIVE_UP_S = 60.0
RETRY_WRITE_S = 1.0
STAGING_LOOK_S = 0.05
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

_FAILURES = ("launch_failed", "write_failed")


class Supervision(ABC):
    def __init__(self, folder: Path, spec: Spec) -> None:
        self._spec = spec
        self._folder = folder
        self._commands = b""
        self._time_limit_s = spec.time_limit_s
        self._spool = Spool(folder / records.OUTPUT)
        self._checkpoints = Checkpoints(folder)
        self._start: Start | None = None
        self._exit: tuple[Moment, int] | None = None
        self._stop: tuple[Outcome, str | None] | None = None
        self._warning: str | None = None
        self._grace_ends_at = math.inf
        self._early_signal = spec.launch.early_signal
        self._signal_count = 0
        self._left_running = False
        self._mark_at = math.inf
        self._look_at = math.inf
        self._staging = False
        self._job_folder: Path | None = None

    @abstractmethod
    def _step(self, deadline: float) -> object:
        """Wait for one round of events and handle them."""

    @abstractmethod
    def _reap(self) -> None:
        """Set `_exit` if the script has ended."""

    @abstractmethod
    def _pass_on(self, warning: str) -> None:
        """Tell the job of a warning."""

    @abstractmethod
    def _send(self, wanted: Signal) -> None: ...

    @abstractmethod
    def _ring(self) -> None:
        """Tell the agent that there is news."""

    def _is_at_work(self) -> bool:
        return self._exit is None

    def _record_start(self, start: Start) -> None:
        self._start = start
        self._look_at = start.at.monotonic + LOOK_EVERY_S
        with contextlib.suppress(OSError):
            records.write(self._folder / records.START, start)
        self._mark_progress()

    def _await_script(self) -> None:
        assert self._start is not None
        while self._is_at_work() and self._stop is None:
            limit_s = math.inf if self._time_limit_s is None else self._time_limit_s
            limit_at = self._start.at.monotonic + limit_s
            deadline = min(limit_at, self._grace_ends_at)
            early = self._early_signal
            early_at = limit_at - early.before_s if early else math.inf
            if time.monotonic() >= deadline:
                self._request_stop("timeout" if deadline == limit_at else "stopped", None)
            elif early and time.monotonic() >= early_at:
                self._early_signal = None
                self._send(early.signal)
            else:
                self._step(min(deadline, early_at))

    def _stage_in(self, job_folder: Path) -> None:
        """Returns early if told to stop."""
        self._job_folder = job_folder
        if error := self._await_staging(Staging("inputs", str(job_folder))):
            self._request_stop("launch_failed", f"Its inputs could not be staged. {error}")

    def _stage_out(self) -> None:
        """A job that failed or timed out may have left something of use. One that was stopped
        has to free its node at once."""
        if self._job_folder is None or self._start is None or self._warning:
            return
        if self._stop and self._stop[0] != "timeout":
            return
        own_ending, self._stop = self._stop, None
        error = self._await_staging(Staging("results", str(self._job_folder)))
        message = error and f"Its results could not all be sent. {error}"
        if own_ending:
            self._stop = (own_ending[0], message)
        elif message:
            self._request_stop("write_failed", message)

    def _await_staging(self, asked: Staging) -> str | None:
        """Only the agent can reach the server, so this waits for as long as none is running."""
        try:
            records.write(self._folder / records.STAGING, asked)
        except OSError as error:
            return f"The node's state folder failed: {error.strerror}."
        self._staging = True
        self._ring()
        while not (done := records.read(Staged, self._folder / asked.kind)) and not self._stop:
            self._step(time.monotonic() + STAGING_LOOK_S)
            if time.monotonic() >= self._grace_ends_at:
                self._request_stop("stopped", None)
        self._staging = False
        return done.error if done else None

    def _wait(self, timeout_s: float, is_done: Callable[[], bool]) -> bool:
        """False if the time ran out."""
        deadline = time.monotonic() + timeout_s
        while not (done := is_done()) and time.monotonic() < deadline:
            self._step(deadline)
        return done

    def _obey(self, data: bytes) -> None:
        *lines, self._commands = (self._commands + data).split(b"\n")
        for line in lines:
            match line.decode().split():
                case [records.STOP]:
                    self._request_stop("stopped", None)
                case [records.SHUT_DOWN]:
                    self._request_stop("lost", records.SHUT_DOWN_MESSAGE)
                case [records.LIMIT]:
                    self._time_limit_s = None
                case [records.LIMIT, seconds]:
                    self._time_limit_s = int(seconds)
                case [records.WARN, warning, grace_ends_at]:
                    self._warn(warning, float(grace_ends_at))
                case [records.SIGNAL, number, name, reach, pid]:
                    if int(number) > self._signal_count:
                        self._signal_count = int(number)
                        self._send(Signal(int(number), name, cast(Reach, reach), int(pid) or None))

    def _warn(self, warning: str, grace_ends_at: float) -> None:
        if self._start is None:
            self._request_stop("stopped", None)
            return
        self._grace_ends_at = min(self._grace_ends_at, grace_ends_at)
        # A script that exited a moment ago keeps its own ending.
        self._reap()
        if self._warning is None and self._exit is None and self._stop is None:
            self._warning = warning
            with contextlib.suppress(OSError):
                (self._folder / records.WARNED).touch(0o600)
            self._pass_on(warning)

    def _request_stop(self, outcome: Outcome, message: str | None) -> None:
        """The first cause stands, and a job that has already finished keeps its own ending."""
        if self._stop is None and (self._is_at_work() or self._staging or outcome in _FAILURES):
            self._stop = (outcome, message)

    def _fail_to_start(self, error: Exception) -> None:
        if isinstance(error, OSError):
            self._request_stop("lost", f"The node could not start the job: {error.strerror}.")
        else:
            self._request_stop("launch_failed", str(error))

    def _keep_records(self, now: float) -> bool:
        """True if the agent has news to read."""
        if now >= self._mark_at:
            self._mark_progress()
        if self._start is None or now < self._look_at:
            return False
        self._look_at = now + LOOK_EVERY_S
        self._checkpoints.look(now - self._start.at.monotonic)
        return self._checkpoints.record()

    def _mark_progress(self) -> None:
        assert self._start is not None
        now = time.monotonic()
        self._mark_at = now + MARK_EVERY_S
        mark = self._start.at.wall + now - self._start.at.monotonic
        with contextlib.suppress(OSError):
            os.utime(self._folder / records.START, (mark, mark))

    def _result(self, used: Sample) -> Result:
        outcome, message = self._stop or ("exited", None)
        if self._warning is not None and outcome != "timeout":
            outcome = "stopped"
        if self._start is None:
            return Result(this_moment(), outcome, message=message)
        at, exit_code = self._exit or (this_moment(), None)
        elapsed_s = at.monotonic - self._start.at.monotonic
        self._checkpoints.look(elapsed_s)
        checkpoint_s = self._checkpoints.latest_s
        if outcome == "exited" and exit_code and (cause := self._spool.lack_of_room()):
            message = f"The script exited with code {exit_code}, after an error: {cause}."
        stuck = "Some of the job's processes could not be killed." if self._left_running else None
        return Result(
            at,
            outcome,
            elapsed_s=elapsed_s,
            exit_code=exit_code,
            message=" ".join(filter(None, (message, self._spool.loss, stuck))) or None,
            cpu_s=used.cpu_s,
            largest_process_bytes=used.memory_bytes,
            # Processes that outlast the script can still touch the file.
            checkpoint_s=None if checkpoint_s is None else min(checkpoint_s, elapsed_s),
        )

    def _save(self, result: Result) -> None:
        self._spool.sync()
        while True:
            try:
                return records.write(self._folder / records.RESULT, result, durably=True)
            except OSError as error:
                # Reserved space is no help on a copy-on-write file system, so wait for room.
                if error.errno not in NO_ROOM:
                    raise
                time.sleep(RETRY_WRITE_S)


def read_spec(folder: Path) -> Spec:
    spec = records.read(Spec, folder / records.SPEC)
    if spec is None:
        raise RuntimeError("The attempt's spec is unreadable.")
    return spec


def this_moment() -> Moment:
    return Moment(time.monotonic(), time.time())


@contextlib.contextmanager
def recording_a_crash(folder: Path) -> Iterator[None]:
    """A supervisor has no log, so the agent logs it."""
    try:
        yield
    except Exception:
        crash = records.open_private(folder / records.CRASH, os.O_WRONLY)
        os.write(crash, traceback.format_exc().encode(errors="replace"))
