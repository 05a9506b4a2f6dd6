"""What the engine knows. It changes only through `apply`."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from app.engine.blockers import Blocker
from app.engine.changes import (
    AccountSet,
    Change,
    GrantsSet,
    JobRemoved,
    JobRunning,
    JobWaiting,
    NodeRemoved,
    NodeSet,
    PartitionSet,
    ReservationsSet,
    ScoresSet,
)
from app.engine.model import (
    Account,
    Allocation,
    Free,
    Grant,
    Owner,
    Partition,
    Reservation,
    Shape,
    total,
)
from app.engine.pools import Pool, narrowed, pool_key, pools_for
from app.engine.rules import GpuReserve
from app.engine.venues import Venue, frugal, venue_in

Key = TypeVar("Key")
Entry = tuple[float, int]
"""A waiting job's `since` and id: the order of arrival."""
Step = tuple[float, str, int, int, int]
"""A moment, a node, and the CPUs, memory and GPUs that its running jobs leave free from then."""
Tag = tuple[Owner, str] | tuple[str, str | int]
"""What running jobs are counted by: (owner, partition), or a license, array or emergency."""
LimitKey = tuple[int, str]
"""A limit's place in the policy, and whom it counts apart."""
Amounts = tuple[int, int, int, int]
"""A count, then CPUs, memory and GPUs."""

LARGE_STATE = 10_000
"""Past this `size`, a pass with its forecast takes too long to run for each page that is shown."""
_MAX_MEMO = 100_000


@dataclass(slots=True)
class Notes:
    """What passes under one policy have worked out, for as long as it holds."""

    policy: object = None
    settled: dict[str, int] = field(default_factory=dict)
    """The idle queue's, on users. One is dropped when the user's waiting jobs change."""
    widths: dict[str, int] = field(default_factory=dict)
    """By lane: the slots that a job takes in the idle queue, where time cannot change that."""
    needs: dict[str, list[tuple[Pool, int | None, int]]] = field(default_factory=dict)
    """By lane: its pools, with the CPUs that a node must have free, unless it may overcommit, and
    the GPUs."""
    limits: dict[Tag, list[LimitKey]] = field(default_factory=dict)
    limited: dict[tuple[Owner, tuple[str, ...]], bool] = field(default_factory=dict)
    """Whether any limit covers an owner in one of these partitions."""
    safe: set[Tag] = field(default_factory=set)
    """Of running jobs that no QOS may preempt."""
    classes: dict[tuple[str, tuple[str, ...]], tuple[float, float]] = field(default_factory=dict)
    """By QOS and partitions: the weight of a fairshare score, and the points that they give."""
    bases: dict[str, float] = field(default_factory=dict)
    """By standing: priority but for age and deadline."""
    islands: dict[str, str] = field(default_factory=dict)
    """By partition: one that stands for all those that shared nodes join it to."""
    ties: dict[str, tuple[Hashable, ...]] = field(default_factory=dict)
    """By lane: its islands, and all that it could draw on."""
    movable: set[str] | None = None
    """The systems that a plan could take a node from."""
    unsettled: bool = False
    """A node is bound for another OS, or a floor is broken. It is known along with `movable`."""
    floored: dict[Venue, Blocker | None] = field(default_factory=dict)
    unpinned: "State | None" = None
    """The same site, idle and without pins."""


