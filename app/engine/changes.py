"""The changes that the engine's state takes. Each states a level, so a repeat is harmless."""

from dataclasses import dataclass

from app.engine.model import Allocation, Node, Partition, Shape, Throttle


@dataclass(frozen=True, slots=True)
class PartitionSet:
    partition: Partition


@dataclass(frozen=True, slots=True)
class NodeSet:
    node: Node
    usable: bool = True
    """False while it is drained or down: it keeps its jobs and takes no more."""


@dataclass(frozen=True, slots=True)
class NodeRemoved:
    name: str


@dataclass(frozen=True, slots=True)
class JobWaiting:
    job_id: int
    shape: Shape
    nice: int = 0
    not_before: float | None = None
    throttle: Throttle | None = None


@dataclass(frozen=True, slots=True)
class JobRunning:
    job_id: int
    allocations: tuple[Allocation, ...]
    array_id: int | None = None


@dataclass(frozen=True, slots=True)
class JobRemoved:
    """It has ended, or is held: the engine has nothing to do with it."""

    job_id: int


Change = PartitionSet | NodeSet | NodeRemoved | JobWaiting | JobRunning | JobRemoved
