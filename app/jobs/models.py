from datetime import datetime
from typing import Any

from sqlalchemy import Index, UniqueConstraint, column
from sqlmodel import Field, SQLModel

from app.engine.model import DEFAULT_QOS
from app.platform.tables import (
    big,
    document,
    index_where_set,
    partial_index,
    reference,
    serial,
    table_of,
)

OWN_SOURCE = "fairgate"
IMPORTED_SOURCES = ("sacct", "pbs", "swf")


class ShapeRow(SQLModel, table=True):
    __tablename__ = "shapes"

    key: str = Field(primary_key=True)
    body: dict[str, Any] = document()


class Submission(SQLModel, table=True):
    """The script and the request, once for all the tasks of an array. Its id is its first job's."""

    __tablename__ = "submissions"
    __table_args__ = (UniqueConstraint("idempotency_key", "user_id"),)

    id: int = big(primary_key=True, sa_column_kwargs={"autoincrement": False})
    user_id: int = reference("users.id")
    idempotency_key: str | None
    request_digest: str | None
    requested_time_s: int | None
    throttle: int | None
    task_count: int
    size_bytes: int
    """Roughly, of its script and environment: what each of its orders weighs."""
    synthetic: bool = False
    """Made up, for the demo."""
    dependency_horizon: int | None = big(default=None)
    """Its dependency may name only jobs below this id. Absent: below its own."""
    options: dict[str, Any] = document()
    """What it asked for of those that can be changed, before any default."""
    resolved: dict[str, Any] = document()
    warnings: list[str] = document()
    environment: dict[str, str] = document()
    login: bool = False
    """Whether its owner's login environment goes under that."""
    script: str | None
    """Absent for an array that went straight to Slurm."""


class Amendment(SQLModel, table=True):
    """Stands in for these parts of a submission, for the jobs that were changed."""

    __tablename__ = "amendments"

    id: int = big(primary_key=True, sa_column_kwargs={"autoincrement": False})
    requested_time_s: int | None
    options: dict[str, Any] = document()
    resolved: dict[str, Any] = document()
    warnings: list[str] = document()


class Job(SQLModel, table=True):
    __tablename__ = "jobs"
    __table_args__ = (
        # An outside system reuses its ids, so a label alone does not name one of its jobs.
        # With our own jobs in this index, PostgreSQL may read all of it to test `source`.
        Index(
            "uq_jobs_outside",
            *("label", "source", "submitted_at"),
            unique=True,
            sqlite_where=column("source") != OWN_SOURCE,
            postgresql_where=column("source") != OWN_SOURCE,
        ),
        index_where_set("ix_jobs_submission_id", "submission_id"),
        index_where_set("ix_jobs_ended_at", "ended_at"),
        Index("ix_jobs_state_id", "state", "id"),
        Index("ix_jobs_user_id_id", "user_id", "id"),
        Index("ix_jobs_user_id_state_id", "user_id", "state", "id"),
        Index("ix_jobs_account_id_id", "account_id", "id"),
    )

    id: int = big(primary_key=True, sa_column_kwargs={"autoincrement": False})
    label: str = Field(index=True)
    source: str
    submission_id: int | None = reference("submissions.id")
    amendment_id: int | None = big(default=None)
    array_index: int | None
    user_id: int = reference("users.id")
    account_id: int = reference("accounts.id")
    name: str
    partition: str
    """Where it ran or, while it waits, every partition that it may run in, with commas."""
    shape_key: str | None = Field(foreign_key="shapes.key")
    state: str
    reason: str | None = None
    """Why it is held, or why it ended. A pending job's reason is worked out on request."""
    held_by: int | None = reference("users.id", default=None)
    qos: str = DEFAULT_QOS
    nice: int
    time_limit_s: int | None
    not_before: datetime | None
    deadline: datetime | None = None
    requeue: bool = True
    requeues: int = 0
    """For the loss of a node, since it was submitted or retried."""
    eligible_at: datetime
    """When it was submitted, released or freed from its dependency."""
    entered_at: datetime | None = None
    """When it entered the idle queue, under a policy that has one."""
    first_estimate: datetime | None = None
    """The first start that a pass foresaw for it as it stands."""
    awaits_dependency: bool
    attempt_id: int | None = big(default=None)
    """Its latest."""
    attempt_count: int = 0
    exit_code: int | None = big(default=None)
    submitted_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None

    asked_nodes: int | None = None
    """This and the next three are for an outside job, which has no submission or shape."""
    asked_millicpus: int | None = big(default=None)
    asked_memory_mb: int | None = big(default=None)
    asked_gpus: int | None = None


