from datetime import datetime
from typing import Any

from sqlalchemy import Index, column
from sqlmodel import Field, SQLModel

from app.platform.tables import big, document, reference, serial, table_of

NOBODY = 0
"""In a roll-up: the user of a correction that is for an account as a whole."""


class LedgerEntry(SQLModel, table=True):
    """What one attempt held over one interval, within one day and one policy. Never changed."""

    __tablename__ = "ledger"
    __table_args__ = (
        Index(
            "uq_ledger_charged_once",
            *("attempt_id", "started_at", "sign", "kind", "counts_for_fairshare"),
            unique=True,
            sqlite_where=column("kind") != "correction",
            postgresql_where=column("kind") != "correction",
        ),
        Index("ix_ledger_day_ended_at", "day", "ended_at"),
        Index("ix_ledger_user_id_id", "user_id", "id"),
        Index("ix_ledger_account_id_id", "account_id", "id"),
    )

    id: int = serial()
    kind: str
    """`use`; `lost`, which is recorded and not charged; or `correction`, of billing units alone."""
    # What an entry names is never deleted, and on PostgreSQL each foreign key would add 5 to 15 s
    # to a million entries. `auditing.verify` checks them instead.
    job_id: int | None = big(index=True)
    attempt_id: int | None = big()
    account_id: int = big()
    user_id: int | None = big()
    partition: str
    day: datetime
    """The midnight before it, in the site's zone at the time."""
    started_at: datetime
    ended_at: datetime
    seconds: float
    sign: int
    """-1 takes back what was charged."""
    millicpus: int = big()
    memory_mb: int = big()
    gpus: int
    gpu_type: str | None
    policy_version: int = big()
    emergency_id: int | None = big(default=None)
    """If the interval is in the window of one that the attempt ran under, at its surcharge."""
    units_per_s: float
    origin: str
    counts_for_fairshare: bool
    counts_for_billing: bool
    reason: str | None
    recorded_by: str | None
    recorded_at: datetime


class UsageDay(SQLModel, table=True):
    """A roll-up: each of the ledger's rates, times seconds. An absent GPU type is ""."""

    __tablename__ = "usage_days"

    account_id: int = big(primary_key=True)
    day: datetime = Field(primary_key=True, index=True)
    user_id: int = big(primary_key=True)
    partition: str = Field(primary_key=True)
    gpu_type: str = Field(primary_key=True)
    counts_for_fairshare: bool = Field(primary_key=True)
    """All use does, but for history that was imported only to be looked at."""
    millicpus: float
    gpus: float
    memory_mb: float
    units_per_s: float


class JobCost(SQLModel, table=True):
    """A roll-up, in the order that finds a lab's costliest jobs without reading its others."""

    __tablename__ = "job_costs"
    __table_args__ = (Index("ix_job_costs_costliest", "account_id", "stretch", "billing_units"),)

    job_id: int = big(primary_key=True)
    account_id: int = big(primary_key=True)
    day: datetime
    """Of its latest entry."""
    stretch: int
    """Which stretch of `STRETCH_S` that day is in."""
    billing_units: float


class FadedUsage(SQLModel, table=True):
    """A roll-up: what is left at `as_of` of all that the ledger has charged."""

    __tablename__ = "faded_usage"

    account_id: int = big(primary_key=True)
    user_id: int = big(primary_key=True)
    as_of: float
    half_life_s: int = big()
    billing_units: float


class PublishedScores(SQLModel, table=True):
    """One row: the scores that the scheduler goes by."""

    __tablename__ = "published_scores"

    id: int = serial()
    at: datetime
    scores: list[Any] = document()
    """(account, user or "", score)."""


class ScorePoint(SQLModel, table=True):
    __tablename__ = "score_history"

    account_id: int = reference("accounts.id", primary_key=True)
    at: datetime = Field(primary_key=True, index=True)
    daily: bool
    """The first of its day, which is kept for good."""
    score: float
    share: float
    used: float


ledger = table_of(LedgerEntry)
usage_days = table_of(UsageDay)
job_costs = table_of(JobCost)
faded_usage = table_of(FadedUsage)
published_scores = table_of(PublishedScores)
score_history = table_of(ScorePoint)
