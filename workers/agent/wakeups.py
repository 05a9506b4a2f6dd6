"""Lets signals and other threads wake the agent's main thread."""

import contextlib
import os
import selectors
import signal
import socket
import threading
from types import FrameType


class Wakeups:
    """Installs the signal handlers, so it must be made on the main thread."""

    def __init__(self) -> None:
        self.leave = False
        """Exit now, and leave jobs running."""
        self.interrupted = False
        """Stop the jobs, then exit."""
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._reader, selectors.EVENT_READ)
        signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGTERM, self._on_signal)
        signal.signal(signal.SIGINT, self._on_signal)

    def leave_with_stdin(self) -> None:
        threading.Thread(target=self._await_end_of_stdin, name="stdin", daemon=True).start()

    def wake_on(self, fd: int) -> None:
        self._selector.register(fd, selectors.EVENT_READ)

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._writer.send(b"\0")

    def wait(self, timeout_s: float) -> None:
        for key, _ in self._selector.select(max(0.0, timeout_s)):
            if key.fileobj is self._reader:
                self._reader.recv(4096)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT:
            self.interrupted = True
        else:
            self.leave = True

    def _await_end_of_stdin(self) -> None:
        with contextlib.suppress(OSError):
            while os.read(0, 4096):
                pass
        self.leave = True
        self.wake()
