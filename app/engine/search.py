"""Finds the earliest moment at which a job that cannot start now would fit."""

from collections.abc import Iterator
from heapq import heappop, heappush, heapreplace
from math import inf
from typing import NamedTuple

from app.engine import placement
from app.engine.calendar import Calendar
from app.engine.model import Node, Placement
from app.engine.timeline import Level
from app.engine.venues import Venue

_FEW_NODES = 16


class Slot(NamedTuple):
    start: float
    venue: Venue
    placement: Placement


class Search:
    """Moves forward through time, and resumes where it stopped for the next job like this one.

    Each node stands in a heap under a moment before which it is of no use. Nodes join the heap
    only when the ends of their running jobs say that they might be, so most are never looked at.
    """

    def __init__(self, calendar: Calendar, venue: Venue, duration_s: float, floor: float) -> None:
        self._calendar, self._venue, self._duration_s = calendar, venue, duration_s
        self._at = floor
        self._last = calendar.inside.ends_at if calendar.inside else inf
        self._offers = placement.Offers(venue.shape) if venue.shape.max_nodes > 1 else None
        self._due: dict[str, float] = {}
        """The one entry of the heap that counts, for each node that has ever been in it."""
        self._heap: list[tuple[float, int, str]] = []
        self._joining = self._candidates()
        self._next = next(self._joining, None)

    def earliest(self) -> Slot | None:
        """Takes nothing."""
        return (
            self._earliest_whole() if self._offers is None else self._earliest_spread(self._offers)
        )

    def _earliest_whole(self) -> Slot | None:
        venue, calendar, duration_s = self._venue, self._calendar, self._duration_s
        while self._has_more():
            moment, order, name = self._heap[0]
            node, timeline = venue.pool.by_name[name], calendar.timeline(name)
            start = timeline.earliest(moment, duration_s, self._need(node))
            if start == moment:
                room = calendar.room(venue, node, start, start + duration_s)
                if found := placement.whole(venue.shape, node, room, venue.whole_tasks):
                    return Slot(start, venue, found)
                start = timeline.next_change(start)
            heapreplace(self._heap, (start, order, name))
        return None

    def _earliest_spread(self, offers: placement.Offers) -> Slot | None:
        while True:
            # An offer may have lapsed since it was made, as time moved on or as others booked.
            while found := offers.placement():
                lapsed = [each for each in found if self._look_at(each.node, offers)]
                if not lapsed:
                    return Slot(self._at, self._venue, found)
            while True:
                if not self._has_more():
                    return None
                moment, _, name = heappop(self._heap)
                if self._due[name] == moment:
                    self._at, self._due[name] = moment, inf
                    if self._look_at(name, offers):
                        break

    def _look_at(self, name: str, offers: placement.Offers) -> bool:
        """Brings a node's offer up to date, and returns whether that changed it."""
        venue, calendar, at = self._venue, self._calendar, self._at
        node, timeline = venue.pool.by_name[name], calendar.timeline(name)
        offer, again = None, timeline.earliest(at, self._duration_s, self._need(node))
        if again == at:
            room = calendar.room(venue, node, at, at + self._duration_s)
            offer = placement.offer(venue.shape, node, room)
            complete = offer and offer[2:] == placement.greatest_share(venue.shape)
            again = inf if complete else timeline.next_change(at)
        if again < self._due[name]:
            self._due[name] = again
            heappush(self._heap, (again, 0, name))
        if offer == offers.by_node.get(name):
            return False
        offers.set(name, offer)
        return True

    def _has_more(self) -> bool:
        """Whether the top of the heap is the next node to look at."""
        heap, due = self._heap, self._due
        while self._next and (not heap or self._next[0] < heap[0][0]):
            moment, name = self._next
            if name not in due:
                due[name] = moment = max(moment, self._at)
                heappush(heap, (moment, len(due), name))
            self._next = next(self._joining, None)
        return bool(heap) and heap[0][0] < self._last

    def _need(self, node: Node) -> Level:
        venue = self._venue
        need = venue.least if len(venue.pool.sizes) == 1 else venue.need_on(node)
        if venue.overcommit:
            return (need[0] - self._calendar.policy.slack_millicpus(node), need[1], need[2])
        return need

    def _candidates(self) -> Iterator[tuple[float, str]]:
        venue, calendar, floor = self._venue, self._calendar, self._at
        names = venue.pool.by_name
        if len(names) <= _FEW_NODES or venue.overcommit:
            yield from ((floor, name) for name in names)
            return
        millicpus, memory_mb, gpus = venue.least
        for name, cpu, memory, gpu in calendar.not_full(venue.pool):
            if cpu >= millicpus and memory >= memory_mb and gpu >= gpus:
                yield floor, name
        for moment, name, cpu, memory, gpu in calendar.steps(venue.partition):
            if cpu >= millicpus and memory >= memory_mb and gpu >= gpus and name in names:
                yield max(moment, floor), name
