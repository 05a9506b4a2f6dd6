"""The agent's end of the fork server."""

import contextlib
import os
import resource
import socket
import subprocess
import sys
from pathlib import Path

from workers.agent.linux.spares import Request
from workers.agent.linux.tools import IMPORT_ROOT

_MAX_OPEN_FILES = 65536
_BOOTSTRAP = (
    "import sys; sys.path.append(sys.argv.pop()); "
    "from workers.agent.linux.forkserver import serve; serve()  # fairgate-supervisor"
)


class Spawner:
    def __init__(self, attempts_dir: Path) -> None:
        open_files, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        # The agent holds a descriptor for each running attempt.
        with contextlib.suppress(ValueError, OSError):
            wanted = max(open_files, min(hard_limit, _MAX_OPEN_FILES))
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard_limit))
        self._command = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP]
        self._command += [str(attempts_dir), str(open_files), str(IMPORT_ROOT)]
        self._process, self._socket = self._start()

    def spawn(self, request: Request) -> None:
        try:
            request.send(self._socket)
        except ConnectionError:
            dead_process, dead_socket = self._process, self._socket
            self._process, self._socket = self._start()
            dead_socket.close()
            dead_process.wait()
            request.send(self._socket)

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        ours, theirs = socket.socketpair()
        # Some builds of Python cannot start without this variable. It goes no further.
        environment = {name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}}
        with theirs:
            process = subprocess.Popen(
                self._command,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                env=environment,
                start_new_session=True,
            )
        return process, ours