class Dependent(SQLModel, table=True):
    """A submission whose dependency must be checked again when `subject` changes."""

    __tablename__ = "dependents"

    subject: str = Field(primary_key=True)
    submission_id: int = reference("submissions.id", primary_key=True, index=True)


class JobEvent(SQLModel, table=True):
    __tablename__ = "job_events"
    __table_args__ = ({"sqlite_autoincrement": True},)  # the event stream resumes by id

    id: int = serial()
    job_id: int = reference("jobs.id", index=True)
    at: datetime
    state: str
    message: str | None
    earlier_removed_at: datetime | None = None
    """When retention removed the job's events before this one."""


class Attempt(SQLModel, table=True):
    __tablename__ = "attempts"
    __table_args__ = (
        UniqueConstraint("job_id", "number"),
        partial_index("ix_attempts_live", "live", "agent_id", "revision"),
        partial_index("ix_attempts_unsettled", "unsettled", "live", "charged_until", "started_at"),
        index_where_set("ix_attempts_emergency_id", "emergency_id"),
    )

    id: int = big(primary_key=True, sa_column_kwargs={"autoincrement": False})
    job_id: int = reference("jobs.id")
    number: int
    agent_id: int | None = reference("agents.id")
    """Of its first node, where the script runs."""
    revision: int = big()
    """When its order last changed, on the counter that agents' watches follow."""
    live: bool
    stop_as: str | None = None
    """Set when it has been told to stop: `cancelled`, `preempted`, `requeued` or `lost`."""
    stop_reason: str | None = None
    stop_by: datetime | None = None
    warning: str | None = None
    """The signal that it gets first, if it has until `stop_by` to stop by itself."""
    checkpoint_at: datetime | None = None
    signals: list[dict[str, Any]] | None = document(default=None)
    """The latest that were ordered."""
    token_digest: str | None = None
    spread: bool | None = None
    """Whether it has started anything on its other nodes."""
    ending: dict[str, Any] | None = document(default=None)
    """How its script ended, while processes on its other nodes are being stopped."""

    user_id: int = big()
    """Its job's, so that what is running can be summed from this table alone."""
    account_id: int = big()
    qos: str
    """With its account: the job's when it was placed. A requeued job can be changed."""
    partition: str
    millicpus: int = big()
    memory_mb: int = big()
    gpus: int
    gpu_type: str | None
    mock: bool
    emergency_id: int | None = big(default=None)
    """If it started under the grant of one."""
    node_count: int | None = None
    node_list: str | None = None
    """With `node_count`, for an outside job, which has no allocations. As its file wrote it."""

    assigned_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None
    outcome: str | None = None
    launch_error: str | None = None
    """Why it could not start, or write its output. It may name files, so it is private."""
    exit_code: int | None = big(default=None)
    pid: int | None = big(default=None)
    cpu_percent: float | None = None
    used_millicpus: int | None = big(default=None)
    peak_memory_mb: int | None = big(default=None)
    peak_virtual_memory_mb: int | None = big(default=None)
    output_removed_at: datetime | None = None
    samples_removed_at: datetime | None = None

    charged_until: datetime | None = None
    """The ledger's watermark."""
    unsettled: bool
    """Until it has ended and the ledger holds all of it."""


