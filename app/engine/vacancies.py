"""The moments at which nodes gain room, in order, so that a search looks at few nodes."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import chain
from math import inf

from app.engine.calendar import Calendar
from app.engine.state import Step
from app.engine.timeline import EVERYTHING, Level, Timeline
from app.engine.venues import Venue

Gap = tuple[float, str, int, int, int, float, Level]
"""A step, then the moment at which there is next less than that, and what is left then."""

_LOOK_AHEAD = 8  # levels; a gap that seems longer than it is only costs a look at the node


class Vacancies:
    """A node that the pass has left alone only ever empties, as the state's steps say.

    The others may have gaps, which are worked out again whenever the pass changes them.
    """

    def __init__(self, calendar: Calendar) -> None:
        self._calendar = calendar
        self._gaps: list[Gap] = []
        self._times: list[float] = []
        """Of the gaps. Bare numbers are much the quicker to bisect."""
        self._gaps_on: dict[str, list[Gap]] = {}
        self._changes_seen = 0
        self._first: dict[Venue, int] = {}
        """The place of the first step that may still be of use."""

    def fork(self, calendar: Calendar) -> "Vacancies":
        """For a fork of its calendar."""
        other = Vacancies(calendar)
        other._gaps, other._times = self._gaps.copy(), self._times.copy()
        other._gaps_on, other._first = self._gaps_on.copy(), self._first.copy()
        other._changes_seen = self._changes_seen
        return other

    def chances(
        self, venue: Venue, duration_s: float, floor: float, since: float
    ) -> Iterator[tuple[float, str]]:
        """When, from `floor` on, each node may come to have more room for a share of the job.

        Gaps that open before `since` are left out.
        """
        steps = self._calendar.steps(venue.partition)
        self._catch_up()
        gaps, times, names = self._gaps, self._times, venue.pool.by_name
        millicpus, memory_mb, gpus = _threshold(venue)
        place = bisect_left(times, since)
        for moment, untouched in chain(self._emptying(venue, steps, since), [(inf, "")]):
            if place < len(gaps) and times[place] <= moment:
                first, place = place, bisect_right(times, moment, place)
                for at, name, cpu, memory, gpu, until, left in gaps[first:place]:
                    if cpu >= millicpus and memory >= memory_mb and gpu >= gpus:
                        start = at if at > floor else floor
                        if (
                            start + duration_s <= until
                            or (left[0] >= millicpus and left[1] >= memory_mb and left[2] >= gpus)
                        ) and name in names:
                            yield start, name
            if untouched:
                yield (moment if moment > floor else floor), untouched

    def _emptying(
        self, venue: Venue, steps: list[Step], since: float
    ) -> Iterator[tuple[float, str]]:
        millicpus, memory_mb, gpus = _threshold(venue)
        first = max(self._first.get(venue, 0), bisect_left(steps, (since,)))
        names, touched, found = venue.pool.by_name, self._gaps_on, False
        for step in _from(steps, first):
            if step[2] >= millicpus and step[3] >= memory_mb and step[4] >= gpus:
                name = step[1]
                if name not in touched and name in names:
                    if not found:
                        self._first[venue], found = bisect_left(steps, step), True
                    yield step[0], name
        if not found:
            self._first[venue] = len(steps)

    def _catch_up(self) -> None:
        calendar, gaps, times = self._calendar, self._gaps, self._times
        for name in sorted(set(calendar.changed[self._changes_seen :])):
            old, new = self._gaps_on.get(name, ()), _gaps_in(calendar.timeline(name), name)
            for gap in old:
                if gap not in new:
                    place = gaps.index(gap, bisect_left(times, gap[0]))
                    del gaps[place], times[place]
            for gap in new:
                if gap not in old:
                    place = bisect_right(times, gap[0])
                    gaps.insert(place, gap)
                    times.insert(place, gap[0])
            self._gaps_on[name] = new
        self._changes_seen = len(calendar.changed)


def _from(steps: list[Step], first: int) -> Iterator[Step]:
    """Unlike a slice or `islice`, it touches no step that is not asked for."""
    return map(steps.__getitem__, range(first, len(steps)))


def _threshold(venue: Venue) -> Level:
    millicpus, memory_mb, gpus = venue.least
    if venue.overcommit:
        millicpus = -EVERYTHING[0] if gpus else 1
    return millicpus, memory_mb, gpus


def _gaps_in(timeline: Timeline, name: str) -> list[Gap]:
    times, levels = timeline.times, timeline.levels
    gaps, before = [], (0, 0, 0)
    for place, level in enumerate(levels):
        cpu, memory, gpu = level
        if (cpu > 0 or gpu > 0) and (cpu > before[0] or memory > before[1] or gpu > before[2]):
            until, left = inf, level
            for later in range(place + 1, min(place + _LOOK_AHEAD, len(levels))):
                other = levels[later]
                if other[0] < cpu or other[1] < memory or other[2] < gpu:
                    until, left = times[later], other
                    break
            gaps.append((times[place], name, cpu, memory, gpu, until, left))
        before = level
    return gaps
