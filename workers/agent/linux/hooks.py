"""Runs the node's own programs: its prolog, its epilog and its health check."""

import os
import signal
import subprocess
from collections.abc import Mapping
from typing import IO

STANDARD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_TAIL_BYTES = 300


def run(
    what: str, program: str | None, timeout_s: float, variables: Mapping[str, str] = {}
) -> str | None:
    """As the agent's user, with no variable that a job's owner chose. Returns how it failed."""
    if program is None:
        return None
    try:
        with nameless_file() as output:
            status = run_into(output, [program], {"PATH": STANDARD_PATH, **variables}, timeout_s)
            output.seek(max(output.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            said = output.read().decode(errors="replace").strip().rpartition("\n")[2]
    except OSError as error:
        return f"The {what} could not be run: {error.strerror}."
    if status == 0:
        return None
    how = f"took over {timeout_s:g} s" if status is None else f"failed with status {status}"
    return f"The {what} {how}{f': {said}' if said else '.'}"


def nameless_file() -> IO[bytes]:
    """In memory, so that it works on a full disk. A pipe could be held open by a daemon."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("output"), "w+b")
    import tempfile  # not above, where it would make every supervisor on Linux larger

    return tempfile.TemporaryFile()


def run_into(
    output: IO[bytes],
    command: list[str],
    environment: Mapping[str, str],
    timeout_s: float,
    executable: str | None = None,
    folder: str = "/",
) -> int | None:
    """The exit status, or None if it had to be killed."""
    process = subprocess.Popen(
        command,
        executable=executable,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        cwd=folder,
        env=environment,
        start_new_session=True,
    )
    try:
        return process.wait(timeout_s)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)  # and no wait: it may be stuck on a dead mount
        return None
