"""Forks the attempts' supervisors from one small, clean Python process.

A fork takes a millisecond where a new interpreter takes fifty, and supervisors share their memory.
The agent cannot do the forking itself: it has threads, and it holds the token.
"""

import contextlib
import gc
import os
import resource
import select
import signal
import socket
import sys
from pathlib import Path

from workers.agent.linux import children, owners, processes, spares
from workers.agent.linux.spares import Request, Spares
from workers.agent.linux.steps import Guest, Keeper
from workers.agent.linux.supervisor import Supervisor
from workers.agent.supervised import records
from workers.agent.supervised.supervision import read_spec, recording_a_crash


def serve() -> None:
    """Take requests from the socket on standard input until the agent closes it."""
    attempts_dir, open_files = Path(sys.argv[1]), int(sys.argv[2])
    # The agent raises its own limit, which jobs should not inherit.
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, hard_limit))
    os.umask(0o022)
    processes.reset_signals()
    for number in (*children.IGNORED_SIGNALS, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN)
    # Or each supervisor would do these again, and they take longer than a short job.
    records.prepare_codecs()
    owners.load_name_services()
    # A collection in a supervisor would otherwise copy every page that it shares.
    gc.freeze()
    agent = socket.socket(fileno=os.dup(0))
    waiting = Spares()
    while True:
        ready = select.select([waiting.offers, agent], [], [], waiting.dismiss_unwanted())[0]
        if waiting.offers in ready:
            waiting.take_offer()
        elif agent in ready:
            if not (request := spares.receive(agent)):
                return
            # If the fork fails, closing the bell tells the agent.
            with contextlib.suppress(OSError):
                if not waiting.hand_over(request) and os.fork() == 0:
                    try:
                        agent.close()
                        waiting.close()
                        _be_a_supervisor(attempts_dir, request, waiting.desk)
                    finally:
                        os._exit(0)
            for fd in request.fds:
                os.close(fd)


def _be_a_supervisor(attempts_dir: Path, request: Request | None, desk: socket.socket) -> None:
    os.setsid()
    # Holding the agent's streams would keep whoever reads them waiting for the job.
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(null, stream)
    os.close(null)
    while request and _supervise(attempts_dir / str(request.attempt_id), *request.fds):
        request = spares.offer(desk, request.user)


def _supervise(folder: Path, bell: int, control: int) -> bool:
    """Whether this process is fit for another attempt."""
    with recording_a_crash(folder):
        spec = read_spec(folder)
        kind = Guest if spec.launch.keeper_id else Keeper if spec.launch.part_of else Supervisor
        (supervisor := kind(folder, spec, bell, control)).run()
        return kind is Supervisor and supervisor.make_way()
    return False
