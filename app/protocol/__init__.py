"""What an agent and the API say to each other. Standard library only.

An agent makes three kinds of request, all with `Authorization: Bearer TOKEN`:

- `POST WATCH_PATH` sends a `Watch` and long-polls for `Orders`: what should be true on its nodes.
- `POST REPORT_PATH` sends a `Report`: what is true. The answer is 204, once the facts are durable.
- `PUT OUTPUT_PATH?offset=N` sends raw bytes of an attempt's output and gets an `OutputReceipt`.

A job on several nodes starts processes on the others under `STEP_PATH`, with a token of its own.
Each is an `Order` to that node's agent, with an id from the same series as those of attempts.
Files have exchanges of their own, in `files.py`.

Every message states a level, never a step, so any of them can be repeated. Times travel as
durations, because a node's wall clock cannot be trusted. Readers ignore fields that they do not
know, and a field added later has a default.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from app.protocol.encoding import Message as Message
from app.protocol.encoding import decode as decode
from app.protocol.encoding import encode as encode
from app.protocol.encoding import frame as frame
from app.protocol.encoding import split_frames as split_frames
from app.protocol.files import FAIL_FAST
from app.protocol.files import FILE_ORDER_PATH as FILE_ORDER_PATH
from app.protocol.files import FILE_WATCH_PATH as FILE_WATCH_PATH
from app.protocol.files import MAX_FILES as MAX_FILES
from app.protocol.files import MAX_SKIPPED as MAX_SKIPPED
from app.protocol.files import NOT_TEXT as NOT_TEXT
from app.protocol.files import PIECE_BYTES as PIECE_BYTES
from app.protocol.files import STAGE_PATH as STAGE_PATH
from app.protocol.files import Entry as Entry
from app.protocol.files import FileAnswer as FileAnswer
from app.protocol.files import FileOrder as FileOrder
from app.protocol.files import FileOrders as FileOrders
from app.protocol.files import FileReceipt as FileReceipt
from app.protocol.files import FileWatch as FileWatch
from app.protocol.files import Inputs as Inputs
from app.protocol.files import name_fault as name_fault

PREFIX = "/agent/v1"
WATCH_PATH = f"{PREFIX}/watch"
REPORT_PATH = f"{PREFIX}/report"
OUTPUT_PATH = f"{PREFIX}/attempts/{{attempt_id}}/output"
STEP_PATH = f"{PREFIX}/steps/{{key}}"

HEARTBEAT_S = 10.0
"""An agent reports at least this often, even with nothing to say, until `Orders` say otherwise."""
MAX_WAIT_S = 25.0
MAX_FACTS = 2000
"""The most facts of each kind in one report."""
MAX_CHUNK_BYTES = 1 << 20
MAX_MESSAGE_CHARS = 1000
WARNING_SIGNALS = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "URG", "XCPU")
MAX_PROCESSES = 200
"""The most that are listed of one job on one node."""
MAX_COMMAND_CHARS = 200
STEP_SIGNALS = ("HUP", "INT", "QUIT", "ABRT", "USR1", "USR2", "ALRM", "TERM", "CONT", "URG", "XCPU")
"""Those that a launcher passes on to its ranks."""
LAUNCHER_NAME = "fairgate-run"
"""What the processes that start and relay a step call themselves."""
STDOUT, STDERR = 1, 2

Outcome = Literal[
    "exited", "timeout", "out_of_memory", "stopped", "launch_failed", "write_failed", "lost"
]
"""How an attempt ended. `stopped` obeys an order; `lost` is the node's fault, not the job's."""
Reach = Literal["all", "script", "steps", "process"]


@dataclass(frozen=True, slots=True)
class Watch:
    """Asks for the orders after `revision`. Any epoch but the server's gets them all again."""

    epoch: int | None = None
    revision: int = 0
    wait_s: float = MAX_WAIT_S


@dataclass(frozen=True, slots=True)
class Signal:
    number: int
    """Counts an attempt's signals, so that a repeat sends none."""
    name: str
    """Such as USR1, or its number."""
    reach: Reach = "all"
    pid: int | None = None