@dataclass
class State:
    partitions: dict[str, Partition] = field(default_factory=dict)
    overcommitted: frozenset[str] = frozenset()
    accounts: dict[str, Account] = field(default_factory=dict)
    scores: Mapping[tuple[str, str], float] = field(default_factory=dict)
    reservations: dict[str, Reservation] = field(default_factory=dict)
    grants: dict[int, Grant] = field(default_factory=dict)
    nodes: dict[str, NodeSet] = field(default_factory=dict)
    dual: dict[str, NodeSet] = field(default_factory=dict)
    """Those that can change their OS."""
    free: dict[str, Free] = field(default_factory=dict)

    waiting: dict[int, JobWaiting] = field(default_factory=dict)
    demand: dict[str, int] = field(default_factory=dict)
    """How many wait for each OS."""
    arrivals: list[Entry] = field(default_factory=list)
    lanes: dict[str, list[Entry]] = field(default_factory=dict)
    standings: dict[str, list[tuple[float, int, str]]] = field(default_factory=dict)
    """With each job's kind."""
    by_user: dict[str, list[Entry]] = field(default_factory=dict)
    entered: dict[str, list[Entry]] = field(default_factory=dict)
    """Each user's jobs in the idle queue."""
    idle: dict[str, list[Entry]] = field(default_factory=dict)
    """The same jobs by their `grade`, in the order in which they entered."""
    begins: dict[str, float] = field(default_factory=dict)
    """The lanes that have a `not_before`."""

    running: dict[int, JobRunning] = field(default_factory=dict)
    held: dict[str, dict[int, Allocation]] = field(default_factory=dict)
    """By node and job."""
    counted: dict[Tag, dict[int, Amounts]] = field(default_factory=dict)

    _sums: dict[Tag, Amounts] = field(default_factory=dict, compare=False)
    _steps: dict[str, list[Step]] = field(default_factory=dict, compare=False)
    _memo: dict[Hashable, Any] = field(default_factory=dict, compare=False)
    """What follows from the nodes, partitions and reservations alone."""
    _venues: dict[GpuReserve, dict[str, list[Venue]]] = field(default_factory=dict, compare=False)
    """Likewise, by shape."""
    _notes: Notes = field(default_factory=Notes, compare=False)

    def apply(self, change: Change) -> None:
        match change:
            case JobWaiting() if self._enters(change):
                self.waiting[change.job_id] = change
                self._enter(change)
            case JobWaiting():
                self._forget(change.job_id)
                self._queue(change)
            case JobRunning():
                self._forget(change.job_id)
                self._run(change)
            case JobRemoved():
                self._forget(change.job_id)
            case ScoresSet():
                self.scores = change.scores
                self._notes.bases.clear()
            case AccountSet():
                self.accounts[change.account.name] = change.account
                self._notes = Notes()
            case NodeSet() if change == self.nodes.get(change.node.name):
                pass  # or all that follows from the nodes would be worked out again
            case NodeSet() if self._only_reboots(change):
                self.nodes[change.node.name] = self.dual[change.node.name] = change
                self._notes = Notes()
            case GrantsSet():
                self.grants = {each.id: each for each in change.grants}
            case _:
                self._change_site(change)

    @property
    def size(self) -> int:
        return len(self.waiting) + len(self.running) + len(self.nodes)

    def account(self, name: str) -> Account:
        return self.accounts.get(name) or Account(name)

    def score(self, owner: Owner) -> float:
        """An account that has none has used nothing."""
        own = self.scores.get((owner.account, owner.user))
        return self.scores.get((owner.account, ""), 1.0) if own is None else own

    def venues(self, shape: Shape, reserve: GpuReserve) -> list[Venue]:
        """Where the job would fit, were the usable nodes idle, in its own order of partitions."""
        known = self._venues.get(reserve) or self._venues.setdefault(reserve, {})
        found = known.get(shape.key)
        if found is None:
            if len(known) + len(self._memo) > _MAX_MEMO:
                known.clear()
                self._memo.clear()
            found = []
            for name in shape.partitions:
                partition = self.partitions.get(name)
                if partition and partition.allows(shape.time_limit_s):
                    found += self._venues_in(shape, partition, reserve)
            known[shape.key] = found
        return found

    def frugal(self, venue: Venue, reserve: GpuReserve) -> list[Venue]:
        if venue not in self._memo:
            self._memo[venue] = frugal(venue, self.partitions[venue.partition], reserve)
        found: list[Venue] = self._memo[venue]
        return found

    def notes(self, policy: object) -> Notes:
        notes = self._notes
        size = len(notes.bases) + len(notes.widths) + len(notes.needs) + len(notes.limits)
        size += len(notes.safe) + len(notes.ties)
        if notes.policy is not policy or size > _MAX_MEMO:
            self._notes = Notes(policy)
        return self._notes

    def members(self, partition: str) -> frozenset[str]:
        key = ("members", partition)
        if key not in self._memo:
            names = (name for name, each in self.nodes.items() if each.node.serves(partition))
            self._memo[key] = frozenset(names)
        found: frozenset[str] = self._memo[key]
        return found

    def roll(self, partition: str) -> list[str]:
        """Its members by name."""
        key = ("roll", partition)
        if key not in self._memo:
            self._memo[key] = sorted(self.members(partition))
        found: list[str] = self._memo[key]
        return found

    def steps(self, name: str) -> list[Step]:
        """How a node empties, if each job runs to its limit."""
        steps = self._steps.get(name)
        if steps is None:
            steps = []
            millicpus, memory_mb, indexes = self.free[name]
            gpus, running = len(indexes), self.running
            held = self.held.get(name, {})
            for ends_at, each in sorted([(running[i].ends_at, a) for i, a in held.items()]):
                millicpus += each.millicpus
                memory_mb += each.memory_mb
                gpus += len(each.gpu_indexes)
                steps.append((ends_at, name, millicpus, memory_mb, gpus))
            self._steps[name] = steps
        return steps

    def amounts(self, tag: Tag) -> Amounts:
        if tag not in self.counted:
            return (0, 0, 0, 0)
        if tag not in self._sums:
            count, millicpus, memory_mb, gpus = zip(*self.counted[tag].values(), strict=True)
            self._sums[tag] = (sum(count), sum(millicpus), sum(memory_mb), sum(gpus))
        return self._sums[tag]

    def _venues_in(self, shape: Shape, partition: Partition, reserve: GpuReserve) -> list[Venue]:
        key = (shape.geometry, partition.name, reserve)
        found: list[Venue] | None = self._memo.get(key)
        if found is None:
            reserved = None
            if shape.reservation is not None:
                reservation = self.reservations.get(shape.reservation)
                reserved = reservation.nodes if reservation else frozenset()
            pools = narrowed(shape, self._pools(shape, partition.name), reserved)
            venues = (venue_in(shape, partition, pool, reserve) for pool in pools)
            found = self._memo[key] = list(filter(None, venues))
        return found

    def _pools(self, shape: Shape, partition: str) -> list[Pool]:
        key = pool_key(shape, partition)
        if key not in self._memo:
            present = (self.nodes[name] for name in self.roll(partition))
            usable = (each.node for each in present if each.usable and each.may_run(shape.os))
            self._memo[key] = pools_for(shape, partition, usable)
        found: list[Pool] = self._memo[key]
        return found

    def _only_reboots(self, new: NodeSet) -> bool:
        """A node that a plan may switch is in the pools of every OS, whichever it is in."""
        old = self.dual.get(new.node.name)
        if old is None or not (old.movable and new.movable and old.usable == new.usable):
            return False
        return replace(old.node, os=new.node.os) == new.node

    def _change_site(self, change: NodeSet | NodeRemoved | PartitionSet | ReservationsSet) -> None:
        self._memo.clear()
        self._venues.clear()
        self._notes = Notes()
        match change:
            case NodeSet():
                self.nodes[change.node.name] = change
                self.dual.pop(change.node.name, None)
                if change.boot:
                    self.dual[change.node.name] = change
                self._recount(change.node.name)
            case NodeRemoved():
                self.nodes.pop(change.name, None)
                self.dual.pop(change.name, None)
                self.free.pop(change.name, None)
            case PartitionSet():
                self.partitions[change.partition.name] = change.partition
                self.overcommitted = frozenset(
                    n for n, p in self.partitions.items() if p.overcommit
                )
            case ReservationsSet():
                self.reservations = {each.name: each for each in change.reservations}

    def _queue(self, job: JobWaiting) -> None:
        self.waiting[job.job_id] = job
        self.demand[job.shape.os] = self.demand.get(job.shape.os, 0) + 1
        entry = (job.since, job.job_id)
        insort(self.arrivals, entry)
        insort(self.lanes.setdefault(job.lane, []), entry)
        insort(self.standings.setdefault(job.standing, []), (*entry, job.kind))
        insort(self.by_user.setdefault(job.owner.user, []), entry)
        self._enter(job)
        if job.not_before:
            self.begins[job.lane] = job.not_before

    def _enters(self, job: JobWaiting) -> bool:
        """Whether all that is new of it may be its place in the idle queue."""
        old = self.waiting.get(job.job_id)
        return bool(old and (old.lane, old.since, old.entered_at) == (job.lane, job.since, None))

    def _enter(self, job: JobWaiting) -> None:
        user = job.owner.user
        if job.entered_at is not None:
            insort(self.entered.setdefault(user, []), (job.since, job.job_id))
            insort(self.idle.setdefault(job.grade, []), (job.entered_at, job.job_id))
        self._notes.settled.pop(user, None)

    def _run(self, job: JobRunning) -> None:
        self.running[job.job_id] = job
        size = total(job.allocations)
        for tag, count in _tags(job):
            self.counted.setdefault(tag, {})[job.job_id] = (count, *size)
            self._sums.pop(tag, None)
        for each in job.allocations:
            self.held.setdefault(each.node, {})[job.job_id] = each
            self._steps.pop(each.node, None)
            if free := self.free.get(each.node):
                self.free[each.node] = free.less(each)

    def _forget(self, job_id: int) -> None:
        if waiting := self.waiting.pop(job_id, None):
            if left := self.demand.pop(waiting.shape.os) - 1:
                self.demand[waiting.shape.os] = left
            entry = (waiting.since, job_id)
            del self.arrivals[bisect_left(self.arrivals, entry)]
            _remove(self.by_user, waiting.owner.user, entry)
            _remove(self.standings, waiting.standing, entry)
            _remove(self.lanes, waiting.lane, entry)
            if waiting.entered_at is not None:
                _remove(self.entered, waiting.owner.user, entry)
                _remove(self.idle, waiting.grade, (waiting.entered_at, job_id))
            self._notes.settled.pop(waiting.owner.user, None)
            if waiting.not_before and waiting.lane not in self.lanes:
                del self.begins[waiting.lane]
        elif running := self.running.pop(job_id, None):
            for tag, _ in _tags(running):
                _drop(self.counted, tag, job_id)
                self._sums.pop(tag, None)
            for each in running.allocations:
                _drop(self.held, each.node, job_id)
                self._give_back(each)

    def _give_back(self, each: Allocation) -> None:
        free = self.free.get(each.node)
        if free is None or each.gpu_indexes:
            return self._recount(each.node)
        self._steps.pop(each.node, None)
        self.free[each.node] = Free(free[0] + each.millicpus, free[1] + each.memory_mb, free[2])
        return None

    def _recount(self, name: str) -> None:
        self._steps.pop(name, None)
        if known := self.nodes.get(name):
            free = Free.all_of(known.node)
            for allocation in self.held.get(name, {}).values():
                free = free.less(allocation)
            self.free[name] = free


def _tags(job: JobRunning) -> Iterator[tuple[Tag, int]]:
    yield (job.owner, job.partition), 1
    if job.array_id is not None:
        yield ("array", job.array_id), 1
    if job.emergency_id:
        yield ("emergency", job.emergency_id), 1
    for name, count in job.licenses:
        yield ("license", name), count


def _remove(lists: dict[str, list[Any]], key: str, entry: Entry) -> None:
    entries = lists[key]
    del entries[bisect_left(entries, entry)]
    if not entries:
        del lists[key]


def _drop(tables: dict[Key, dict[int, Any]], key: Key, job_id: int) -> None:
    table = tables[key]
    del table[job_id]
    if not table:
        del tables[key]
