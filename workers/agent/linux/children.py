"""Forks a supervisor's children: the script and, where they are needed, the copier and a login."""

import os
import signal
from collections.abc import Callable
from dataclasses import dataclass

from app.protocol import MAX_MESSAGE_CHARS, Launch
from workers.agent.linux import copier, launch, login, processes
from workers.agent.linux.cgroups import Cgroup
from workers.agent.linux.launch import Plan
from workers.agent.linux.owners import Owner
from workers.agent.supervised.launching import LaunchError
from workers.agent.supervised.records import Fence

IGNORED_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)
CAUGHT_SIGNALS = (signal.SIGCHLD, signal.SIGTERM)
"""By a supervisor. It leaves all others at their defaults."""


@dataclass(frozen=True, slots=True)
class Child:
    pid: int
    verdict: int
    """A pipe that ends empty once the child is at work, or else carries why it is not."""


def pipe_for(owner: Owner) -> tuple[int, int]:
    reader, writer = os.pipe()
    # Otherwise `echo > /dev/stderr`, which opens the pipe anew, is denied to the job.
    owner.give(writer)
    return reader, writer


def fork_script(plan: Plan, stdout: int, stderr: int) -> Child:
    def become_script(verdict: int) -> None:
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        processes.close_all_but([verdict])
        Cgroup(plan.fence).join()
        launch.enter(plan)
        launch.execute(plan)

    return _fork(become_script)


def fork_login(owner: Owner, fence: Fence, kept: int) -> Child:
    def log_in(verdict: int) -> None:
        processes.close_all_but([verdict, kept])
        (cgroup := Cgroup(fence)).join()
        owner.become()
        login.refresh(kept, owner, cgroup)

    return _fork(log_in)


def fork_copier(plan: Plan, wanted: Launch, spool_pipe: int) -> tuple[Child, int, tuple[int, int]]:
    """Also returns a pipe that tells of a failure to write, and the script's two streams.

    It stays out of the job's cgroup, so that it outlasts the job and copies its last words.
    """
    complaints, complain = os.pipe()
    out_reader, stdout = pipe_for(plan.owner)
    paths, stderr = {out_reader: wanted.output_path}, stdout
    # One pipe keeps the two streams in order, so use two only for two files.
    if wanted.error_path and wanted.error_path != wanted.output_path:
        error_reader, stderr = pipe_for(plan.owner)
        paths[error_reader] = wanted.error_path

    def become_copier(verdict: int) -> None:
        for number in (*IGNORED_SIGNALS, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        processes.close_all_but([verdict, spool_pipe, complain, *paths])
        processes.take_name(processes.COPIER)
        launch.enter(plan)
        copies = {
            pipe: copier.open_copy(path, append=wanted.append) if path else None
            for pipe, path in paths.items()
        }
        os.close(verdict)
        try:
            copier.relay(copies, spool_pipe, complain)
        finally:
            os._exit(0)

    child = _fork(become_copier)
    for theirs in (*paths, complain):
        os.close(theirs)
    return child, complaints, (stdout, stderr)


def _fork(work: Callable[[int], None]) -> Child:
    reader, writer = os.pipe()
    if pid := os.fork():
        os.close(writer)
        return Child(pid, reader)
    try:
        processes.reset_signals((*IGNORED_SIGNALS, *CAUGHT_SIGNALS))
        # Apart from the supervisor, so that a script's `kill 0` reaches only the job.
        os.setsid()
        work(writer)
    except Exception as error:
        reason = str(error) if isinstance(error, LaunchError) else f"Cannot start the job: {error}."
        os.write(writer, reason[:MAX_MESSAGE_CHARS].encode(errors="replace"))
    finally:
        os._exit(1)