@dataclass(frozen=True, slots=True)
class EarlySignal:
    signal: Signal
    before_s: int
    """How long before the time limit."""


@dataclass(frozen=True, slots=True)
class Launch:
    """How to start an attempt's script, which runs on the first of its nodes."""

    label: str
    node: str
    user: str
    unix_name: str | None
    script: str
    """Has LF line ends and starts with a `#!` line."""
    arguments: list[str]
    environment: dict[str, str]
    """Laid over the basics (HOME, USER, PATH and so on) that the agent sets for the Unix user."""
    workdir: str | None
    """Absent or relative: under the agent's default folder for the user."""
    output_path: str | None
    error_path: str | None
    """Files that get a copy of each stream, relative to the working folder. Without an
    `error_path`, standard error goes where standard output does."""
    append: bool
    millicpus: int
    memory_mb: int
    gpu_indexes: list[int]
    requested_time_s: int | None
    """What the job itself asked for at submission, never a partition's default."""
    os: str = "linux"
    """An agent in another OS does not start it. A Windows script has no `#!` line."""
    interpreter: str | None = None
    """For Windows: `cmd` or `powershell`."""
    job_id: int = 0
    node_count: int = 1
    login: bool = False
    """Whether the owner's login environment goes under `environment`."""
    early_signal: EarlySignal | None = None
    part_of: int | None = None
    """On a job's other nodes: its attempt. Without a `keeper_id`, this is the keeper, which has no
    script and holds the job's place on the node until it is stopped."""
    keeper_id: int | None = None
    """Makes it a step's process, whose output is in frames."""
    staged: bool = False
    """It runs in a new folder, which gets its inputs first and gives up its results last."""
    results: list[str] = field(default_factory=list)
    """Patterns. With none, every file that the job made or changed."""


@dataclass(frozen=True, slots=True)
class Order:
    """What should be true of one attempt."""

    attempt_id: int
    launch: Launch
    time_limit_s: int | None
    stop: bool = False
    elapsed_s: float | None = None
    """Set once the server knows that the attempt started: it must never be started again."""
    warning: str | None = None
    """With `stop`: the signal, one of `WARNING_SIGNALS`, that the job gets once before it."""
    grace_s: float = 0.0
    """What was left, when the order was made, of the time between the warning and the stop."""
    signals: list[Signal] = field(default_factory=list)
    """The latest, oldest first."""


@dataclass(frozen=True, slots=True)
class NodeFact:
    """A node, and the OS that it runs."""

    name: str
    os: str
    boot_id: str | None = None
    """Absent: that of the report. An agent for many nodes gives each one's."""
    may_reboot: bool = False
    """Whether the agent's own configuration lets it obey a `BootOrder`."""


@dataclass(frozen=True, slots=True)
class BootOrder:
    """What a node's boot flag should say and, with `reboot`, that this boot should end.

    It holds for one boot, so no repeat of it can reboot a node twice.
    """

    order_id: int
    node: str
    boot_id: str
    os: str
    reboot: bool = False
    remaining_s: float = 0.0
    """How long a simulated node is to stay silent."""


@dataclass(frozen=True, slots=True)
class BootFact:
    """That the flag was written and read back, or else why the order was not carried out."""

    order_id: int
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Census:
    """Everything that an agent speaks for.

    The agent stops each attempt of its own that is not listed, and only then reports the nodes
    as up. Orders for the listed attempts follow, in this answer and the next ones.
    """

    nodes: list[NodeFact]
    attempt_ids: list[int]


@dataclass(frozen=True, slots=True)
class Orders:
    """The answer to a `Watch`. It has a census when the watch's epoch was not the server's."""

    epoch: int
    revision: int
    orders: list[Order] = field(default_factory=list)
    census: Census | None = None
    heartbeat_s: float = HEARTBEAT_S
    boots: list[BootOrder] = field(default_factory=list)
    reading_s: float = 0.0
    """The least time between an attempt's `Reading`s, unless it has GPUs or other news."""

    @property
    def has_news(self) -> bool:
        return bool(self.orders or self.census or self.boots)


