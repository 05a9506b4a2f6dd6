"""Starts the children, restarts one that dies, and stops them all in order.

`fairgate up` becomes this process, and hands it the bound socket and the data folder's lock. It
uses the standard library alone, to stay small.
"""

import http.client
import json
import os
import select
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_RESTART_DELAY_S = 1.0
_STOP_WAIT_S = 12.0  # longer than an agent's grace between TERM and KILL
_MAX_EARLY_EXITS = 3
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class Child:
    name: str
    arguments: list[str]
    environment: dict[str, str]
    stop_signal: signal.Signals = signal.SIGTERM
    fds: tuple[int, ...] = ()
    exits: int = 0
    _process: subprocess.Popen[bytes] | None = field(default=None, repr=False)
    _start_at: float = 0.0

    def tend(self) -> bool:
        """Starts it if it is due. Returns whether it is running."""
        if self._process and (code := self._process.poll()) is not None:
            _say(f"The {self.name} stopped with status {code}. Starting it again.")
            self.wait()
            self.exits += 1
            self._start_at = time.monotonic() + _RESTART_DELAY_S
        if self._process is None and time.monotonic() >= self._start_at:
            # A child's stdin closes when this process dies, however it dies, and it then exits.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", *self.arguments],
                stdin=subprocess.PIPE,
                env=self.environment,
                pass_fds=self.fds,
            )
        return self._process is not None

    def ask_to_stop(self) -> None:
        if self._process:
            self._process.send_signal(self.stop_signal)

    def wait(self) -> None:
        if process := self._process:
            self._process = None
            with process:
                try:
                    process.wait(_STOP_WAIT_S)
                except subprocess.TimeoutExpired:
                    process.kill()


def main() -> None:
    launch = json.loads(os.environ.pop("FAIRGATE_LAUNCH"))
    signals = _catch_signals()
    servers, agents = _children(launch)
    try:
        _supervise([*servers, *agents], launch, signals)
    finally:
        # The agents go first, so that the API is still there to hear how their jobs ended.
        for stage in (agents, servers):
            for child in stage:
                child.ask_to_stop()
            for child in stage:
                child.wait()


def _supervise(children: list[Child], launch: dict[str, Any], signals: int) -> None:
    ready = False
    while True:
        running = [child.tend() for child in children]
        if not ready and any(child.exits >= _MAX_EARLY_EXITS for child in children):
            sys.exit("fairgate: could not start. The lines above say why.")
        if not ready and (ready := _healthy(launch["url"])):
            print(launch["banner"], flush=True)
        caught = select.select([signals], [], [], None if ready and all(running) else 0.1)[0]
        if caught and set(os.read(signals, 256)) & set(_STOP_SIGNALS):
            return


def _children(launch: dict[str, Any]) -> tuple[list[Child], list[Child]]:
    pipes = (*os.pipe(), *os.pipe())
    for write_end in pipes[1::2]:
        os.set_blocking(write_end, False)
    folder = Path(launch["data_dir"])
    settings = os.environ | {
        "FAIRGATE_DATA_DIR": str(folder),
        "FAIRGATE_EMBEDDED": "true",
        "FAIRGATE_WAKE_PIPES": json.dumps(pipes),
    }
    held = (*pipes, launch["lock_fd"])
    listener = launch["listener_fd"]
    # Mail needs an address. The API keeps to each request's, which a tunnel may have changed.
    address = {"FAIRGATE_PUBLIC_URL": settings.get("FAIRGATE_PUBLIC_URL") or launch["url"]}
    servers = [
        Child("API", ["workers.embedded.api", str(listener)], settings, fds=(*held, listener)),
        Child("worker", ["workers.embedded.worker"], settings | address, fds=held),
    ]
    # Nodes never see the database or the broker.
    plain = {name: value for name, value in os.environ.items() if not name.startswith("FAIRGATE_")}
    local = ["--as-self", f"--state-dir={folder / 'agent'}", f"--work-dir={folder / 'work'}"]
    agents = [
        Child(
            f"{kind} agent",
            ["workers.agent", f"--url={launch['url']}", "--exit-with-stdin", *flags],
            plain | {"FAIRGATE_AGENT_TOKEN": launch[f"{kind}_token"]},
            stop_signal=signal.SIGINT,
        )
        for kind, flags in (("mock", ["--mock"]), ("local", [*local, "--serve-files"]))
    ]
    return servers, agents


def _catch_signals() -> int:
    """Returns a pipe that gets each signal's number."""
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    signal.set_wakeup_fd(write_end)
    for number in (*_STOP_SIGNALS, signal.SIGCHLD):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: None)
    return read_end


def _healthy(url: str) -> bool:
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=0.5)
    try:
        connection.request("GET", "/healthz")
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def _say(message: str) -> None:
    print(f"fairgate: {message}", file=sys.stderr, flush=True)
