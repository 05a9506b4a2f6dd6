"""Real agent processes, and a clean end for all that they start."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from tests.agent.stand_in import PATIENCE_S, TOKEN, StandIn

ROOT = Path(__file__).parents[2]

# A child, one in another session, and a daemon that forked twice. Each says who it is.
FAMILY = """
sleep 600 & echo $!
echo $( (setsid sh -c 'echo $$; exec sleep 600 >/dev/null' &) )
setsid sleep 600 & echo $!
echo $$ ready
"""


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Node:
    def __init__(self, server: StandIn, folder: Path) -> None:
        self.server = server
        self.folder = folder
        self.state_dir = folder / "state"
        self.work_dir = folder / "work"
        self.log = folder / "agent.log"
        self._agents: list[subprocess.Popen[bytes]] = []

    def start(
        self, *flags: str, as_self: bool = True, under: Sequence[str] = (), **environment: str
    ) -> subprocess.Popen[bytes]:
        command = [*under, sys.executable, "-m", "workers.agent", "--url", self.server.url]
        command += ["--state-dir", str(self.state_dir), "--kill-grace", "0.3", "--exit-with-stdin"]
        if as_self:
            command += ["--as-self", "--work-dir", str(self.work_dir)]
        with self.log.open("ab") as log:
            agent = subprocess.Popen(
                [*command, *flags],
                cwd=ROOT,
                env={**os.environ, "FAIRGATE_AGENT_TOKEN": TOKEN, **environment},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                umask=0o077,
            )
        self._agents.append(agent)
        return agent

    def files_of(self, attempt_id: int) -> Path:
        return self.state_dir / "attempts" / str(attempt_id)

    def gated(self, before: str = "", after: str = "") -> str:
        """A script that waits in the middle for `open_gate`."""
        return f"{before}\nuntil [ -e {self.folder}/gate ]; do sleep 0.02; done\n{after}"

    def open_gate(self) -> None:
        (self.folder / "gate").touch()

    def close(self) -> None:
        self.server.fail_with(None)
        for agent in self._agents:
            agent.send_signal(signal.SIGINT)
            agent.wait(PATIENCE_S)
            assert agent.stdin is not None
            agent.stdin.close()
        for control in self.state_dir.glob("attempts/*/control"):
            eventually(lambda control=control: not _tell_supervisor_to_stop(control))
        assert not self.log.exists() or "Traceback" not in self.log.read_text()


def _tell_supervisor_to_stop(control: Path) -> bool:
    with contextlib.suppress(OSError):
        with os.fdopen(os.open(control, os.O_WRONLY | os.O_NONBLOCK), "wb") as fifo:
            fifo.write(b"stop\n")
        return True
    return False