@dataclass(frozen=True, slots=True)
class Usage:
    """What an attempt has used so far on its first node. Memory figures are peaks."""

    cpu_percent: float
    """Mean use of the CPUs that it holds: 100 keeps all of them busy."""
    millicpus: int
    memory_mb: int
    virtual_memory_mb: int


@dataclass(frozen=True, slots=True)
class GpuReading:
    index: int
    percent: float
    memory_mb: int


@dataclass(frozen=True, slots=True)
class ProcessFact:
    pid: int
    parent_pid: int
    state: str
    cpu_s: float
    memory_mb: int
    command: str


@dataclass(frozen=True, slots=True)
class Reading:
    """A job on one node at one moment. A repeated order asks for a new one."""

    elapsed_s: float
    cpu_s: float
    """Since the start."""
    memory_mb: int
    gpus: list[GpuReading] = field(default_factory=list, metadata=FAIL_FAST)
    processes: list[ProcessFact] = field(default_factory=list, metadata=FAIL_FAST)


@dataclass(frozen=True, slots=True)
class AttemptFact:
    """The latest that an agent knows of one attempt."""

    attempt_id: int
    elapsed_s: float | None
    """How long the script has run, or ran. None if it never started or nobody can tell."""
    outcome: Outcome | None = None
    """None while it runs. Sent only once the server holds all of the output."""
    age_s: float = 0.0
    """How long before this report the fact was true, such as an end during an outage."""
    exit_code: int | None = None
    """As a shell gives it: 128 + N after signal N."""
    message: str | None = None
    pid: int | None = None
    usage: Usage | None = None
    checkpoint_s: float | None = None
    """How long the script had run at the latest checkpoint that it reported."""
    reading: Reading | None = None
    token_digest: str | None = None
    """The SHA-256 of the token that the agent made for a job on several nodes."""
    fault: str | None = None
    """With an end: why its node should be drained."""


@dataclass(frozen=True, slots=True)
class Containment:
    cgroup_version: int | None = None
    limits: list[str] = field(default_factory=list, metadata=FAIL_FAST)
    """The controllers that it has of `memory`, `cpu`, `cpuset` and `devices`."""
    lack: str | None = None
    """Why it has no cgroups."""


@dataclass(frozen=True, slots=True)
class MachineFact:
    """What an agent finds on the machine that it runs on."""

    cpus: int
    memory_mb: int
    gpus: int
    gpu_model: str | None = None
    containment: Containment | None = None
    """Absent on Windows."""
    as_owners: bool = False
    """Whether a job's owner needs a Unix name there."""
    health_fault: str | None = None
    """How its latest health check failed."""
    serves_files: bool = False


@dataclass(frozen=True, slots=True)
class Report:
    """A batch of facts, and a heartbeat."""

    boot_id: str
    """Changes when the agent's machine reboots."""
    epoch: int | None = None
    """Of the census that `nodes` answers. Nodes reported under an older one stay down."""
    nodes: list[NodeFact] = field(default_factory=list, metadata=FAIL_FAST)
    attempts: list[AttemptFact] = field(default_factory=list, metadata=FAIL_FAST)
    boots: list[BootFact] = field(default_factory=list, metadata=FAIL_FAST)
    machine: MachineFact | None = None
    """After a census, and when a health check fails or passes again."""


@dataclass(frozen=True, slots=True)
class OutputReceipt:
    """Send on from `size_bytes`. Once `closed`, the server wants no more of this output."""

    size_bytes: int
    closed: bool = False


def printable(message: str) -> str:
    """An agent's message, as the server keeps it. One that it could not store would block a
    report, and messages quote users' paths."""
    return "".join(each if each.isprintable() else " " for each in message[:MAX_MESSAGE_CHARS])


def naming_scratch(variables: Mapping[str, str]) -> set[str]:
    """Those of a job's variables that mean nothing on another node, or in another job."""
    scratch = variables.get("FAIRGATE_SCRATCH")
    return {
        name
        for name, value in variables.items()
        if scratch and (value == scratch or (name == "TMPDIR" and value.startswith(f"{scratch}/")))
    }
