from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints

from app.platform.schemas import Input, Line, example

Level = Literal["info", "warning", "critical"]
MAX_ANNOUNCEMENT_CHARS = 1000


class NewAnnouncement(Input):
    model_config = example(text="Scratch is slow today.", level="warning", shown_until="tomorrow")

    text: Annotated[
        str,
        StringConstraints(strip_whitespace=True),
        Field(min_length=1, max_length=MAX_ANNOUNCEMENT_CHARS),
    ]
    """Plain text."""
    level: Level = "info"
    shown_from: Line = "now"
    """ISO 8601, or a form that `--begin` takes. Without an offset it is in the site's zone."""
    shown_until: Line | None = None
    """Absent: until it is taken down."""


class AnnouncementView(BaseModel):
    id: int
    text: str
    level: Level
    shown_from: datetime
    shown_until: datetime | None
    author: str


class Load(BaseModel):
    """Some nodes, summed."""

    nodes: int = 0
    states: dict[str, int] = {}
    """How many are in each."""
    systems: dict[str, int] = {}
    """How many are in each OS."""
    cpus: int = 0
    allocated_cpus: float = 0
    memory_mb: int = 0
    allocated_memory_mb: int = 0
    gpus: int = 0
    allocated_gpus: int = 0


class PartitionLoad(Load):
    """Of its nodes, whichever partition their jobs came through."""

    name: str
    manager: str


class MapSummary(BaseModel):
    total: Load
    """Counts each node once, however many partitions list it."""
    partitions: list[PartitionLoad]


class NodeEvent(BaseModel):
    at: datetime
    kind: Literal["added", "state", "os", "capacity", "settings", "switch"]
    what: str
    reason: str | None = None
    by: str | None = None
    """Who did it. Null where nobody did, and for a caller who is not an admin."""


class NodeRun(BaseModel):
    """One attempt's share of one node."""

    job_id: int
    label: str
    name: str
    user: str
    account: str
    state: str
    """The job's or, of an attempt that it has left behind, `requeued`."""
    cpus: float
    memory_mb: int
    gpu_indexes: list[int]
    started_at: datetime | None
    ended_at: datetime | None


class AuditFilter(BaseModel):
    actor: Line | None = None
    action: Line | None = None
    """A whole one, such as `node.drain`, or its first word."""
    subject: Line | None = None
    """Any part of it."""
    start: datetime | None = None
    end: datetime | None = None


class Check(BaseModel):
    group: Literal["core", "workers", "integrations"]
    name: str
    ok: bool
    message: str | None
    """How it stands and, if it is not ok, what to do. This and `at` are for admins alone."""
    at: datetime | None


class Status(BaseModel):
    ok: bool
    checks: list[Check]


StepName = Literal["node", "partition", "unix_name", "agent", "up", "job"]


class FirstSteps(BaseModel):
    finished: bool
    """A job has completed on a real node."""
    done: dict[StepName, bool]
    """In order."""
    next: StepName | None
    node: str | None
    """The real node that has got furthest."""
    partition: str | None
    job_id: int | None
    """The caller's latest in that partition."""
