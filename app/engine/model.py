"""The values that the engine works with. CPUs are in thousandths, times in seconds."""

import hashlib
import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Self

NO_END = 1e12
"""Stands for the length of a job without a time limit, and for the moment at which it ends."""
DEFAULT_QOS = "normal"
DEFAULT_OS = "linux"


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    millicpus: int
    memory_mb: int
    gpus: int = 0
    gpu_type: str | None = None
    os: str = "linux"
    bootable: tuple[str, ...] = ("linux",)
    image: str | None = None
    features: frozenset[str] = frozenset()
    partitions: frozenset[str] = frozenset()
    mock: bool = False
    local: bool = False
    rank: str = ""
    """Of nodes that suit a job equally, the first in this order is filled first."""
    dedicated_to: frozenset[str] = frozenset()
    """If there are any, it takes the jobs of these partitions alone."""
    slurm: bool = False
    """In Linux it is Slurm's, and takes no job from here."""

    @property
    def systems(self) -> tuple[str, ...]:
        """Those in which it takes jobs."""
        return tuple(os for os in self.bootable if os != DEFAULT_OS or not self.slurm)

    def serves(self, partition: str) -> bool:
        return partition in (self.dedicated_to or self.partitions)


DEFAULT_REBOOT_S = 300


class Switching(NamedTuple):
    """A switch that is under way."""

    to_os: str
    job_id: int | None = None
    ready_at: float | None = None
    """When it should be up again, once it has begun: from then on, no plan can drop it."""
    by_admin: bool = False
    """No plan can drop it either. The node takes no job until it is over."""


class Boot(NamedTuple):
    """How a dual-boot node changes its OS."""

    reboot_s: float = DEFAULT_REBOOT_S
    since: float = 0
    """When it came up in its present OS."""
    pinned: bool = False
    """No plan may switch it, because an admin says so or its agent may not reboot it."""
    switching: Switching | None = None
    for_job: int | None = None
    """The job of the switch that brought it up in its present OS."""


@dataclass(frozen=True, slots=True)
class Partition:
    name: str
    max_time_s: int | None = None
    overcommit: bool = False

    def allows(self, time_limit_s: int | None) -> bool:
        return within(time_limit_s, self.max_time_s)


def within(time_limit_s: int | None, max_time_s: int | None) -> bool:
    return max_time_s is None or (time_limit_s is not None and time_limit_s <= max_time_s)


@dataclass(frozen=True, slots=True)
class Account:
    name: str
    above: tuple[str, ...] = ()
    suspended: bool = False
    """It, or one above it. Likewise `expires_at` is the earliest among them."""
    expires_at: float | None = None
    closed: bool = False
    out_of_budget: str | None = None
    """It, or the one above it, whose budget is spent and blocks jobs."""

    def is_in(self, names: frozenset[str]) -> bool:
        return self.name in names or not names.isdisjoint(self.above)


@dataclass(frozen=True, slots=True)
class Reservation:
    """Whole nodes, kept from `starts_at` for the jobs that name it. Maintenance takes no job."""

    name: str
    starts_at: float
    ends_at: float
    nodes: frozenset[str]
    maintenance: bool = False


class Owner(NamedTuple):
    user: str = ""
    account: str = ""
    qos: str = DEFAULT_QOS


GrantKind = Literal["boost", "reservation", "preemption"]


@dataclass(frozen=True, slots=True)
class Grant:
    """An emergency: in its window a lab's jobs go first, while they hold no more than this."""

    id: int
    kind: GrantKind
    account: str
    starts_at: float
    ends_at: float
    millicpus: int
    gpus: int
    partition: str | None = None
    users: frozenset[str] = frozenset()
    """If there are any, it is for their jobs alone."""
    nodes: frozenset[str] = frozenset()
    """Of a reservation: kept from all other jobs."""

    @property
    def title(self) -> str:
        return f"deadline emergency {self.id} of {self.account}"

    def is_for(self, user: str, account: Account, partitions: tuple[str, ...]) -> bool:
        return (
            (self.account == account.name or self.account in account.above)
            and (not self.users or user in self.users)
            and (self.partition is None or self.partition in partitions)
        )

    def covers(self, user: str, account: Account, shape: "Shape") -> bool:
        """Whether such a job could go under it, if enough of it is left."""
        fits = self.allows(shape.time_limit_s) and not shape.reservation
        return fits and self.is_for(user, account, shape.partitions)

    def allows(self, time_limit_s: int | None) -> bool:
        """Or an hour's grant could win the whole cluster for a week."""
        return time_limit_s is not None and time_limit_s <= self.ends_at - self.starts_at


