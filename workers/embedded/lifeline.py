"""Ties a child's life to the runner's."""

import os
import signal
import threading


def follow_runner() -> None:
    """Ctrl-C reaches every process at once, and is the runner's to act on. If the runner dies,
    this process ends on the spot, which is safe: all that it has acknowledged is on disk."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait() -> None:
        while os.read(0, 1024):
            pass
        os._exit(0)

    threading.Thread(target=wait, name="lifeline", daemon=True).start()
