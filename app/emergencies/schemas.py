from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field

from app.engine.model import GrantKind
from app.identity.schemas import AccountName
from app.platform.schemas import ONE_LINE, Input, Line, Name
from app.policy.values import Count, Time

State = Literal["waiting", "lapsed", "declined", "withdrawn", "coming", "active", "over"]
"""One that nobody answered before its deadline has lapsed. The last three were approved."""

Text = Annotated[
    str,
    BeforeValidator(lambda text: text.strip() if isinstance(text, str) else text),
    Field(max_length=1000),
    ONE_LINE,
]
Cpus = Annotated[Count, Field(ge=1)]


class NewEmergency(Input):
    account: AccountName
    reason: Annotated[Text, Field(min_length=1)]
    ends_at: Line
    """The deadline: ISO 8601, or a form that `--begin` takes. Without an offset, the site's."""
    starts_at: Line = "now"
    partition: Name | None = None
    """Absent: the first that has the resources."""
    cpus: Cpus | None = None
    """Absent: the GPUs' share of their nodes' CPUs."""
    gpus: Count = 0
    whole_cluster: bool = False
    """Instead of the three above."""
    run_s: Time | None = None
    """How long the work needs on those resources. Absent: it is the lab's waiting jobs."""
    users: Annotated[list[Name], Field(max_length=100)] = []
    """Absent: everyone in the lab."""


class Narrowing(Input):
    """What is left out is as it was asked for. None may be more than that."""

    cpus: Cpus | None = None
    gpus: Count | None = None
    starts_at: Line | None = None
    ends_at: Line | None = None


class Answer(Input):
    answer: Text = ""


class Approval(Narrowing, Answer):
    kind: GrantKind


class EmergencyView(BaseModel):
    id: int
    state: State
    account: str
    users: list[str]
    partition: str | None
    """Absent: the whole cluster."""
    cpus: int
    gpus: int
    starts_at: datetime
    ends_at: datetime
    """These four are as asked and, once it is approved, as granted."""
    asked_cpus: int
    asked_gpus: int
    deadline: datetime
    run_s: int | None
    asked_by: str
    asked_at: datetime
    reason: str | None
    answer: str | None
    """These two are for the lab's PIs, the committee and admins."""
    decided_by: str | None
    decided_at: datetime | None
    kind: GrantKind | None
    surcharge_percent: int | None
    nodes: str
    """Those that a reservation keeps."""
    ended_by: str | None
    """If it was ended early."""
    may_decide: bool
    """Whether the caller may approve or decline it now."""
    may_withdraw: bool
    may_end: bool


class Allowance(BaseModel):
    account: str
    """The lab that it belongs to, which may be above the account that was asked about."""
    year: int
    grants: int
    grants_left: int
    hours: int
    left_s: int


class Affected(BaseModel):
    job: str
    user: str
    account: str
    delay_s: int | None = None
    """Of a delayed job. Absent: it would not have started by the end of the preview."""
    lost_s: int | None = None
    """Of a preempted job: its time since its start or its last checkpoint."""


class LabEffect(BaseModel):
    account: str
    delayed: int
    preempted: int
    longest_delay_s: int | None


class Outcome(BaseModel):
    kind: GrantKind | None
    """Absent: with no grant."""
    summary: str
    meets_deadline: bool | None = None
    """Absent if it cannot be granted, or there is no work to place."""
    work_starts_at: datetime | None = None
    work_ends_at: datetime | None = None
    obstacle: str | None = None
    """Why it cannot be granted."""
    surcharge_percent: int = 0
    nodes: str = ""
    delayed_count: int = 0
    preempted_count: int = 0
    delayed: list[Affected] = []
    preempted: list[Affected] = []
    """These two have the worst hit, up to 100."""
    labs: list[LabEffect] = []


class Preview(BaseModel):
    deadline: datetime
    work_jobs: int
    """How many jobs stand for the work."""
    resolution_s: int
    """0, unless the queue is so long that passes were made only this often."""
    is_played: bool = True
    """False in Slurm's partitions, where nothing is foreseen."""
    without: Outcome
    grants: list[Outcome]
    """The mildest first."""
    mildest: GrantKind | None
    """The first that meets the deadline."""


class Touched(BaseModel):
    job: str
    name: str
    user: str
    account: str
    state: str
    effect: Literal["served", "delayed", "preempted"]
    emergency_id: int


class Record(BaseModel):
    """What an approved emergency has done so far."""

    served: int
    delayed: int
    preempted: int
    cpus_held: float
    gpus_held: int
    jobs: list[Touched]
    """The latest of each kind, up to 100."""