@dataclass(frozen=True)
class Shape:
    """All that decides where a job fits. Jobs of one shape are placed, or skipped, together."""

    partitions: tuple[str, ...]
    os: str = "linux"
    image: str | None = None
    features: tuple[tuple[str, ...], ...] = ()
    """Alternatives: a node needs all the features of any one."""
    node_list: tuple[str, ...] = ()
    exclude_nodes: tuple[str, ...] = ()
    may_use_local: bool = True

    min_nodes: int = 1
    max_nodes: int = 1
    tasks: int | None = 1
    """None: `tasks_per_node`, or one, on each node that the job gets."""
    tasks_per_node: int | None = None
    millicpus_per_task: int = 1000
    millicpus_per_gpu: int = 0
    exclusive: bool = False

    memory_mb: int | None = None
    """On each node; 0 is all of it. With none of the three, memory is in proportion to CPUs."""
    memory_per_cpu_mb: int | None = None
    memory_per_gpu_mb: int | None = None

    gpu_type: str | None = None
    gpus_per_node: int = 0
    gpus_per_task: int = 0
    gpus_per_job: int = 0

    reservation: str | None = None
    licenses: tuple[tuple[str, int], ...] = ()
    time_limit_s: int | None = None

    @cached_property
    def wants_gpus(self) -> bool:
        return bool(self.gpus_per_node or self.gpus_per_task or self.gpus_per_job)

    @cached_property
    def duration_s(self) -> float:
        return self.time_limit_s or NO_END

    @property
    def geometry(self) -> tuple[Hashable, ...]:
        """Shapes with one geometry need the same of the same nodes, perhaps not for as long."""
        return _geometry_of(self)

    @cached_property
    def key(self) -> str:
        return _digest(self.to_json())

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @classmethod
    def from_json(cls, plain: dict[str, Any], key: str) -> Self:
        """A stored shape keeps its key, though a later release's fields would give another."""
        if _digest(plain) != key:
            raise ValueError(f"The stored shape {key} is damaged.")
        shape = cls(**{name: _tupled(value) for name, value in plain.items()})
        vars(shape)["key"] = key
        return shape


_geometry_of: Callable[[Shape], tuple[Hashable, ...]] = attrgetter(
    *(
        name
        for name in Shape.__dataclass_fields__
        if name not in ("partitions", "licenses", "time_limit_s")
    )
)


def _digest(plain: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:24]


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value


class Free(NamedTuple):
    """What is left on one node."""

    millicpus: int
    memory_mb: int
    gpu_indexes: tuple[int, ...]

    @classmethod
    def all_of(cls, node: Node) -> "Free":
        return cls(node.millicpus, node.memory_mb, tuple(range(node.gpus)))

    def holds(self, allocation: "Allocation", slack_millicpus: int = 0) -> bool:
        return (
            allocation.millicpus <= self.millicpus + slack_millicpus
            and allocation.memory_mb <= self.memory_mb
            and all(index in self.gpu_indexes for index in allocation.gpu_indexes)
        )

    def less(self, allocation: "Allocation") -> "Free":
        gpus = self.gpu_indexes
        if allocation.gpu_indexes:
            gpus = tuple(index for index in gpus if index not in allocation.gpu_indexes)
        return Free(
            self.millicpus - allocation.millicpus, self.memory_mb - allocation.memory_mb, gpus
        )


class Allocation(NamedTuple):
    """What an attempt holds on one node."""

    node: str
    tasks: int
    millicpus: int
    memory_mb: int
    gpu_indexes: tuple[int, ...] = ()


class Demand(NamedTuple):
    millicpus: int
    memory_mb: int
    gpus: int


Placement = tuple[Allocation, ...]


def total(placement: Placement) -> Demand:
    millicpus = memory_mb = gpus = 0
    for each in placement:
        millicpus += each.millicpus
        memory_mb += each.memory_mb
        gpus += len(each.gpu_indexes)
    return Demand(millicpus, memory_mb, gpus)


class Throttle(NamedTuple):
    """At most `limit` tasks of one array run at once."""

    array_id: int
    limit: int
