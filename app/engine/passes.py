"""One pass: goes down the line, and starts, reserves for, or passes over each job."""

from collections.abc import Container
from math import inf
from typing import NamedTuple

from app.engine import placement
from app.engine.access import Access
from app.engine.blockers import Blocker
from app.engine.calendar import OVERDUE_S, Calendar, end_of
from app.engine.changes import JobWaiting
from app.engine.grounds import Ground
from app.engine.idle_queue import IdleQueue
from app.engine.meters import Draws, Meters
from app.engine.model import Placement, Shape, total
from app.engine.preemption import Eviction
from app.engine.priority import Line, Rank, Ranking
from app.engine.rules import Policy
from app.engine.search import Slot
from app.engine.state import State
from app.engine.venues import Venue

QUEUED = Blocker("queue")
_MAX_PREEMPTORS = 200  # in one pass; those behind them get their turn in a later one


class Start(NamedTuple):
    job_id: int
    shape: Shape
    partition: str
    allocations: Placement
    time_limit_s: int | None
    """The shape's, or what is left of the job's reservation."""


class Booking(NamedTuple):
    """A start that no job behind this one may delay."""

    start: float
    end: float
    partition: str
    allocations: Placement
    victims: tuple[int, ...] = ()


class Preemption(NamedTuple):
    job_id: int
    for_job_id: int


class Refusal(NamedTuple):
    """By a limit, a licence or a throttle."""

    draws: Draws
    end: float


class Verdict(NamedTuple):
    slot: Slot | None = None
    """If it can start now."""
    venues: list[Venue] | None = None
    """Or else, where it lacks nothing but room."""
    stop: Blocker | Refusal | None = None
    """Or else, why there is no such place."""


