from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from pydantic import BaseModel

from app.inventory.machines import Machine
from app.jobs.schemas import ResolvedJob
from app.jobs.states import State
from app.switching.schemas import SwitchView

NodeState = Literal[
    "idle", "mixed", "allocated", "draining", "rebooting", "drained", "down", "retired"
]


class Tenant(BaseModel):
    """One job's share of one node."""

    job_id: int
    label: str
    name: str
    user: str
    account: str
    cpus: float
    memory_mb: int
    gpu_indexes: list[int]


class NodeView(BaseModel):
    name: str
    state: NodeState
    reason: str | None
    in_service: bool
    """False once it is drained, retired or marked down, until an admin resumes it."""
    manager: str
    """Who places jobs on it now: `fairgate` or `slurm`."""
    loan: str | None
    """Of a dual-boot node that Slurm lends: `granted`, `lent` or `returning`."""
    os: str
    bootable: list[str]
    cpus: int
    memory_mb: int
    gpus: int
    gpu_type: str | None
    allocated_cpus: float
    allocated_memory_mb: int
    allocated_gpus: int
    mock: bool
    local: bool
    partitions: list[str]
    image: str | None
    features: list[str]
    model: str
    cpu_model: str
    network: str
    note: str
    reboot_time_s: int | None
    """As an admin gave it."""
    usual_reboot_s: float | None
    """What plans count on: as learned from its reboots, once it has had one."""
    os_since: datetime | None
    pinned: bool
    may_reboot: bool
    """Whether its agent's own configuration allows that."""
    switch: SwitchView | None
    """The one that is under way."""
    detected: Machine | None = None
    """Null for a simulated node, and until its agent has reported."""
    jobs: list[Tenant]


class NodeFilter(BaseModel):
    partition: str | None = None
    state: NodeState | None = None
    """Retired nodes are listed only when this asks for them."""
    os: str | None = None
    name: str | None = None
    """Any part of it."""
    account: str | None = None
    """Those that run a job of this account."""


class PartitionView(BaseModel):
    name: str
    description: str
    default: bool
    manager: str
    nodes: str
    node_count: int
    usable_node_count: int
    """Those that are up and not drained."""
    mock: bool
    """All of its nodes are simulated."""
    permitted: bool
    """Whether the caller may submit to it."""
    max_time_s: int | None
    default_time_s: int | None
    default_memory_per_cpu_mb: int | None
    overcommit_for_gpus: bool
    dedicated: bool
    preemptible: bool
    max_cpus_per_node: int
    max_memory_mb_per_node: int
    max_gpus_per_node: int
    cpus: int
    allocated_cpus: float
    free_cpus: float
    """On usable nodes that are not dedicated to another partition, as are the free GPUs."""
    gpus: dict[str, int]
    """By type, as are the next two. Untyped GPUs go under `gpu`."""
    allocated_gpus: dict[str, int]
    free_gpus: dict[str, int]
    jobs_running: int
    jobs_waiting: int
    typical_wait_s: float | None
    """The median over its recent starts."""


class Estimate(BaseModel):
    starts_now: bool
    estimated_start: datetime | None
    """If the jobs ahead run to their limits and none arrives. Null behind a job without one."""


class PartitionEstimate(Estimate):
    partition: str
    time_limit_s: int | None
    mock: bool


class Quote(Estimate):
    reason: str | None
    """Why it would wait."""
    partitions: list[PartitionEstimate]
    """Each one that the job fits and may use, whichever it named."""
    billing_units_per_hour: float
    """For one task of an array, as is the next."""
    max_billing_units: float | None
    """If it runs to its time limit."""
    total_billing_units: float | None
    """The same, for all the tasks of an array."""
    currency: str
    cost_per_hour: Decimal
    max_cost: Decimal | None
    total_cost: Decimal | None
    """These are the three above, in money at today's prices."""
    emergency_id: int | None
    surcharge_percent: int
    """Of an emergency that it may start under. The figures include it, until its window ends."""
    score: float
    """Its account's, today."""
    score_after: float | None
    """Were all of that charged now."""


class Preview(BaseModel):
    job: ResolvedJob
    warnings: list[str]
    quote: Quote


class Advice(Estimate):
    """A change with which the engine has found that the job starts sooner."""

    sentence: str
    change: dict[str, Any]
    """The body for `PATCH /jobs/{id}`."""


class PriorityTerm(BaseModel):
    name: str
    factor: float
    weight: float
    points: float


class Why(BaseModel):
    id: int
    label: str
    state: State
    reason: str
    blocker: str | None = None
    """The kind of thing that it waits for, such as `resources`, `limit` or `maintenance`."""
    blocking_jobs: list[str] = []
    place: int | None = None
    """From 1, among the jobs that wait for its partitions."""
    priority: float | None = None
    terms: list[PriorityTerm] = []
    """Their points add up to the priority. With none, jobs go in the order of arrival."""
    estimated_start: datetime | None = None
    reserved: bool = False
    """No job behind it may delay that start."""
    advice: list[Advice] = []


class EstimateRecord(BaseModel):
    """First estimates against real starts."""

    jobs: int
    median_error_s: float | None
    p90_error_s: float | None
    """Errors count alike whether the job started early or late."""
    on_time_share: float | None
    """Started no more than a minute after the estimate."""
