"""The files through which an agent and an attempt's supervisor talk."""

import contextlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from app.protocol import Launch, Message, Outcome, decode, encode

SPEC = "spec"
START = "start"
RESULT = "result"
OUTPUT = "output"
SCRIPT = "script"
NODE_FILE = "nodes"
HOST_FILE = "hosts"
SLOT_LOCKS = "slots"
"""The job's launchers lock a byte of it for each slot that they take."""
SCRATCH = "scratch"
GUESTS = "guests"
CRASH = "crash"
CHECKPOINT_FILE = "checkpointed"
"""The job's owner can touch it but, as the folder is not theirs, cannot swap it for a link."""
CHECKPOINT = "checkpoint"
WARNED = "warned"
"""Empty. It tells the agent of a warning if the supervisor does not live to write a result."""
BELL = "bell"
"""The supervisor holds it open for exactly as long as it lives, so the agent never has to trust a
process id that may have been reused. On Linux it is a FIFO, written to when there is news."""
CONTROL = "control"
"""Carries the agent's commands, one a line. On Linux it is a FIFO, which works on a full disk."""
STAGING = "staging"
"""The supervisor asks for files to be moved. The agent answers in a file named after the kind."""
JOB_FOLDER = "job"
"""In its scratch folder: where a staged job starts."""
USAGE = "usage"
"""On Windows, where only the supervisor can measure the job."""

TOOLS = "bin"
LOGINS = "logins"
"""These two are folders of the state folder."""

STOP = "stop"
SHUT_DOWN = "shut-down"
LIMIT = "limit"
WARN = "warn"
"""Takes a signal's name, and the end of the grace on the monotonic clock."""
SIGNAL = "signal"
"""Takes the fields of a `Signal`, with 0 for no process."""

SHUT_DOWN_MESSAGE = "The agent was shut down."
TAG_VARIABLE = "FAIRGATE_ATTEMPT_TAG"
BINARY: int = getattr(os, "O_BINARY", 0)
"""Without it, Windows rewrites line ends."""
_RESERVED_BYTES = 4096


@dataclass(frozen=True, slots=True)
class NodeRules:
    """What the node's admin decides, and the server cannot."""

    as_self: bool
    work_dir: str | None
    min_uid: int
    kill_grace_s: float
    account: str | None = None
    password_file: str | None = None
    """Of the Windows account that runs every job."""
    use_cgroups: bool = True
    scratch_dir: str = "/tmp"
    prolog: str | None = None
    epilog: str | None = None
    hook_timeout_s: float = 300.0
    url: str | None = None
    ca_file: str | None = None
    """With `url`: how a job's launchers reach the server."""


@dataclass(frozen=True, slots=True)
class Fence:
    """What holds a job in, on one node."""

    cores: list[int] = field(default_factory=list)
    cgroups: list[str] = field(default_factory=list)
    pinned: bool = False
    """Whether it cannot leave its cores."""
    hidden_gpus: list[int] = field(default_factory=list)
    """The minor numbers of the GPUs that it cannot open."""
    fault: str | None = None
    """Why the node cannot give it what it was promised."""


@dataclass(frozen=True, slots=True)
class Scratch:
    path: str
    ids: list[int]
    """Its owner's uid and gid, unless that is the agent's own user."""


@dataclass(frozen=True, slots=True)
class Spec:
    launch: Launch
    time_limit_s: int | None
    rules: NodeRules
    boot_id: str
    tag: str
    """Set in the job's environment, to find its processes if its supervisor dies."""
    fence: Fence | None = None
    token: str | None = None


@dataclass(frozen=True, slots=True)
class Moment:
    """The wall clock is only for use after a reboot, which resets the monotonic one."""

    monotonic: float
    wall: float


@dataclass(frozen=True, slots=True)
class Start:
    """The file's modification time is `at.wall` plus how long the script is known to have run."""

    at: Moment
    pid: int
    birth_ticks: int | None
    supervisor_pid: int
    uncounted_cpu_s: float = 0.0
    """What the supervisor's children took before this job began."""


@dataclass(frozen=True, slots=True)
class Checkpoint:
    elapsed_s: float


@dataclass(frozen=True, slots=True)
class Staging:
    kind: Literal["inputs", "results"]
    folder: str


@dataclass(frozen=True, slots=True)
class Staged:
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Result:
    at: Moment
    outcome: Outcome
    elapsed_s: float | None = None
    exit_code: int | None = None
    message: str | None = None
    cpu_s: float = 0.0
    largest_process_bytes: int = 0
    checkpoint_s: float | None = None
    fault: str | None = None


def open_private(path: str | Path, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT | BINARY, 0o600)


def reserve(path: Path) -> None:
    """Claim the space for a record now, so that it can be written when the disk is full."""
    with os.fdopen(open_private(_draft(path), os.O_WRONLY), "wb") as file:
        file.write(b" " * _RESERVED_BYTES)


def write(path: Path, record: Any, *, durably: bool = False) -> None:
    """Readers see all of the record or none of it."""
    # Not truncated: that would give up the reserved space, and JSON ignores trailing blanks.
    with os.fdopen(open_private(_draft(path), os.O_WRONLY), "wb") as file:
        file.write(json.dumps(encode(record)).encode())
        if durably:
            file.flush()
            os.fsync(file.fileno())
    _draft(path).replace(path)
    if durably:
        sync_folder(path.parent)


def read(kind: type[Message], path: Path) -> Message | None:
    """None if the record was never written, or a power cut damaged it."""
    try:
        return decode(kind, json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def prepare_codecs() -> None:
    """`encode` and `decode` study each kind of record at their first sight of it."""
    moment = Moment(0.0, 0.0)
    encode([Start(moment, 0, None, 0), Result(moment, "exited"), Scratch("", [])])
    for kind in (Spec, Scratch):
        with contextlib.suppress(TypeError):
            decode(kind, {})


def sync_folder(path: Path) -> None:
    if os.name == "nt":  # it cannot open a folder, and NTFS commits one with its files
        return
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _draft(path: Path) -> Path:
    return path.with_suffix(".draft")
