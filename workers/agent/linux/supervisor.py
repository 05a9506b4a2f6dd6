"""Sees one attempt through, whether or not an agent is running."""

import contextlib
import math
import os
import resource
import select
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from app.protocol import Outcome, Signal
from workers.agent.linux import children, launch, login, processes, signalling
from workers.agent.linux.children import Child
from workers.agent.linux.owners import Owner, find_owner
from workers.agent.linux.premises import Premises
from workers.agent.supervised import records
from workers.agent.supervised.checkpoints import date_back
from workers.agent.supervised.launching import LaunchError, NodeFaultError
from workers.agent.supervised.records import Fence, Spec, Start
from workers.agent.supervised.sample import Sample
from workers.agent.supervised.supervision import (
    GIVE_UP_S,
    HUNG,
    LAUNCH_TIMEOUT_S,
    LINGER_S,
    MARK_EVERY_S,
    NO_ROOM,
    RETRY_WRITE_S,
    Supervision,
    this_moment,
)

RING_EVERY_S = 0.05
KILL_EVERY_S = 0.1
_READ_BYTES = 1 << 16
_MAX_PIPE_BYTES = 1 << 20


class StoppedError(Exception):
    """Told to stop before the script began."""


class Supervisor(Supervision):
    ENDS_BY_ITSELF_AS: Outcome = "exited"

    def __init__(self, folder: Path, spec: Spec, bell: int, control: int) -> None:
        super().__init__(folder, spec)
        self._bell = bell
        self._control = control
        self._held = [bell, control]
        """The descriptors that stay open to the end."""
        self._premises = Premises(self._spec, folder)
        self._outputs: dict[int, Callable[[bytes], bytes]] = {}
        """The pipes that feed the spool, and what to store for what each gives."""
        self._copier_verdict: int | None = None
        self._script_pid: int | None = None
        self._copier_pid: int | None = None
        self._has_children = False
        self._uncounted_cpu_s = 0.0
        self._largest_bytes = 0
        self._rung_at = -math.inf
        self._ring_at = math.inf
        self._signals = self._catch_signals()

    def run(self) -> None:
        fault = None
        try:
            # The folder is the proof, even after a power cut, that this must not start again.
            records.sync_folder(self._folder.parent)
            self._launch()
        except StoppedError:
            pass
        except NodeFaultError as error:
            self._request_stop("lost", fault := str(error))
        except (LaunchError, ValueError, OSError) as error:
            self._fail_to_start(error)
        else:
            self._await_script()
        self._end_processes()
        self._drain()
        self._stage_out()
        result = self._result(self._used())
        ran_out = self._start and self._premises.cgroup.has_run_out_of_memory()
        if ran_out and result.outcome == self.ENDS_BY_ITSELF_AS:
            limit_bytes = self._spec.launch.memory_mb << 20
            result = replace(result, outcome="out_of_memory", largest_process_bytes=limit_bytes)
        epilog_fault = self._premises.close()
        if self._left_running:
            fault = f"Job {self._spec.launch.label} left processes that cannot be killed."
        self._save(replace(result, fault=fault or epilog_fault))

    def make_way(self) -> bool:
        """After `run`, for another attempt. False if this process is not fit for one."""
        if self._start is None or processes.has_children():
            return False
        processes.reset_signals(children.CAUGHT_SIGNALS)
        processes.adopt_orphans(False)
        # Only its own: a name service such as SSSD would go on using the numbers of its files.
        self._spool.close()
        for fd in reversed(self._held):  # the bell last, which tells the agent of the end
            os.close(fd)
        return True

    def _catch_signals(self) -> int:
        reader, writer = os.pipe()
        self._held += (reader, writer)
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in children.CAUGHT_SIGNALS:
            signal.signal(number, lambda *_: None)
        return reader

    def _launch(self) -> None:
        owner = find_owner(self._spec.launch, self._spec.rules)
        self._write_files(owner)
        checkpoint_file = self._folder / records.CHECKPOINT_FILE
        date_back(checkpoint_file)
        self._checkpoints.begin(checkpoint_file.lstat)
        fence, scratch = self._open_premises(owner)
        if self._spec.launch.staged:
            self._stage_in(scratch / records.JOB_FOLDER)
            if self._stop:
                raise StoppedError
        at_login = self._log_in(owner, fence) if self._spec.launch.login else {}
        plan = launch.plan(self._spec, self._folder, owner, fence, scratch, at_login)
        self._step(0)
        if self._stop:
            raise StoppedError
        streams = self._open_streams(plan)
        try:
            script = children.fork_script(plan, *streams)
        finally:
            for writer in set(streams):
                os.close(writer)
        self._script_pid = script.pid
        began = this_moment()
        birth_ticks = processes.birth_ticks(script.pid)
        self._await_verdict(script)
        self._record_start(
            Start(began, script.pid, birth_ticks, os.getpid(), self._uncounted_cpu_s)
        )
        self._ring()

    def _write_files(self, owner: Owner) -> None:
        """Waits for room for them, which the disk may have lost since the spec."""
        while self._stop is None:
            try:
                return launch.write_files(self._spec, self._folder, owner)
            except OSError as error:
                if error.errno not in NO_ROOM:
                    raise
            self._wait(RETRY_WRITE_S, lambda: self._stop is not None)
        raise StoppedError

    def _open_premises(self, owner: Owner) -> tuple[Fence, Path]:
        scratch = self._premises.open(owner)
        self._begin_to_count()
        return self._spec.fence or Fence(), scratch

    def _begin_to_count(self) -> None:
        """What earlier jobs and the prolog took, and any daemon that it left, is not the job's."""
        processes.adopt_orphans()
        self._uncounted_cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def _used(self) -> Sample:
        cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return Sample(cpu_s - self._uncounted_cpu_s, self._largest_bytes)

    def _log_in(self, owner: Owner, fence: Fence) -> dict[str, str]:
        name = owner.ids[0] if owner.ids else os.getuid()
        kept = records.open_private(self._folder.parents[1] / records.LOGINS / str(name), os.O_RDWR)
        try:
            self._await_verdict(children.fork_login(owner, fence, kept))
            found = login.read(kept)
        finally:
            os.close(kept)
        if not found:
            self._spool.append(login.FAILED)
        return found

    def _open_streams(self, plan: launch.Plan) -> tuple[int, int]:
        wanted = self._spec.launch
        reader, writer = children.pipe_for(plan.owner)
        self._outputs[reader] = bytes
        self._held.append(reader)
        if not (wanted.output_path or wanted.error_path):
            return writer, writer
        copier, complaints, streams = children.fork_copier(plan, wanted, writer)
        os.close(writer)
        self._copier_pid, self._copier_verdict = copier.pid, complaints
        self._held.append(complaints)
        self._await_verdict(copier)
        return streams

    def _await_verdict(self, child: Child) -> None:
        self._has_children = True
        deadline = time.monotonic() + LAUNCH_TIMEOUT_S
        while not self._step(deadline, child.verdict):
            if self._stop:
                raise StoppedError
            if time.monotonic() >= deadline:
                raise LaunchError(HUNG)
        reason = os.read(child.verdict, _READ_BYTES)
        os.close(child.verdict)
        if reason:
            raise LaunchError(reason.decode(errors="replace"))

    def _await_script(self) -> None:
        super()._await_script()
        if self._exit is not None and self._died_of_warning():
            # The run lasted as long as the script's survivors did.
            self._exit = (this_moment(), self._exit[1])

    def _is_at_work(self) -> bool:
        """A shell with no trap dies of the warning while the program that it ran is saving."""
        return self._exit is None or (self._died_of_warning() and not self._is_finished())

    def _died_of_warning(self) -> bool:
        if self._exit is None or self._warning is None:
            return False
        return self._exit[1] == 128 + signal.Signals[f"SIG{self._warning}"]

    def _end_processes(self) -> None:
        """TERM, then KILL, for everything but the copier, which ends when its pipes do."""
        if self._script_pid is None and self._copier_pid is not None:
            os.kill(self._copier_pid, signal.SIGKILL)  # it may be stuck on a dead mount
        if self._stop is None and self._wait(LINGER_S, self._is_finished):
            return
        # A stopped process acts on TERM only once it is continued.
        pids = self._pids()
        processes.send(signalling.targets(Signal(0, "TERM"), pids, None), signal.SIGTERM)
        if processes.send(pids, signal.SIGCONT):
            self._wait(self._spec.rules.kill_grace_s, self._is_finished)
        give_up_at = time.monotonic() + GIVE_UP_S
        # Repeated, because a process may fork between the search and the signal.
        while not self._is_finished():
            self._premises.cgroup.kill()
            survivors = processes.send(self._pids(), signal.SIGKILL)
            if time.monotonic() >= give_up_at or not (survivors or self._script_pid):
                self._left_running = survivors
                break
            self._wait(KILL_EVERY_S, self._is_finished)
        if self._copier_pid is not None:
            os.kill(self._copier_pid, signal.SIGKILL)

    def _is_finished(self) -> bool:
        # A subreaper with no children has no descendants. Elsewhere, ask the process group.
        return not self._has_children and not processes.send(self._pids(), 0)

    def _pids(self) -> list[int]:
        """The job's processes, parents first."""
        if not processes.IS_LINUX:
            return [-self._script_pid] if self._script_pid else []
        own = processes.below_this_one() if self._has_children else []
        strays = self._premises.cgroup.pids().difference(own)
        return [pid for pid in (*own, *strays) if pid != self._copier_pid]

    def _step(self, deadline: float, awaited: int | None = None) -> bool:
        """Wait for one round of events and handle them. True if `awaited` is readable."""
        wake_at = min(deadline, self._ring_at, self._mark_at, self._look_at)
        watched = (self._signals, self._control, *self._outputs, self._copier_verdict, awaited)
        timeout_s = min(max(0.0, wake_at - time.monotonic()), MARK_EVERY_S)
        ready = select.select([fd for fd in watched if fd is not None], [], [], timeout_s)[0]
        if self._signals in ready:
            # First, so that a script killed by the same system shutdown is not blamed for it.
            if signal.SIGTERM in os.read(self._signals, _READ_BYTES):
                self._request_stop("lost", "The job's supervisor was told to stop.")
            self._reap()
        if self._control in ready:
            self._obey(os.read(self._control, _READ_BYTES))
        if self._copier_verdict in ready:
            self._hear_copier()
        for pipe in self._outputs.keys() & ready:
            self._read_output(pipe, _READ_BYTES)
        now = time.monotonic()
        if now >= self._ring_at:
            self._rung_at, self._ring_at = now, math.inf
            self._ring()
        if self._keep_records(now):
            self._ring()
        return awaited in ready

    def _reap(self) -> None:
        while True:
            try:
                pid, status, used = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                self._has_children = False
                return
            if pid == 0:
                return
            size_bytes = used.ru_maxrss * (1024 if processes.IS_LINUX else 1)
            self._largest_bytes = max(self._largest_bytes, size_bytes)
            if pid == self._copier_pid:
                self._copier_pid = None
            elif pid == self._script_pid and self._exit is None:
                code = os.waitstatus_to_exitcode(status)
                self._exit = (this_moment(), code if code >= 0 else 128 - code)

    def _pass_on(self, warning: str) -> None:
        # Children too, since a shell runs a trap only once its foreground child has ended.
        self._send(Signal(0, warning))

    def _send(self, wanted: Signal) -> None:
        if number := signalling.number_of(wanted.name):
            processes.send(signalling.targets(wanted, self._pids(), self._script_pid), number)

    def _hear_copier(self) -> None:
        assert self._copier_verdict is not None
        if complaint := os.read(self._copier_verdict, _READ_BYTES):
            self._request_stop("write_failed", complaint.decode(errors="replace"))
        self._copier_verdict = None

    def _read_output(self, pipe: int, most_bytes: int) -> None:
        data = os.read(pipe, most_bytes)
        if not data:
            del self._outputs[pipe]
        elif self._spool.append(self._outputs[pipe](data)):
            self._ring_at = self._rung_at + RING_EVERY_S

    def _drain(self) -> None:
        """Take what is left in the pipes. Bounded, as a process outside the job may hold one."""
        for pipe in filter(None, (*self._outputs, self._copier_verdict)):
            os.set_blocking(pipe, False)
            with contextlib.suppress(BlockingIOError):
                if pipe == self._copier_verdict:
                    self._hear_copier()
                else:
                    self._read_output(pipe, _MAX_PIPE_BYTES)

    def _ring(self) -> None:
        # A full FIFO has no agent reading it, and the next agent looks at the files anyway.
        with contextlib.suppress(BlockingIOError):
            os.write(self._bell, b"\0")
