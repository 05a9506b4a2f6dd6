"""A calendar with the searches over it, which remember what they have already ruled out."""

from collections.abc import Iterable
from functools import cached_property

from app.engine.calendar import Calendar
from app.engine.openings import Openings
from app.engine.preemption import Eviction, Preemptor
from app.engine.search import Search, Slot
from app.engine.venues import Venue


class Ground:
    def __init__(self, calendar: Calendar) -> None:
        self.calendar = calendar
        self.openings = Openings(calendar)
        self.search = Search(calendar)
        self.heads: dict[str, int] = {}
        """Without backfill: the job that holds up each partition."""
        self.reserved = 0
        """How much of the backfill depth is used."""

    @cached_property
    def preemptor(self) -> Preemptor:
        return Preemptor(self.calendar)

    def fork(self) -> "Ground":
        """One in which bookings bind nobody."""
        other = Ground(self.calendar.fork())
        other.search = self.search.fork(other.calendar)
        return other

    def earliest(self, floors: Iterable[tuple[Venue, float]], duration_s: float) -> Slot | None:
        """The first slot in any venue, no earlier than that venue's floor. Takes nothing."""
        best = None
        for venue, floor in floors:
            slot = self.search.earliest(venue, duration_s, floor)
            if slot and (best is None or slot.start < best.start):
                best = slot
        return best

    def evict(self, eviction: Eviction) -> list[int]:
        """Returns the victims that must be told to stop."""
        self.search.forget()
        return self.preemptor.evict(eviction)

    def hold_up(self, job_id: int, partitions: Iterable[str]) -> None:
        kept = self.calendar.kept
        for name in partitions:
            if name not in self.heads:
                self.heads[name] = job_id
                kept.update(self.calendar.state.members(name))
