from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from app.engine.fairshare.scores import Algorithm
from app.identity.schemas import AccountName
from app.inventory.schemas import MAX_MEMORY_MB, Cpus, Gpus, Seconds, Tag
from app.platform.schemas import Input, Line, Moment, Name, Page, matching
from app.platform.tables import MAX_ID

MAX_UNITS = 1e18

Grouping = Literal["account", "user", "partition", "gpu_type"]


class Usage(BaseModel):
    """Resources held, whether or not the job kept them busy."""

    cpu_seconds: float = 0
    gpu_seconds: float = 0
    memory_gb_seconds: float = 0
    billing_units: float = 0


class UsageItem(Usage):
    """Of the four names, those that `group_by` leaves out are null."""

    account: str | None = None
    user: str | None = None
    partition: str | None = None
    gpu_type: str | None = None


class LedgerItem(BaseModel):
    id: int
    kind: Literal["use", "lost", "correction"]
    account: str
    user: str | None
    job: str | None
    partition: str
    started_at: datetime
    ended_at: datetime
    seconds: float
    sign: int
    cpus: float
    memory_mb: int
    gpus: int
    gpu_type: str | None
    policy_version: int
    emergency_id: int | None
    """The emergency whose surcharge is in its rate."""
    units_per_s: float
    billing_units: float
    """What it adds to the account's usage: sign, times rate, times seconds, or 0 for lost time."""
    counts_for_billing: bool
    reason: str | None
    recorded_by: str | None
    recorded_at: datetime


class Verification(BaseModel):
    ok: bool
    entries: int
    uncharged_attempts: int
    """Ended, and not yet in the ledger. They are no problem unless the count stays above 0."""
    problem_count: int
    problems: list[str]
    """The first 100."""


class Correction(Input):
    """Of a `job`, or of an `account`."""

    reason: Annotated[Line, matching(r".*\S.*", "say why, for whoever audits the ledger")]
    job: (
        Annotated[Line, BeforeValidator(lambda v: str(v) if type(v) is int and v <= MAX_ID else v)]
        | None
    ) = None
    """An array's id stands for all of its tasks."""
    account: AccountName | None = None
    user: Name | None = None
    billing_units: Annotated[float, Field(ge=-MAX_UNITS, le=MAX_UNITS)] | None = None
    """Negative takes back. Absent, for a job: all that it has been charged is taken back."""
    at: Moment | None = None
    """For an account: when it counts. Absent: now."""

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if bool(self.job) == bool(self.account):
            raise ValueError("name either a job or an account")
        if self.job and (self.user or self.at):
            raise ValueError("a job's correction takes its user and its times from the job")
        if self.billing_units == 0 or (self.account and self.billing_units is None):
            raise ValueError("say how many billing_units to add or, with a minus, to take back")
        return self


class Corrected(BaseModel):
    entries: int
    billing_units: float


class BudgetSpec(Input):
    billing_units: Annotated[float, Field(ge=0, le=MAX_UNITS)]
    period: Literal["month", "quarter", "year"] = "month"
    action: Literal["warn", "block"] = "warn"


class BudgetView(BaseModel):
    billing_units: float
    period: str
    action: str
    starts_at: datetime
    ends_at: datetime
    spent: float
    left: float


class AccountStanding(BaseModel):
    account: str
    parent: str | None
    depth: int
    shares: int
    share: float
    """Its part of the whole cluster, from 0 to 1."""
    used: float
    """Its part of all recent usage, with the accounts below it."""
    recent_billing_units: float
    """What the half-life has left of its usage."""
    score: float
    closed: bool


class Lab(AccountStanding):
    slurm_score: float | None
    """What `sshare` gives it, where there is a Slurm. Under Fair Tree, its best member's."""
    sentence: str
    recovers_at: datetime | None
    """When it is back at its share, if it runs nothing more. Null if it is there, or never is."""
    algorithm: Algorithm
    half_life_s: int
    budget: BudgetView | None


class ScoreAt(BaseModel):
    at: datetime
    score: float
    share: float
    used: float


class CostlyJob(BaseModel):
    id: int
    label: str
    name: str
    user: str
    account: str
    partition: str
    state: str
    started_at: datetime | None
    ended_at: datetime | None
    billing_units: float


class Batch(Input):
    """So many jobs of one size, or else `billing_units`."""

    jobs: Annotated[int, Field(ge=1, le=10**9)] = 1
    cpus: Annotated[float, Field(ge=0, le=10**9)] = 1
    memory_mb: Annotated[int, Field(ge=0, le=10**12)] = 0
    gpus: Annotated[int, Field(ge=0, le=10**6)] = 0
    gpu_type: Tag | None = None
    time_s: Seconds = 3600
    partition: Name | None = None
    qos: Tag | None = None
    billing_units: Annotated[float, Field(ge=0, le=MAX_UNITS)] | None = None


class Hardware(Input):
    nodes: Annotated[int, Field(ge=1, le=100_000)] = 1
    cpus: Cpus
    """On each node, as are the rest."""
    memory_mb: Annotated[int, Field(ge=0, le=MAX_MEMORY_MB)] = 0
    gpus: Gpus = 0
    gpu_type: Tag | None = None


class Answer(BaseModel):
    sentence: str
    score: float
    """Today's."""


class BatchEffect(Answer):
    billing_units: float
    score_after: float


class Recovery(Answer):
    target: float
    wait_s: float | None
    at: datetime | None


class SharesNeeded(Answer):
    target: float
    shares: int
    shares_needed: int | None


class HardwareEffect(Answer):
    billing_units_per_hour: float
    shares_added: dict[str, int]
    """To the account, and to each one above it."""
    share: float
    share_after: float
    score_after: float


def _shares(value: Any) -> Any:
    if isinstance(value, str):
        value = int(value) if value.strip().removeprefix("-").isdecimal() else value.strip().lower()
    if value != "parent" and not (
        type(value) in (int, float) and abs(value) < 2**53 and value == int(value)
    ):
        raise ValueError('must be a whole number, or "parent"')
    return value


Label = Annotated[str, Field(min_length=1, max_length=200)]
TreeShares = Annotated[int | Literal["parent"], BeforeValidator(_shares)]


class TreeAccount(Input):
    account: Label
    parent: Label | None = None
    shares: TreeShares = 1


class TreeUser(Input):
    user: Label
    account: Label
    shares: TreeShares = 1
    usage: Annotated[float, Field(le=1e100)] = 0


class Calculation(Input):
    """Accounts without a parent, and those under `root`, are at the top."""

    algorithm: Algorithm = "classic"
    dampening: Annotated[float, Field(ge=0.001, le=1e6)] = 1
    accounts: Annotated[list[TreeAccount], Field(max_length=50_000, fail_fast=True)] = []
    users: Annotated[list[TreeUser], Field(max_length=50_000, fail_fast=True)] = []


class ScoreItem(BaseModel):
    account: str
    user: str | None
    score: float


class Calculated(Page[ScoreItem]):
    """`items` has each user, in the order given."""

    accounts: list[ScoreItem]
