"""One pass: which waiting jobs start now, and why the others do not."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from app.engine.model import Free, Node, Policy, Shape
from app.engine.outlook import Blocker, Outlook
from app.engine.placement import Placement, could_use, place, placements
from app.engine.pools import Pool
from app.engine.state import State

_NOTHING = Free(0, 0, ())


class Start(NamedTuple):
    job_id: int
    shape: Shape
    partition: str
    allocations: Placement


@dataclass(frozen=True)
class Plan:
    starts: list[Start]
    outlook: Outlook
    wake_at: float | None
    """When time alone will change the answer."""
    faults: dict[int, Exception] = field(default_factory=dict)
    """Jobs that the engine could not even try to place."""


@dataclass
class _Pass:
    """What is free as the pass goes on, laid over the state, which it never changes."""

    state: State
    taken: dict[str, Free] = field(default_factory=dict)
    kept_for: dict[str, int] = field(default_factory=dict)

    def free_of(self, node: Node) -> Free:
        return _NOTHING if node.name in self.kept_for else self.unkept(node.name)

    def unkept(self, name: str) -> Free:
        return self.taken.get(name) or self.state.free[name]

    def pools(self, shape: Shape) -> Iterator[tuple[str, Pool]]:
        for name in shape.partitions:
            partition = self.state.partitions.get(name)
            if partition and within(shape.time_limit_s, partition.max_time_s):
                for pool in self.state.pools(shape, name):
                    yield name, pool

    def places(self, shape: Shape) -> Iterator[tuple[str, Placement]]:
        for partition, pool in self.pools(shape):
            for placement in placements(shape, pool, self.free_of):
                for each in placement:
                    self.taken[each.node] = self.unkept(each.node).less(each)
                yield partition, placement

    def block(self, job_id: int, shape: Shape) -> Blocker:
        """Keeps the nodes that a job is waiting for from the jobs behind it."""
        pools = [pool for _, pool in self.pools(shape) if place(shape, pool, Free.all_of)]
        if not pools:
            # Keeping nodes for a job that they cannot serve would only leave them idle.
            return Blocker("unavailable")
        blocker = Blocker("resources", job_id)
        for pool in pools:
            if self.kept_for and (fit := place(shape, pool, lambda n: self.unkept(n.name))):
                ahead = [self.kept_for[each.node] for each in fit if each.node in self.kept_for]
                blocker = Blocker("priority", min(ahead, default=job_id))
            for node in pool:
                if node.name not in self.kept_for and could_use(shape, node):
                    self.kept_for[node.name] = job_id
        return blocker


def within(time_limit_s: int | None, max_time_s: int | None) -> bool:
    return max_time_s is None or (time_limit_s is not None and time_limit_s <= max_time_s)


def plan(state: State, policy: Policy, now: float) -> Plan:
    """Starts jobs in priority order. No job takes a node that one ahead of it is waiting for."""
    current = _Pass(state)
    starts: list[Start] = []
    blockers: dict[str, Blocker] = {}
    faults: dict[int, Exception] = {}
    throttled: set[int] = set()
    started: Counter[int] = Counter()
    places: dict[str, Iterator[tuple[str, Placement]]] = {}

    ready = [(lane, ids) for lane, ids in state.lanes.items() if (lane.not_before or now) <= now]
    heads = [
        (lane.nice if policy.honours_nice else 0, ids[0], number, 0)
        for number, (lane, ids) in enumerate(ready)
    ]
    heapq.heapify(heads)
    while heads:
        nice, job_id, number, position = heapq.heappop(heads)
        lane, ids = ready[number]
        if throttle := lane.throttle:
            array_id = throttle.array_id
            if state.running_by_array[array_id] + started[array_id] >= throttle.limit:
                throttled.add(array_id)
                continue
        if lane.shape_key in blockers:
            continue
        shape = state.waiting[job_id].shape
        if lane.shape_key not in places:
            places[lane.shape_key] = current.places(shape)
        try:
            found = next(places[lane.shape_key], None)
            if found is None:
                blockers[lane.shape_key] = current.block(job_id, shape)
                continue
        except Exception as error:  # one job that makes no sense must not stop the pass
            faults[job_id] = error
            blockers[lane.shape_key] = Blocker("unavailable")
            continue
        starts.append(Start(job_id, shape, *found))
        if throttle:
            started[throttle.array_id] += 1
        if position + 1 < len(ids):
            heapq.heappush(heads, (nice, ids[position + 1], number, position + 1))

    later = [lane.not_before for lane in state.lanes if lane.not_before and lane.not_before > now]
    kept = (name for name in current.kept_for if current.unkept(name).millicpus > 0)
    outlook = Outlook(blockers, frozenset(throttled), frozenset(kept))
    return Plan(starts, outlook, min(later, default=None), faults)
