"""Sees one attempt through, whether or not an agent is running."""

import contextlib
import errno
import math
import os
import resource
import select
import signal
import time
from collections.abc import Callable
from pathlib import Path

from app.protocol import Outcome
from workers.agent.linux import children, launch, processes, records
from workers.agent.linux.checkpoints import LOOK_EVERY_S, Checkpoints
from workers.agent.linux.children import Child
from workers.agent.linux.owners import LaunchError
from workers.agent.linux.records import Moment, Result, Spec, Start
from workers.agent.linux.spool import Spool

LAUNCH_TIMEOUT_S = 120.0
RING_EVERY_S = 0.05
MARK_EVERY_S = 10.0
# Lets the likes of `exec > >(tee log)` finish writing after the script has exited.
LINGER_S = 0.25
KILL_EVERY_S = 0.1
GIVE_UP_S = 60.0
RETRY_WRITE_S = 1.0
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_READ_BYTES = 1 << 16
_MAX_PIPE_BYTES = 1 << 20


class _StoppedError(Exception):
    """Told to stop before the script began."""


class Supervisor:
    def __init__(self, folder: Path, bell: int, control: int) -> None:
        spec = records.read(Spec, folder / records.SPEC)
        if spec is None:
            raise RuntimeError("The attempt's spec is unreadable.")
        self._spec = spec
        self._folder = folder
        self._bell = bell
        self._control = control
        self._commands = b""
        self._time_limit_s = spec.time_limit_s
        self._spool = Spool(folder / records.OUTPUT)
        self._output_pipe: int | None = None
        self._script_pid: int | None = None
        self._copier_pid: int | None = None
        self._has_children = False
        self._start: Start | None = None
        self._exit: tuple[Moment, int] | None = None
        self._stop: tuple[Outcome, str | None] | None = None
        self._warning: signal.Signals | None = None
        self._grace_ends_at = math.inf
        self._checkpoints = Checkpoints(folder)
        self._left_running = False
        self._rung_at = -math.inf
        self._ring_at = math.inf
        self._mark_at = math.inf
        self._look_at = math.inf
        self._signals = self._catch_signals()

    def run(self) -> None:
        processes.adopt_orphans()
        try:
            self._launch()
        except _StoppedError:
            pass
        except (LaunchError, ValueError) as error:
            self._request_stop("launch_failed", str(error))
        except OSError as error:
            self._request_stop("lost", f"The node could not start the job: {error.strerror}.")
        else:
            self._await_script()
        self._end_processes()
        self._drain()
        self._spool.sync()
        self._save(self._result())

    def _catch_signals(self) -> int:
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        return reader

    def _launch(self) -> None:
        # The folder is the proof, even after a power cut, that this attempt must not start again.
        records.sync_folder(self._folder.parent)
        wanted = self._spec.launch
        plan = self._prepare()
        self._checkpoints.begin()
        self._step(0)
        if self._stop:
            raise _StoppedError
        self._output_pipe, stdout = children.pipe_for(plan.owner)
        stderr = stdout
        writers = {stdout}
        try:
            if wanted.output_path or wanted.error_path:
                copier, stdout, stderr = children.fork_copier(plan, wanted, stdout)
                writers |= {stdout, stderr}
                self._copier_pid = copier.pid
                self._await_verdict(copier)
            script = children.fork_script(plan, stdout, stderr)
        finally:
            for writer in writers:
                os.close(writer)
        self._script_pid = script.pid
        start = Start(_this_moment(), script.pid, processes.birth_ticks(script.pid), os.getpid())
        self._await_verdict(script)
        self._start = start
        self._look_at = start.at.monotonic + LOOK_EVERY_S
        with contextlib.suppress(OSError):
            records.write(self._folder / records.START, start)
        self._mark_progress()
        self._ring()

    def _prepare(self) -> launch.Plan:
        """Waits for room for the job's files, which the disk may have lost since the spec."""
        while self._stop is None:
            try:
                return launch.prepare(self._spec, self._folder)
            except OSError as error:
                if error.errno not in _NO_ROOM:
                    raise
            self._wait(RETRY_WRITE_S, lambda: self._stop is not None)
        raise _StoppedError

    def _await_verdict(self, child: Child) -> None:
        self._has_children = True
        deadline = time.monotonic() + LAUNCH_TIMEOUT_S
        while not self._step(deadline, child.verdict):
            if self._stop:
                raise _StoppedError
            if time.monotonic() >= deadline:
                raise LaunchError(
                    f"The working folder or an output file hung for {LAUNCH_TIMEOUT_S:.0f} s."
                )
        reason = os.read(child.verdict, _READ_BYTES)
        os.close(child.verdict)
        if reason:
            raise LaunchError(reason.decode(errors="replace"))

    def _await_script(self) -> None:
        assert self._start is not None
        while self._is_at_work() and self._stop is None:
            limit_s = math.inf if self._time_limit_s is None else self._time_limit_s
            limit_at = self._start.at.monotonic + limit_s
            deadline = min(limit_at, self._grace_ends_at)
            if time.monotonic() >= deadline:
                self._request_stop("timeout" if deadline == limit_at else "stopped", None)
            else:
                self._step(deadline)
        if self._exit is not None and self._died_of_warning():
            # The run lasted as long as the script's survivors did.
            self._exit = (_this_moment(), self._exit[1])

    def _is_at_work(self) -> bool:
        """A shell with no trap dies of the warning while the program that it ran is saving."""
        return self._exit is None or (self._died_of_warning() and not self._is_finished())

    def _died_of_warning(self) -> bool:
        return bool(self._exit and self._warning and self._exit[1] == 128 + self._warning)

    def _end_processes(self) -> None:
        """TERM, then KILL, for everything but the copier, which ends when its pipes do."""
        if self._script_pid is not None:
            if self._stop is None:
                self._wait(LINGER_S, self._is_finished)
            # A stopped process acts on TERM only once it is continued.
            if self._signal_job(signal.SIGTERM, signal.SIGCONT):
                self._wait(self._spec.rules.kill_grace_s, self._is_finished)
            give_up_at = time.monotonic() + GIVE_UP_S
            # Repeated, because a process may fork between the search and the signal.
            while self._signal_job(signal.SIGKILL) or not self._is_finished():
                if time.monotonic() >= give_up_at:
                    self._left_running = True
                    break
                self._wait(KILL_EVERY_S, self._is_finished)
        if self._copier_pid is not None:
            os.kill(self._copier_pid, signal.SIGKILL)

    def _is_finished(self) -> bool:
        if self._has_children:
            return False
        # A subreaper with no children has no descendants. Elsewhere, ask the process group.
        return processes.IS_LINUX or not self._signal_job(0)

    def _signal_job(self, *numbers: int) -> bool:
        if self._script_pid is None or (processes.IS_LINUX and not self._has_children):
            return False
        return processes.signal_job(self._script_pid, self._copier_pid, *numbers)

    def _wait(self, timeout_s: float, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + timeout_s
        while not is_done() and time.monotonic() < deadline:
            self._step(deadline)

    def _step(self, deadline: float, awaited: int | None = None) -> bool:
        """Wait for one round of events and handle them. True if `awaited` is readable."""
        wake_at = min(deadline, self._ring_at, self._mark_at, self._look_at)
        watched = (self._signals, self._control, self._output_pipe, awaited)
        timeout_s = min(max(0.0, wake_at - time.monotonic()), MARK_EVERY_S)
        ready = select.select([fd for fd in watched if fd is not None], [], [], timeout_s)[0]
        if self._signals in ready:
            # First, so that a script killed by the same system shutdown is not blamed for it.
            if signal.SIGTERM in os.read(self._signals, _READ_BYTES):
                self._request_stop("lost", "The job's supervisor was told to stop.")
            self._reap()
        if self._control in ready:
            self._read_commands()
        if self._output_pipe in ready:
            self._read_output()
        now = time.monotonic()
        if now >= self._ring_at:
            self._rung_at, self._ring_at = now, math.inf
            self._ring()
        if now >= self._mark_at:
            self._mark_progress()
        if now >= self._look_at:
            self._look_for_checkpoint(now)
        return awaited in ready

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                self._has_children = False
                return
            if pid == 0:
                return
            if pid == self._copier_pid:
                self._copier_pid = None
            elif pid == self._script_pid and self._exit is None:
                code = os.waitstatus_to_exitcode(status)
                self._exit = (_this_moment(), code if code >= 0 else 128 - code)

    def _read_commands(self) -> None:
        *lines, self._commands = (self._commands + os.read(self._control, _READ_BYTES)).split(b"\n")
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
                case [records.WARN, name, grace_ends_at]:
                    self._warn(signal.Signals[f"SIG{name}"], float(grace_ends_at))

    def _warn(self, warning: signal.Signals, grace_ends_at: float) -> None:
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
            # Children too, since a shell runs a trap only once its foreground child has ended.
            self._signal_job(warning)

    def _request_stop(self, outcome: Outcome, message: str | None) -> None:
        """The first cause stands, and a job that has already finished keeps its own ending."""
        if self._stop is None and (self._is_at_work() or outcome == "launch_failed"):
            self._stop = (outcome, message)

    def _read_output(self) -> None:
        assert self._output_pipe is not None
        data = os.read(self._output_pipe, _READ_BYTES)
        if not data:
            self._output_pipe = None
        elif self._spool.append(data):
            self._ring_at = self._rung_at + RING_EVERY_S

    def _drain(self) -> None:
        """Take what is left in the pipe. Bounded, as a process outside the job may hold it open."""
        if self._output_pipe is not None:
            os.set_blocking(self._output_pipe, False)
            with contextlib.suppress(BlockingIOError):
                self._spool.append(os.read(self._output_pipe, _MAX_PIPE_BYTES))

    def _ring(self) -> None:
        # A full FIFO has no agent reading it, and the next agent looks at the files anyway.
        with contextlib.suppress(BlockingIOError):
            os.write(self._bell, b"\0")

    def _mark_progress(self) -> None:
        assert self._start is not None
        now = time.monotonic()
        self._mark_at = now + MARK_EVERY_S
        mark = self._start.at.wall + now - self._start.at.monotonic
        with contextlib.suppress(OSError):
            os.utime(self._folder / records.START, (mark, mark))

    def _look_for_checkpoint(self, now: float) -> None:
        assert self._start is not None
        self._look_at = now + LOOK_EVERY_S
        self._checkpoints.look(now - self._start.at.monotonic)
        if self._checkpoints.record():
            self._ring()

    def _result(self) -> Result:
        outcome, message = self._stop or ("exited", None)
        if self._warning is not None and outcome != "timeout":
            outcome = "stopped"
        if self._start is None:
            return Result(_this_moment(), outcome, message=message)
        at, exit_code = self._exit or (_this_moment(), None)
        elapsed_s = at.monotonic - self._start.at.monotonic
        self._checkpoints.look(elapsed_s)
        checkpoint_s = self._checkpoints.latest_s
        stuck = "Some of the job's processes could not be killed." if self._left_running else None
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return Result(
            at,
            outcome,
            elapsed_s=elapsed_s,
            exit_code=exit_code,
            message=" ".join(filter(None, (message, self._spool.loss, stuck))) or None,
            cpu_s=used.ru_utime + used.ru_stime,
            largest_process_bytes=used.ru_maxrss * (1024 if processes.IS_LINUX else 1),
            # Processes that outlast the script can still touch the file.
            checkpoint_s=None if checkpoint_s is None else min(checkpoint_s, elapsed_s),
        )

    def _save(self, result: Result) -> None:
        while True:
            try:
                return records.write(self._folder / records.RESULT, result, durably=True)
            except OSError as error:
                # Reserved space is no help on a copy-on-write file system, so wait for room.
                if error.errno not in _NO_ROOM:
                    raise
                time.sleep(RETRY_WRITE_S)


def _this_moment() -> Moment:
    return Moment(time.monotonic(), time.time())
