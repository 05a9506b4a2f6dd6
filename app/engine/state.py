"""What the engine knows. It changes only through `apply`."""

from bisect import bisect_left, insort
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from app.engine.changes import (
    Change,
    JobRemoved,
    JobRunning,
    JobWaiting,
    NodeRemoved,
    NodeSet,
    PartitionSet,
)
from app.engine.model import Allocation, Free, Node, Partition, Shape, Throttle
from app.engine.pools import Pool, PoolKey, pool_key, pools_for

_MAX_CACHED_POOLS = 1000


class Lane(NamedTuple):
    """Waiting jobs that differ only in id: if the first cannot start, neither can the rest."""

    shape_key: str
    nice: int
    not_before: float | None
    throttle: Throttle | None


@dataclass
class State:
    partitions: dict[str, Partition] = field(default_factory=dict)
    nodes: dict[str, NodeSet] = field(default_factory=dict)
    free: dict[str, Free] = field(default_factory=dict)
    waiting: dict[int, JobWaiting] = field(default_factory=dict)
    lanes: dict[Lane, list[int]] = field(default_factory=dict)
    running: dict[int, JobRunning] = field(default_factory=dict)
    running_by_array: Counter[int | None] = field(default_factory=Counter)
    _held: dict[str, dict[int, Allocation]] = field(default_factory=dict)
    _pools: dict[PoolKey, list[Pool]] = field(default_factory=dict, compare=False)

    def apply(self, change: Change) -> None:
        match change:
            case JobWaiting():
                self._forget(change.job_id)
                self.waiting[change.job_id] = change
                insort(self.lanes.setdefault(_lane_of(change), []), change.job_id)
            case JobRunning():
                self._forget(change.job_id)
                self.running[change.job_id] = change
                self.running_by_array[change.array_id] += 1
                for allocation in change.allocations:
                    self._held.setdefault(allocation.node, {})[change.job_id] = allocation
                    if free := self.free.get(allocation.node):
                        self.free[allocation.node] = free.less(allocation)
            case JobRemoved():
                self._forget(change.job_id)
            case NodeSet():
                self.nodes[change.node.name] = change
                self._recount(change.node.name)
                self._pools.clear()
            case NodeRemoved():
                self.nodes.pop(change.name, None)
                self.free.pop(change.name, None)
                self._pools.clear()
            case PartitionSet():
                self.partitions[change.partition.name] = change.partition

    def pools(self, shape: Shape, partition: str) -> list[Pool]:
        """The usable nodes of a partition that suit a shape, in the sets that a job may span."""
        key = pool_key(shape, partition)
        if key not in self._pools:
            if len(self._pools) >= _MAX_CACHED_POOLS:
                self._pools.clear()
            usable: list[Node] = [
                each.node
                for each in self.nodes.values()
                if each.usable and each.node.os == shape.os
            ]
            self._pools[key] = pools_for(shape, partition, usable)
        return self._pools[key]

    def _forget(self, job_id: int) -> None:
        if waiting := self.waiting.pop(job_id, None):
            lane = _lane_of(waiting)
            ids = self.lanes[lane]
            del ids[bisect_left(ids, job_id)]
            if not ids:
                del self.lanes[lane]
        elif running := self.running.pop(job_id, None):
            self.running_by_array[running.array_id] -= 1
            if not self.running_by_array[running.array_id]:
                del self.running_by_array[running.array_id]
            for allocation in running.allocations:
                del self._held[allocation.node][job_id]
                if not self._held[allocation.node]:
                    del self._held[allocation.node]
                self._recount(allocation.node)

    def _recount(self, name: str) -> None:
        if known := self.nodes.get(name):
            free = Free.all_of(known.node)
            for allocation in self._held.get(name, {}).values():
                free = free.less(allocation)
            self.free[name] = free


def _lane_of(job: JobWaiting) -> Lane:
    return Lane(job.shape.key, job.nice, job.not_before, job.throttle)
