from datetime import datetime
from typing import Any

from sqlmodel import Field, SQLModel

from app.platform.tables import big, document, reference, serial, table_of


class Site(SQLModel, table=True):
    """One row, written by the first start."""

    __tablename__ = "site"

    id: int = serial()
    name: str
    timezone: str
    currency: str
    demo: bool


class Agent(SQLModel, table=True):
    __tablename__ = "agents"

    id: int = serial()
    name: str = Field(unique=True)
    token_digest: str | None = Field(default=None, unique=True)
    epoch: int = big(default=1)
    """Raised when the agent must take a new census."""
    boot_id: str | None = None
    last_seen_at: datetime | None = None
    last_boot_order_id: int = big(default=0)
    last_launch_revision: int = big(default=0)
    """These two spare a watch from looking for such orders when there are none."""
    machine: dict[str, Any] | None = document(default=None)
    """Its latest `MachineFact`."""


class Listening(SQLModel, table=True):
    """One row: the unbroken stretch for which some API process could have heard an agent."""

    __tablename__ = "listening"

    id: int = serial()
    since: datetime
    until: datetime


class Node(SQLModel, table=True):
    __tablename__ = "nodes"

    id: int = serial()
    name: str = Field(unique=True)
    sort_key: str = Field(index=True)
    cpus: int
    memory_mb: int = big()
    gpus: int
    gpu_type: str | None
    bootable: list[str] = document()
    os: str
    reboot_time_s: int | None
    image: str | None
    features: list[str] = document()
    model: str
    cpu_model: str
    network: str
    note: str
    mock: bool
    local: bool
    agent_id: int | None = reference("agents.id", default=None, index=True)
    online: bool = False
    """Whether its agent has reported it up, and has not gone silent since."""
    service: str = "active"
    """What an admin wants of it: active, drained or retired. Or down, after a failed switch."""
    reason: str | None = None
    drained_until_healthy: bool = False

    bmc: str | None = None
    bmc_user: str | None = None
    bmc_secret: str | None = None
    boot_id: str | None = None
    past_boot_id: str | None = None
    may_reboot: bool = False
    """Whether its agent's own configuration allows that."""
    os_since: datetime | None = None
    booted_for_job_id: int | None = big(default=None)
    pinned: bool = False
    learned_reboot_s: float | None = None
    """Into the OS that it is not in."""
    held_as: str | None = None
    """`draining` or `rebooting`, while a switch keeps jobs off it."""

    slurm_state: str | None = None
    """`up`, `drained` or `down`, if it is in one of Slurm's partitions."""
    slurm_reason: str | None = None
    loan: str | None = None
    """From Slurm: `granted` while it drains there, `lent`, then `returning` until it is resumed."""


class BootOrderRow(SQLModel, table=True):
    """What a node's agent is to do about its boot, and what it has answered."""

    __tablename__ = "boot_orders"

    id: int = big(primary_key=True, sa_column_kwargs={"autoincrement": False})
    """A revision, from the same series as those of attempts."""
    node_id: int = reference("nodes.id", unique=True)
    boot_id: str
    os: str
    reboot: bool
    at: datetime
    answered: bool = False
    error: str | None = None


class NodePeriod(SQLModel, table=True):
    """A node's capacity, state and OS, from `since` until its next row."""

    __tablename__ = "node_periods"

    id: int = serial()
    node_id: int = reference("nodes.id", index=True)
    since: datetime
    cpus: int
    memory_mb: int = big()
    gpus: int
    gpu_type: str | None
    os: str
    online: bool
    service: str
    reason: str | None


class Partition(SQLModel, table=True):
    __tablename__ = "partitions"

    id: int = serial()
    name: str = Field(unique=True)
    description: str = ""
    default: bool = False
    max_time_s: int | None = None
    default_time_s: int | None = None
    default_memory_per_cpu_mb: int | None = big(default=None)
    overcommit_for_gpus: bool = False
    dedicated: bool = False
    manager: str = "fairgate"
    wanted: dict[str, Any] | None = document(default=None)
    """Of one of Slurm's: what an admin has set here, and slurm.conf does not say yet."""


class PartitionNode(SQLModel, table=True):
    __tablename__ = "partition_nodes"

    partition_id: int = reference("partitions.id", primary_key=True)
    node_id: int = reference("nodes.id", primary_key=True, index=True)


class ReservationRow(SQLModel, table=True):
    """A reservation or a maintenance window. One that has begun is kept after its end."""

    __tablename__ = "reservations"

    id: int = serial()
    name: str
    starts_at: datetime
    ends_at: datetime = Field(index=True)
    maintenance: bool
    nodes: str
    users: list[str] = document()
    accounts: list[str] = document()
    reason: str


class SlurmLink(SQLModel, table=True):
    """One row, once the site is attached to a Slurm."""

    __tablename__ = "slurm_link"

    id: int = serial()
    attached_at: datetime
    """A run that began before this is never billed."""
    allow: list[str] = document()
    discover: bool
    """Whether all of Slurm's partitions are followed, and not only those that the site names."""
    boosts: list[int] = document()
    """The emergencies whose boost an admin has applied."""

    next_cycle_at: datetime | None = None
    seen_at: datetime | None = None
    """When the latest whole cycle began."""
    settings_at: datetime | None = None
    problem: str | None = None
    """Of the latest cycle."""
    read_from: datetime | None = None
    """The accounting has been read up to here for good."""
    read_to: datetime | None = None
    """And up to here at least once. It becomes `read_from` when late records have had time."""
    window_s: int | None = None
    """The most of the accounting that the next cycle reads."""
    is_behind: bool = False


class SlurmFact(SQLModel, table=True):
    __tablename__ = "slurm_facts"

    name: str = Field(primary_key=True)
    body: Any = document()


slurm_link = table_of(SlurmLink)
slurm_facts = table_of(SlurmFact)
agents = table_of(Agent)
nodes = table_of(Node)
boot_orders = table_of(BootOrderRow)
node_periods = table_of(NodePeriod)
partitions = table_of(Partition)
partition_nodes = table_of(PartitionNode)
reservations = table_of(ReservationRow)
