"""Runs an errand in a process that becomes its user, and talks to the agent over a socket.

A dead mount then hangs that process alone, and it can be killed.
"""

import contextlib
import json
import os
import socket
import struct
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from app.protocol import PIECE_BYTES, FileAnswer, decode, encode, printable
from workers.agent.files import errands
from workers.agent.files.errands import Errand, Link
from workers.agent.linux.owners import find_owner, personal_folder
from workers.agent.linux.tools import IMPORT_ROOT
from workers.agent.supervised.launching import LaunchError
from workers.agent.supervised.records import NodeRules

QUIET_S = 300.0

_HEADER = struct.Struct("!BqI")
_METHODS = ("GET", "POST", "PUT")
_END = len(_METHODS)
_BOOTSTRAP = (
    "import sys; sys.path.append(sys.argv.pop()); "
    "from workers.agent.linux.errand_process import main; main()  # fairgate-files"
)


@dataclass(frozen=True, slots=True)
class _Brief:
    errand: Errand
    rules: NodeRules


def run(rules: NodeRules, errand: Errand, link: Link) -> FileAnswer | None:
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP, str(IMPORT_ROOT)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                env={name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}},
                start_new_session=True,
                umask=0o022,
            )
        ours.settimeout(QUIET_S)
        try:
            _write(ours, 0, None, json.dumps(encode(_Brief(errand, rules))).encode())
            while True:
                method, offset, body = _read(ours, 2 * PIECE_BYTES)
                if method == _END:
                    return decode(FileAnswer, json.loads(body)) if body else None
                _write(ours, 0, None, link(_METHODS[method], offset, body))
        except TimeoutError:
            return FileAnswer(error=f"The storage hung for {QUIET_S:.0f} s.", cause="conflict")
        except (ConnectionError, EOFError):
            return FileAnswer(error=f"The transfer's process on {errand.node} was killed.")
        finally:
            process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # `subprocess` reaps it later
                process.wait(1)


def main() -> None:
    agent = socket.socket(fileno=0)

    def link(method: str, offset: int | None, body: bytes) -> bytes:
        try:
            _write(agent, _METHODS.index(method), offset, body)
            return _read(agent)[2]
        except (OSError, EOFError):  # the agent has gone, and the next one resumes
            os._exit(1)

    brief = decode(_Brief, json.loads(_read(agent)[2]))
    failure: FileAnswer | None
    try:
        home = _become_user(brief)
        # The agent's own user can read all that the server holds.
        failure = errands.run(brief.errand, home, link, confined=brief.rules.as_self)
    except (LaunchError, OSError) as error:
        failure = FileAnswer(error=printable(str(error)), cause="denied")
    _write(agent, _END, None, json.dumps(encode(failure)).encode() if failure else b"")


def _become_user(brief: _Brief) -> Path:
    """Returns their home folder."""
    owner = find_owner(brief.errand, brief.rules)
    owner.become()
    if folder := personal_folder(brief.errand.user, brief.rules):
        folder.mkdir(parents=True, exist_ok=True)
    return folder or Path(owner.home)


def _write(peer: socket.socket, method: int, offset: int | None, body: bytes) -> None:
    peer.sendall(_HEADER.pack(method, -1 if offset is None else offset, len(body)))
    peer.sendall(body)


def _read(peer: socket.socket, most_bytes: int = 1 << 30) -> tuple[int, int | None, bytes]:
    method, offset, size = _HEADER.unpack(_exactly(peer, _HEADER.size))
    if size > most_bytes or method > _END:
        raise EOFError
    return method, None if offset < 0 else offset, _exactly(peer, size)


def _exactly(peer: socket.socket, size: int) -> bytes:
    data, count = bytearray(size), 0
    while count < size:
        if not (received := peer.recv_into(memoryview(data)[count:])):
            raise EOFError
        count += received
    return bytes(data)
