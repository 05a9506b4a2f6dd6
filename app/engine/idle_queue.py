"""Launchpad's idle queue: only a few slots' worth of each user's jobs can start or gain priority.

A user's jobs enter in the order of arrival. One that is wider than the queue enters alone.
"""

from collections.abc import Container, Iterator
from heapq import heapify, heappop, heappush
from math import inf

from app.engine.access import Access
from app.engine.blockers import Blocker
from app.engine.changes import JobWaiting
from app.engine.priority import Line, Rank, Ranking
from app.engine.state import State


class IdleQueue:
    def __init__(
        self, state: State, ranking: Ranking, access: Access, slots: int, now: float
    ) -> None:
        self._state, self._ranking, self._access = state, ranking, access
        self._slots, self._now = slots, now
        self.inside: dict[int, float] = {}
        """When each job entered, whether or not it has started since."""
        self.entries: dict[int, None] = {}
        """Those that enter in this pass and go on waiting."""
        self._taken: dict[str, int] = {}
        self._next: dict[str, int] = {}
        self._heap: list[Rank] = []
        for user, entries in state.entered.items():
            self._taken[user] = 0
            for _, job_id in entries:
                job = state.waiting[job_id]
                self.inside[job_id] = since = job.entered_at or 0
                self._taken[user] += self._width(job)
                self._heap.append(ranking.rank(job, since))
        heapify(self._heap)
        for user in state.by_user:
            self._fill(user)

    def line(self, closed: Container[str]) -> Line:
        while self._heap:
            rank = heappop(self._heap)
            if (job := self._state.waiting[rank[2]]).lane not in closed:
                yield rank, job

    def whole_line(self, closed: Container[str]) -> Line:
        """The jobs in the idle queue, and then the rest as they arrived."""
        waiting = self._state.waiting
        inside = sorted(self._ranking.rank(waiting[i], since) for i, since in self.inside.items())
        for rank in inside:
            if waiting[rank[2]].lane not in closed:
                yield rank, waiting[rank[2]]
        for since, job_id in self._state.arrivals:
            if job_id not in self.inside and waiting[job_id].lane not in closed:
                yield (inf, since, job_id), waiting[job_id]

    def started(self, job: JobWaiting) -> None:
        self.entries.pop(job.job_id, None)
        self._taken[job.owner.user] -= self._width(job)
        self._fill(job.owner.user)

    def since(self, job: JobWaiting) -> float | None:
        """When a job entered, or now if it is new and would enter. None if it stays outside."""
        if job.job_id in self.inside or job.job_id in self._state.waiting:
            return self.inside.get(job.job_id)
        user = job.owner.user
        nobody_outside = next(self._outside(user), None) is None
        return self._now if nobody_outside and self._has_room(user, self._width(job)) else None

    def _fill(self, user: str) -> None:
        for job, width in self._outside(user) if self._taken.get(user, 0) < self._slots else ():
            if not self._has_room(user, width):
                return
            self._taken[user] = self._taken.get(user, 0) + width
            self.inside[job.job_id], self.entries[job.job_id] = self._now, None
            heappush(self._heap, self._ranking.rank(job, self._now))

    def _has_room(self, user: str, width: int) -> bool:
        taken = self._taken.get(user, 0)
        return taken == 0 or taken + width <= self._slots

    def _outside(self, user: str) -> Iterator[tuple[JobWaiting, int]]:
        entries = self._state.by_user.get(user, [])
        for place in range(self._next.get(user, 0), len(entries)):
            self._next[user] = place
            job = self._state.waiting[entries[place][1]]
            if job.job_id not in self.inside and (width := self._width(job)):
                yield job, width

    def _width(self, job: JobWaiting) -> int:
        """0 for a job that cannot run at present, which must not shut out its owner's others."""
        venues = self._access.venues(job)
        if isinstance(venues, Blocker) or self._access.begin(job):
            return 0
        return -(-venues[0].size.millicpus // 1000)
