"""Sees one attempt through, whether or not an agent is running."""

import contextlib
import os
import sys
import threading
import time
from pathlib import Path
from queue import Empty, SimpleQueue

from app.protocol import Signal
from workers.agent.errors import FatalError
from workers.agent.supervised import records
from workers.agent.supervised.launching import LaunchError, unusable_folder
from workers.agent.supervised.records import Start
from workers.agent.supervised.supervision import (
    GIVE_UP_S,
    HUNG,
    LAUNCH_TIMEOUT_S,
    LINGER_S,
    NO_ROOM,
    RETRY_WRITE_S,
    Supervision,
    read_spec,
    recording_a_crash,
    this_moment,
)
from workers.agent.windows import launch, win32
from workers.agent.windows.accounts import Account, job_account
from workers.agent.windows.job_object import JobObject
from workers.agent.windows.launch import Plan
from workers.agent.windows.streams import Streams

STEP_S = 0.1
DRAIN_S = 10.0
_SM_SHUTTINGDOWN = 0x2000


def main() -> None:
    folder = Path(sys.argv[1])
    with recording_a_crash(folder):
        # Standard input is the bell, which must not live on in the job.
        for stream in (0, 1, 2):
            os.set_inheritable(stream, False)
        Supervisor(folder).run()
    os._exit(0)  # a thread may be stuck on a share


class Supervisor(Supervision):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, read_spec(folder))
        self._obeyed_bytes = 0
        self._job = JobObject()
        self._streams = Streams(self._spool)
        self._logon = contextlib.ExitStack()
        self._account: Account | None = None
        self._plan: Plan | None = None
        self._watching_script = False
        self._give_up_at = time.monotonic() + LAUNCH_TIMEOUT_S

    def run(self) -> None:
        try:
            self._launch()
        except (LaunchError, FatalError, ValueError, OSError) as error:
            self._fail_to_start(error)
        if self._start is not None:
            self._await_script()
        self._end_processes()
        if not self._streams.close(DRAIN_S):
            self._spool.loss = "The end of the output may be missing: a file or a pipe hung."
        self._hear_streams()
        self._stage_out()
        self._save(self._result(self._job.used()))
        if self._account is not None:
            launch.tidy(self._spec, self._folder, self._account, self._plan)
        self._logon.close()

    def _launch(self) -> None:
        # The spec is the proof, even after a power cut, that this attempt must not start again.
        with (self._folder / records.SPEC).open("ab") as spec:
            os.fsync(spec.fileno())
        self._plan = plan = self._await_plan()
        if plan and self._spec.launch.staged:
            self._stage_in(plan.scratch / records.JOB_FOLDER)
        self._step(0)
        if plan is None or self._stop:
            return

        def checkpoint_status() -> os.stat_result:
            with plan.account.impersonated():
                return (plan.scratch / records.CHECKPOINT_FILE).lstat()

        self._checkpoints.begin(checkpoint_status)
        pid = self._start_script(plan)
        self._watching_script = True
        self._record_start(Start(this_moment(), pid, None, os.getpid()))

    def _await_plan(self) -> Plan | None:
        """In a thread, as a domain controller or a share may hang. None if told to stop."""
        answers: SimpleQueue[Plan | Exception | None] = SimpleQueue()

        def work() -> None:
            try:
                answers.put(self._prepare())
            except Exception as error:
                answers.put(error)

        threading.Thread(target=work, daemon=True).start()
        while self._stop is None:
            with contextlib.suppress(Empty):
                answer = answers.get(timeout=STEP_S)
                if isinstance(answer, Exception):
                    raise answer
                return answer
            if time.monotonic() >= self._give_up_at:
                raise LaunchError(HUNG)
            self._step(0)
        return None

    def _prepare(self) -> Plan | None:
        """Waits for room for the job's files, as the agent does for the spec."""
        account = job_account(self._spec.rules)
        self._logon.enter_context(account.profile())
        self._account = account
        while self._stop is None:
            try:
                return launch.prepare(self._spec, self._folder, account)
            except OSError as error:
                if error.errno not in NO_ROOM:
                    raise
            self._give_up_at = time.monotonic() + LAUNCH_TIMEOUT_S
            time.sleep(RETRY_WRITE_S)
        return None

    def _start_script(self, plan: Plan) -> int:
        program = win32.system_folder() / plan.command.program
        if not program.exists():
            raise LaunchError(f"This node has no {program}. Ask an admin to install it.")
        pipes = [self._streams.add(copy) for copy in plan.copies]
        null = os.open(os.devnull, os.O_RDONLY)
        line, folder = f'"{program}" {plan.command.arguments}', Path(plan.command.folder)
        try:
            streams = (null, pipes[0], pipes[-1])
            return self._job.start(plan.account, program, line, folder, plan.environment, streams)
        except NotADirectoryError as error:  # too long, for one
            raise unusable_folder(folder, error) from error
        finally:
            for fd in (null, *pipes):
                os.close(fd)

    def _end_processes(self) -> None:
        """Windows has nothing like TERM that a program with no window would heed."""
        self._watching_script = False
        self._job.release_script()
        if self._stop is None:
            self._wait(LINGER_S, self._job.is_empty)
        self._job.kill()
        self._wait(GIVE_UP_S, self._job.is_empty)
        self._left_running = not self._job.is_empty()

    def _step(self, deadline: float) -> None:
        timeout_s = min(max(0.0, deadline - time.monotonic()), STEP_S)
        if self._watching_script:
            self._reap(timeout_s)
        else:
            time.sleep(timeout_s)
        with contextlib.suppress(OSError):
            commands = (self._folder / records.CONTROL).read_bytes()[self._obeyed_bytes :]
            self._obeyed_bytes += len(commands)
            self._obey(commands)
        self._hear_streams()
        now = time.monotonic()
        self._streams.show_unfinished_lines(now)
        self._keep_records(now)

    def _reap(self, timeout_s: float = 0.0) -> None:
        if self._watching_script and (code := self._job.wait_for_script(timeout_s)) is not None:
            # First, so that a script killed by the shutdown is not blamed for it.
            if code and win32.GetSystemMetrics(_SM_SHUTTINGDOWN):
                self._request_stop("lost", "The node was shut down.")
            self._watching_script = False
            self._exit = (this_moment(), code)

    def _hear_streams(self) -> None:
        if self._streams.failure:
            self._request_stop("write_failed", self._streams.failure)

    def _ring(self) -> None:
        """The agent looks at the folder several times a second."""

    def _send(self, wanted: Signal) -> None:
        """Windows has no signals, and the server orders none."""

    def _pass_on(self, warning: str) -> None:
        assert self._plan is not None
        with contextlib.suppress(OSError), self._plan.account.impersonated():
            (self._plan.scratch / records.WARNED).touch()

    def _mark_progress(self) -> None:
        super()._mark_progress()
        with contextlib.suppress(OSError):
            records.write(self._folder / records.USAGE, self._job.used())