class AllocationRow(SQLModel, table=True):
    __tablename__ = "allocations"
    # With the sizes, so that the map of a large site is summed from the index alone.
    __table_args__ = (
        partial_index("ix_allocations_live", "live", "node_id", "millicpus", "memory_mb", "live"),
        Index("ix_allocations_node_id_attempt_id", "node_id", "attempt_id"),
    )

    attempt_id: int = reference("attempts.id", primary_key=True)
    position: int = Field(primary_key=True)
    node_id: int = reference("nodes.id")
    live: bool
    tasks: int
    millicpus: int = big()
    memory_mb: int = big()
    gpu_indexes: list[int] = document()


class Step(SQLModel, table=True):
    """A command that a job runs on some of its other nodes. Kept while anything needs it."""

    __tablename__ = "steps"
    __table_args__ = (UniqueConstraint("attempt_id", "key"),)

    id: int = serial()
    attempt_id: int = reference("attempts.id")
    key: str
    size_bytes: int
    workdir: str | None
    environment: dict[str, str] = document()
    command: str


class LaunchRow(SQLModel, table=True):
    """A step on one node or, with no step, the keeper of the job's place there."""

    __tablename__ = "launches"
    __table_args__ = (partial_index("ix_launches_live", "live", "agent_id", "revision"),)

    id: int = big(primary_key=True, sa_column_kwargs={"autoincrement": False})
    """From the same series as those of attempts, which is what it is to its agent."""
    attempt_id: int = reference("attempts.id", index=True)
    position: int
    step_id: int | None = reference("steps.id", index=True)
    keeper_id: int | None = big()
    agent_id: int = reference("agents.id")
    revision: int = big()
    live: bool = True
    started: bool = False
    stop: bool = False
    signals: list[dict[str, Any]] | None = document(default=None)
    outcome: str | None = None
    exit_code: int | None = big(default=None)
    message: str | None = None


class NodeUseRow(SQLModel, table=True):
    """The latest reading of an attempt on one of its nodes."""

    __tablename__ = "node_uses"

    attempt_id: int = reference("attempts.id", primary_key=True)
    position: int = Field(primary_key=True)
    seen_at: datetime
    elapsed_s: float
    cpu_s: float
    peak_memory_mb: int = big()
    processes: list[dict[str, Any]] = document()
    gpus: list[dict[str, Any]] = document()
    """Each one's `index`, its `busy_s` in all, and its `idle_s` since it was last busy."""
    warned: bool
    unsampled: dict[str, Any] | None = document()
    """What has been read since the last sample."""


class SampleRow(SQLModel, table=True):
    """Mean use and peak memory on one node, since the sample before."""

    __tablename__ = "samples"

    attempt_id: int = reference("attempts.id", primary_key=True)
    position: int = Field(primary_key=True)
    elapsed_s: float = Field(primary_key=True)
    at: datetime
    cpus: float
    memory_mb: int = big()
    gpus: float | None
    gpu_memory_mb: int | None = big()


class PassRow(SQLModel, table=True):
    """One row: the scheduler's latest pass, and the outlook that it published."""

    __tablename__ = "last_pass"

    id: int = serial()
    number: int = big()
    at: datetime | None
    duration_s: float
    outlook_number: int = big(default=0)
    """Of the pass that published it: in a burst, most do not."""
    outlook: dict[str, Any] = document()


last_pass = table_of(PassRow)
shapes = table_of(ShapeRow)
submissions = table_of(Submission)
amendments = table_of(Amendment)
jobs = table_of(Job)
dependents = table_of(Dependent)
job_events = table_of(JobEvent)
attempts = table_of(Attempt)
allocations = table_of(AllocationRow)
steps = table_of(Step)
launches = table_of(LaunchRow)
node_uses = table_of(NodeUseRow)
samples = table_of(SampleRow)
