"""The embedded API process. Its one argument is the listening socket's file descriptor."""

import signal
import socket
import sys
from types import FrameType

import uvicorn

from app.platform.settings import load_settings
from app.platform.uvicorn_options import uvicorn_options
from workers.embedded.lifeline import follow_runner


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig != signal.SIGINT:
            super().handle_exit(sig, frame)


if __name__ == "__main__":
    follow_runner()
    config = uvicorn.Config(**uvicorn_options(load_settings()))
    _Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
