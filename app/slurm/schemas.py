from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

from app.inventory.schemas import Allowance
from app.platform.schemas import Input, Line


class Finding(BaseModel):
    ok: bool
    subject: str
    message: str
    fix: str | None = None


class Loan(BaseModel):
    node: str
    state: str
    """`granted`, `lent` or `returning`."""


class SlurmStatus(BaseModel):
    attached: bool
    cluster: str | None = None
    version: str | None = None
    allow: list[Allowance] = []
    discover: bool = False
    partitions: list[str] = []
    seen_at: datetime | None = None
    """What Fairgate shows of Slurm's jobs and nodes is as of then."""
    age_s: float | None = None
    stale: bool = False
    problem: str | None = None
    history_read_to: datetime | None = None
    """While the mirror is catching up with the accounting."""
    open_orders: int = 0
    """What has been asked of Slurm, and not yet done."""
    loans: list[Loan] = []
    findings: list[Finding] = []
    """For admins alone."""


class ShareItem(BaseModel):
    """A row of `sshare`."""

    account: str
    user: str | None
    parent: str | None
    shares: int | None
    """Null is Slurm's `parent`."""
    usage: float
    score: float | None
    """Fair Tree gives an account none."""


class Change(BaseModel):
    key: str
    """Names this change with its two values, so one that was not shown cannot be applied."""
    subject: str
    setting: str
    in_slurm: str | None
    here: str | None
    commands: list[list[str]]
    emergency_id: int | None
    """Of a boost, which has no one command: the mirror keeps it up from then on."""


class Difference(BaseModel):
    as_of: datetime | None
    changes: list[Change]
    """What can be applied from here."""
    conf_lines: list[str]
    """What only slurm.conf can change."""
    cannot: list[str]
    """What the site's policy has and Slurm will not do."""


class Chosen(Input):
    keys: Annotated[list[Line], Field(min_length=1, max_length=10_000)]


class Outcome(Change):
    error: str | None
    """Slurm's own words."""


class Applied(BaseModel):
    done: bool
    """False while Slurm has not answered. The changes are then applied once it does."""
    items: list[Outcome]
