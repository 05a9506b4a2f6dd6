"""What a pass knows of the nodes over time: running jobs, reservations, and its own decisions.

It lies over the state, which it never changes. Until the pass ends, what is free only shrinks,
and every search relies on that.
"""

from collections import defaultdict
from copy import copy
from itertools import chain
from typing import NamedTuple

from app.engine.model import NO_END, Free, Node, Placement, Reservation
from app.engine.pools import Pool
from app.engine.rules import Policy
from app.engine.state import State, Step
from app.engine.timeline import EVERYTHING, Level, Timeline
from app.engine.venues import Venue

NOTHING = Free(0, 0, ())
OVERDUE_S = 1.0
"""A job that is past its limit is taken to end this soon."""


class Claim(NamedTuple):
    start: float
    end: float
    holder: int | Reservation
    """A waiting job's id, or a reservation."""


def end_of(start: float, duration_s: float) -> float:
    """Jobs without a limit that run together end together, so that none seems to fit before."""
    return start + duration_s if duration_s < NO_END else (start // NO_END + 1) * NO_END


class Calendar:
    """For the jobs that name one reservation, or for those that name none."""

    def __init__(
        self, state: State, policy: Policy, now: float, inside: Reservation | None = None
    ) -> None:
        self.state, self.policy, self.now, self.inside = state, policy, now, inside
        self.free = dict(state.free)
        self.kept: set[str] = set()
        """Without backfill: the nodes that a blocked job keeps from all behind it."""
        self.claims: dict[str, list[Claim]] = {}
        self.started: dict[str, list[tuple[float, Level, int]]] = defaultdict(list)
        """The end, size and id of this pass's starts on each node."""
        self._timelines: dict[str, Timeline] = {}
        self._steps: dict[str, list[Step]] = {}
        self._not_full: dict[Pool, list[tuple[str, int, int, int]]] = {}
        for each in state.reservations.values():
            if each.ends_at > now and each is not inside:
                for name in each.nodes:
                    claim = Claim(max(each.starts_at, now), each.ends_at, each)
                    self.claims.setdefault(name, []).append(claim)

    def fork(self) -> "Calendar":
        """A copy in which bookings bind nobody, and no node is kept."""
        other = copy(self)
        other.kept = set()
        other.claims = {name: claims.copy() for name, claims in self.claims.items()}
        other._timelines = {name: each.copy() for name, each in self._timelines.items()}
        return other

    def room(
        self, venue: Venue, node: Node, start: float, end: float, over: Timeline | None = None
    ) -> Free:
        """What a job may count on throughout. The numbers of GPUs hold only for a start now."""
        name = node.name
        if name in self.kept:
            return NOTHING
        free = self.free[name]
        at_first = free.millicpus
        if start > self.now or name in self.claims or over:
            timeline = over or self.timeline(name)
            millicpus, memory_mb, gpus = timeline.least(start, end)
            indexes = free.gpu_indexes if start <= self.now and not over else range(node.gpus)
            free = Free(millicpus, memory_mb, tuple(indexes[:gpus]) if gpus > 0 else ())
            at_first = timeline.at(start)[0] if venue.overcommit else 0
        # BOINC's rule: a job starts if it uses something that is not yet fully used. One without
        # GPUs must fit outright where a waiting job has a claim.
        if venue.overcommit and (venue.shape.wants_gpus or 0 < free.millicpus == at_first):
            most = min(free.millicpus + self.policy.slack_millicpus(node), node.millicpus)
            free = Free(most, free.memory_mb, free.gpu_indexes)
        return venue.reserve.left_of(free) if venue.reserve else free

    def timeline(self, name: str) -> Timeline:
        timeline = self._timelines.get(name)
        if timeline is None:
            timeline = self._timelines[name] = self._draw(name)
        return timeline

    def not_full(self, pool: Pool) -> list[tuple[str, int, int, int]]:
        """The nodes that had CPUs free when the pass began, and what they had."""
        if pool not in self._not_full:
            self._not_full[pool] = [
                (name, free[0], free[1], len(free[2]))
                for name in pool.by_name
                if (free := self.state.free[name])[0] > 0
            ]
        return self._not_full[pool]

    def steps(self, partition: str) -> list[Step]:
        """How a partition empties, in order. No node has more than this says, or sooner."""
        if partition not in self._steps:
            every = map(self.state.steps, self.state.members(partition))
            self._steps[partition] = sorted(chain.from_iterable(every))
        return self._steps[partition]

    def start(self, job_id: int, placement: Placement, end: float) -> None:
        for each in placement:
            name, size = each.node, (each.millicpus, each.memory_mb, len(each.gpu_indexes))
            self.free[name] = self.free[name].less(each)
            self.started[name].append((end, size, job_id))
            if timeline := self._timelines.get(name):
                timeline.take(self.now, end, size)

    def book(
        self, job_id: int, venue: Venue, placement: Placement, start: float, end: float, firm: bool
    ) -> None:
        """Keeps room for a waiting job. Unless it is `firm`, GPU jobs may overcommit its CPUs."""
        claim = Claim(start, end, job_id)
        overcommitted = [name for name, each in self.state.partitions.items() if each.overcommit]
        for each in placement:
            timeline = self.timeline(each.node)
            millicpus, memory_mb = each.millicpus, each.memory_mb
            if venue.reserve:  # or a GPU job could take the CPUs that make up the reserve
                idle = max(timeline.least(start, end)[2], 0)
                millicpus += idle * venue.reserve.millicpus
                memory_mb += idle * venue.reserve.memory_mb
            node = venue.pool.by_name[each.node]
            if overcommitted and any(map(node.serves, overcommitted)):
                slack = self.policy.slack_millicpus(node)
                if not venue.overcommit:
                    millicpus += slack
                elif firm and not venue.shape.wants_gpus:
                    millicpus = max(millicpus, slack + 1)
            timeline.take(start, end, (millicpus, memory_mb, len(each.gpu_indexes)))
            self.claims.setdefault(each.node, []).append(claim)

    def _draw(self, name: str) -> Timeline:
        now = self.now
        millicpus, memory_mb, indexes = self.state.free[name]
        times, levels = [now], [(millicpus, memory_mb, len(indexes))]
        soon = now + OVERDUE_S
        for step in self.state.steps(name):
            moment = step[0] if step[0] > now else soon
            if moment <= times[-1]:
                levels[-1] = step[2:]
            else:
                times.append(moment)
                levels.append(step[2:])
        timeline = Timeline(times, levels)
        for end, size, _ in self.started.get(name, ()):
            timeline.take(now, end, size)
        for claim in self.claims.get(name, ()):  # only reservations, so far
            timeline.take(claim.start, claim.end, EVERYTHING)
        if self.inside:
            timeline.lift_after(self.inside.ends_at)
        return timeline
