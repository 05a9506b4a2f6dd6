"""The tables that a job of Slurm's has, beside those of every job."""

from datetime import datetime
from typing import Any

from sqlmodel import Field, SQLModel

from app.platform.tables import (
    big,
    document,
    index_where_set,
    partial_index,
    reference,
    serial,
    table_of,
)


class SlurmJob(SQLModel, table=True):
    """What the mirror keeps of a job of Slurm's, beside its row in `jobs`."""

    __tablename__ = "slurm_jobs"
    __table_args__ = (
        partial_index("ix_slurm_jobs_watched", "watched", "id"),
        index_where_set("ix_slurm_jobs_output_at", "output_at"),
    )

    id: int = reference("jobs.id", primary_key=True)
    number: int = big(index=True)
    """Slurm's id of the job, or of its array."""
    raw_id: int = big(index=True)
    unix_name: str
    submit_s: int | None = big()
    """Slurm gives it a new submit time whenever it is requeued. This is the latest."""
    restarts: int | None
    """As the queue last gave it."""
    watched: bool
    """It has not ended."""
    digest: int | None = big()
    """Of its row in the queue, which is read only when this changes."""
    as_of: datetime
    """Of the news that last changed it. A listing from before then is passed over."""
    missing_since: datetime | None
    """For how long the accounting has said nothing of a job that has left the queue."""
    last_seen_at: datetime | None
    details: dict[str, Any] = document()

    code: str | None
    """Slurm's reason, while it waits, as are the next three."""
    priority: int | None = big()
    estimate_s: int | None = big()
    terms: dict[str, int] | None = document(default=None)

    output_at: datetime | None = None
    output_problem: str | None = None
    output_whole_of: int | None = big(default=None)
    """The attempt of which all the output has been copied."""


class SlurmOrder(SQLModel, table=True):
    __tablename__ = "slurm_orders"
    __table_args__ = (partial_index("ix_slurm_orders_open", "open", "id"),)

    id: int = serial()
    kind: str
    """`submit`, `cancel`, `hold`, `release`, `requeue`, `read` or `policy`."""
    job_id: int | None = big(index=True)
    body: dict[str, Any] = document()
    open: bool
    created_at: datetime = Field(index=True)
    sent_at: datetime | None = None
    """Of a submission: committed before each call of sbatch."""
    absent_at: datetime | None = None
    """When Slurm first showed that it does not have what was sent."""
    number: int | None = big(default=None)
    """Slurm's id, once that is known."""
    error: str | None = None


slurm_jobs = table_of(SlurmJob)
slurm_orders = table_of(SlurmOrder)