class Pass:
    def __init__(self, state: State, policy: Policy, now: float) -> None:
        self.state, self.policy, self.now = state, policy, now
        self.ranking = Ranking(state, policy, now)
        self.access = Access(state, policy, now)
        self.meters = Meters(state, policy, now)
        self.idle_queue = None
        if policy.idle_slots:
            self.idle_queue = IdleQueue(state, self.ranking, self.access, policy.idle_slots, now)
        self.starts: list[Start] = []
        self.bookings: dict[int, Booking] = {}
        self.preemptions: list[Preemption] = []
        self.stops: dict[str, Blocker | Refusal] = {}
        """By lane: why the pass went no further down it."""
        self.faults: dict[int, Exception] = {}
        self._grounds: dict[str | None, Ground] = {}
        self._unbooked: list[tuple[JobWaiting, list[Venue]]] = []
        self._reserved = self._preemptors = 0
        self._all_held_up = False

    def run(self, *, until: Rank | None = None, skip: int = 0, in_full: bool = True) -> None:
        """Unless `in_full`, it leaves out whatever could not change which jobs start."""
        line = self.idle_queue or self.ranking
        for rank, job in line.line(self.stops):
            if until and rank >= until:
                break
            try:
                if job.job_id != skip:
                    self._consider(job)
            except Exception as error:  # one job that makes no sense must not stop the pass
                self._set_aside(job, error)
            if self._all_held_up and not in_full:
                break
        if in_full:
            self._book_the_unbooked()

    def whole_line(self, closed: Container[str]) -> Line:
        return self.idle_queue.whole_line(closed) if self.idle_queue else self.ranking.line(closed)

    def ground(self, reservation: str | None) -> Ground:
        ground = self._grounds.get(reservation)
        if ground is None:
            inside = self.state.reservations[reservation] if reservation else None
            calendar = Calendar(self.state, self.policy, self.now, inside)
            ground = self._grounds[reservation] = Ground(calendar)
        return ground

    def judge(self, job: JobWaiting) -> Verdict:
        """What would become of a job at this point of the pass. Takes nothing."""
        venues = self.access.venues(job)
        if isinstance(venues, Blocker):
            return Verdict(stop=venues)
        shape = job.shape
        if (job.not_before or shape.reservation) and (begin := self.access.begin(job)):
            return Verdict(stop=begin)
        openings, meters = self.ground(shape.reservation).openings, self.meters
        lacking_room, refusal = [], None
        for venue in venues:
            draws = meters.draws(job, venue.partition, venue.size)
            if draws or openings.has_room(venue):
                self._book_the_unbooked()
                end = end_of(self.now, shape.duration_s)
                if not meters.allow(draws, end):
                    refusal = refusal or Refusal(draws, end)
                    continue
                found = openings.find(venue, shape.duration_s)
                if found and draws:
                    found, draws = self._within_limits(job, venue, found, end)
                    if not found:
                        refusal = refusal or Refusal(draws, end)
                        continue
                if found:
                    return Verdict(Slot(self.now, venue, found))
                if not meters.allow(draws, inf):  # a job that waits may overlap any promise
                    refusal = refusal or Refusal(draws, inf)
                    continue
            lacking_room.append(venue)
        return Verdict(None, lacking_room) if lacking_room else Verdict(stop=refusal)

    def eviction(self, job: JobWaiting, venues: list[Venue]) -> Eviction | None:
        """How a job that lacks room could have it after the grace time. Takes nothing."""
        ground = self.ground(job.shape.reservation)
        venues = [venue for venue in venues if ground.preemptor.has_victims(job, venue)]
        if not venues or self._preemptors >= _MAX_PREEMPTORS:
            return None
        self._preemptors += 1
        self._book_the_unbooked()
        slot = ground.earliest([(venue, self.now) for venue in venues], job.shape.duration_s)
        if slot and slot.start <= self.now + max(self.policy.grace_s, OVERDUE_S):
            return Eviction(0, ground.preemptor.stopping_on(slot), slot)
        choices = filter(None, (ground.preemptor.choose(job, venue) for venue in venues))
        return min(choices, key=lambda each: each.loss, default=None)

    def would_reserve(self, venues: list[Venue]) -> bool:
        """BOINC's scan passes over jobs under any policy, so there the first is protected."""
        return self._reserved < (self.policy.backfill_depth or venues[0].overcommit)

    def _consider(self, job: JobWaiting) -> None:
        slot, venues, stop = self.judge(job)
        if slot:
            return self._start(job, slot)
        if not venues:
            self.stops[job.lane] = stop or QUEUED
            if isinstance(stop, Refusal):
                self.meters.wait_for(stop.draws)
        elif self.policy.preempts and (eviction := self.eviction(job, venues)):
            told = self.ground(job.shape.reservation).preemptor.evict(eviction)
            self.preemptions += [Preemption(victim, job.job_id) for victim in told]
            self._book(job, eviction.slot, tuple(each.job_id for each in eviction.victims))
        elif self.would_reserve(venues):
            # A reservation matters only to a job behind it for which there is room now.
            self._reserved += 1
            self._unbooked.append((job, venues))
        else:
            self.stops[job.lane] = QUEUED
            if not (self.policy.backfill_depth or venues[0].overcommit):
                self._hold_up(job, venues)
        return None

    def _within_limits(
        self, job: JobWaiting, venue: Venue, found: Placement, end: float
    ) -> tuple[Placement, Draws]:
        """What a job holds may depend on its nodes. The placement is empty if that is too much."""
        shape = job.shape
        found = tuple(sorted(found, key=lambda each: each.node not in shape.node_list))
        fewest = shape.min_nodes if placement.takes_all_it_can(shape) else len(found)
        for count in range(len(found), fewest - 1, -1):
            draws = self.meters.draws(job, venue.partition, total(found[:count]))
            if self.meters.allow(draws, end):
                return found[:count], draws
        return (), draws

    def _start(self, job: JobWaiting, slot: Slot) -> None:
        shape, partition = job.shape, slot.venue.partition
        calendar, limit_s = self.ground(shape.reservation).calendar, shape.time_limit_s
        if calendar.inside:
            limit_s = max(int(min(shape.duration_s, calendar.inside.ends_at - self.now)), 1)
        end = end_of(self.now, limit_s or shape.duration_s)
        calendar.start(job.job_id, slot.placement, end)
        if self.meters.counts(job):
            self.meters.take(self.meters.draws(job, partition, total(slot.placement)), end)
        self.starts.append(Start(job.job_id, shape, partition, slot.placement, limit_s))
        if self.idle_queue:
            self.idle_queue.started(job)

    def _book_the_unbooked(self) -> None:
        for job, venues in self._unbooked:
            try:
                floors = [(venue, self.now) for venue in venues]
                if slot := self.ground(job.shape.reservation).earliest(
                    floors, job.shape.duration_s
                ):
                    self._book(job, slot)
                else:
                    self.stops.setdefault(job.lane, QUEUED)
            except Exception as error:
                self._set_aside(job, error)
        self._unbooked.clear()

    def _book(self, job: JobWaiting, slot: Slot, victims: tuple[int, ...] = ()) -> None:
        start, venue, held = slot
        end = end_of(start, job.shape.duration_s)
        firm = self.now - job.since >= self.policy.patience_s
        self.ground(job.shape.reservation).calendar.book(job.job_id, venue, held, start, end, firm)
        if self.meters.counts(job):
            draws = self.meters.draws(job, venue.partition, total(held))
            self.meters.promise(draws, start)
            self.meters.foresee(draws, end)
        self.bookings[job.job_id] = Booking(start, end, venue.partition, held, victims)

    def _hold_up(self, job: JobWaiting, venues: list[Venue]) -> None:
        ground, partitions = self.ground(job.shape.reservation), self.state.partitions
        own = [venue.partition for venue in venues]
        ground.hold_up(job.job_id, partitions if self.policy.blocks_site else own)
        self._all_held_up = len(ground.heads) == len(partitions) and not self.state.reservations

    def _set_aside(self, job: JobWaiting, error: Exception) -> None:
        self.faults[job.job_id] = error
        self.stops[job.lane] = Blocker("unavailable")
