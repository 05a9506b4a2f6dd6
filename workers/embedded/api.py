"""The embedded API process. Its one argument is the listening socket's file descriptor."""

import signal
import socket
import sys
from types import FrameType

from app.platform.logs import configure_logging
from app.platform.runtime import open_runtime
from app.platform.settings import Settings
from app.server import Server
from workers.embedded.lifeline import follow_runner


class _EmbeddedServer(Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig != signal.SIGINT:
            super().handle_exit(sig, frame)


if __name__ == "__main__":
    follow_runner()
    configure_logging()
    _EmbeddedServer(open_runtime(Settings())).run([socket.socket(fileno=int(sys.argv[1]))])
