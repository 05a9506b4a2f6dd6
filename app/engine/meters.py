"""What is counted across nodes: limits, licences and the throttles of arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush, nsmallest
from math import inf

from app.engine.blockers import Blocker
from app.engine.changes import JobWaiting
from app.engine.model import Demand, Owner
from app.engine.rules import Limit, Policy
from app.engine.state import State, Tag

_NAMED_JOBS = 3


@dataclass(slots=True, eq=False)
class Gauge:
    """One measure, such as GPUs, under one cap."""

    cap: int
    measure: int
    """A place in `Amounts`."""
    what: Limit | Blocker
    tags: list[Tag] = field(default_factory=list)
    used: int = 0
    """By running jobs, and by those that this pass starts."""
    promised: list[tuple[float, int]] = field(default_factory=list)
    """From when, and how much, for waiting jobs that no later one may delay."""
    promised_sum: int = 0
    closed: bool = False
    """A job waits for it, so no later job may have any."""

    ends: list[tuple[float, int]] = field(default_factory=list)
    """For estimates: when the jobs that this pass has placed, or foreseen, give it back."""
    foreseen: int = 0
    knows_running: bool = False
    free_at: float = 0

    def allows(self, amount: int, end: float) -> bool:
        left = self.cap - self.used - amount
        if left >= self.promised_sum or left < 0 or self.closed:
            return left >= 0 and not self.closed
        return left >= sum(each for start, each in self.promised if start < end)


Draws = Sequence[tuple[Gauge, int]]
"""The gauges that a job draws on, and how much."""


class Meters:
    def __init__(self, state: State, policy: Policy, now: float) -> None:
        self._state, self._policy, self._now = state, policy, now
        self._gauges: dict[object, list[Gauge]] = {}
        self._covering: dict[tuple[Owner, str], list[Gauge]] = {}
        self._blockers: dict[Gauge, Blocker] = {}
        for tag in state.counted if policy.limits else ():
            if isinstance(tag[0], Owner):
                amounts = state.amounts(tag)
                for gauge in self._limits_on(tag[0], str(tag[1])):
                    gauge.tags.append(tag)
                    gauge.used += amounts[gauge.measure]

    def counts(self, job: JobWaiting) -> bool:
        return bool(self._policy.limits or job.throttle or job.shape.licenses)

    def draws(self, job: JobWaiting, partition: str, size: Demand) -> Draws:
        if not self.counts(job):
            return ()
        amounts = (1, *size)
        limits = self._limits_on(job.owner, partition)
        draws = [(gauge, amounts[gauge.measure]) for gauge in limits if amounts[gauge.measure]]
        if throttle := job.throttle:
            blocker = Blocker("throttle", str(throttle.limit))
            draws.append((self._tagged(("array", throttle.array_id), throttle.limit, blocker), 1))
        for name, count in job.shape.licenses:
            cap = self._policy.licenses.get(name, 0)
            draws.append((self._tagged(("license", name), cap, Blocker("license", name)), count))
        return draws

    def allow(self, draws: Draws, end: float) -> bool:
        """Whether a job that would end at `end` can have what it draws."""
        return not draws or all(gauge.allows(amount, end) for gauge, amount in draws)

    def blocker(self, draws: Draws, end: float) -> Blocker:
        """For draws that were refused."""
        gauge, amount = min(draws, key=lambda d: (d[1] <= d[0].cap, d[0].allows(d[1], end)))
        if gauge not in self._blockers:
            what = gauge.what
            if isinstance(what, Limit):
                what = Blocker("limit", what.describe(gauge.measure))
            first = nsmallest(_NAMED_JOBS, self._running_on(gauge))
            self._blockers[gauge] = what._replace(jobs=tuple(sorted(each[2] for each in first)))
        found = self._blockers[gauge]
        return Blocker(f"over_{found.kind}", found.subject) if amount > gauge.cap else found

    def take(self, draws: Draws, end: float) -> None:
        for gauge, amount in draws:
            gauge.used += amount
            heappush(gauge.ends, (end, amount))

    def promise(self, draws: Draws, start: float) -> None:
        for gauge, amount in draws:
            gauge.promised.append((start, amount))
            gauge.promised_sum += amount

    def wait_for(self, draws: Draws) -> None:
        """Keeps smaller jobs from taking, bit by bit, what this one is waiting to have at once."""
        if any(gauge.closed or amount > gauge.cap for gauge, amount in draws):
            return
        full = [(gauge, amount) for gauge, amount in draws if gauge.used + amount > gauge.cap]
        for gauge, _ in full:
            gauge.closed = True
        if full and len(full) < len(draws):
            self.promise([each for each in draws if not each[0].closed], self.free_at(full))

    def free_at(self, draws: Draws) -> float:
        """When the job could have all that it draws, after those that were foreseen before it."""
        moment = self._now
        for gauge, amount in draws:
            if amount > gauge.cap:
                return inf
            if gauge.used + gauge.foreseen + amount > gauge.cap:
                self._learn_ends(gauge)
            while gauge.used + gauge.foreseen + amount > gauge.cap:
                end, freed = heappop(gauge.ends)
                gauge.free_at = max(gauge.free_at, end)
                gauge.foreseen -= freed
            moment = max(moment, gauge.free_at)
        return moment

    def foresee(self, draws: Draws, end: float) -> None:
        for gauge, amount in draws:
            gauge.foreseen += amount
            heappush(gauge.ends, (end, amount))

    def _learn_ends(self, gauge: Gauge) -> None:
        if not gauge.knows_running:
            gauge.knows_running = True
            gauge.ends += [(end, amount) for end, amount, _ in self._running_on(gauge)]
            heapify(gauge.ends)

    def _running_on(self, gauge: Gauge) -> list[tuple[float, int, int]]:
        state = self._state
        return [
            (state.running[job_id].ends_at, amounts[gauge.measure], job_id)
            for tag in gauge.tags
            for job_id, amounts in state.counted.get(tag, {}).items()
            if amounts[gauge.measure]
        ]

    def _tagged(self, tag: Tag, cap: int, blocker: Blocker) -> Gauge:
        if tag not in self._gauges:
            self._gauges[tag] = [Gauge(cap, 0, blocker, [tag], self._state.amounts(tag)[0])]
        return self._gauges[tag][0]

    def _limits_on(self, owner: Owner, partition: str) -> list[Gauge]:
        found = self._covering.get((owner, partition))
        if found is None:
            found = self._covering[owner, partition] = []
            account = self._state.account(owner.account)
            for number, limit in enumerate(self._policy.limits):
                if limit.covers(owner, account, partition):
                    key = (number, limit.subject(owner))
                    if key not in self._gauges:
                        self._gauges[key] = [
                            Gauge(cap, measure, limit)
                            for measure, cap in enumerate(limit.caps)
                            if cap is not None
                        ]
                    found += self._gauges[key]
        return found
