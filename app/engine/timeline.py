"""What one node has free, over time. It serves backfill, reservations and estimates alike."""

from bisect import bisect_left, bisect_right
from math import inf

Level = tuple[int, int, int]
"""CPUs, memory and a count of GPUs."""

EVERYTHING: Level = (1 << 60, 1 << 60, 1 << 60)


class Timeline:
    """Each level holds from its own time until the next, and the last for ever."""

    __slots__ = ("levels", "times")

    def __init__(self, times: list[float], levels: list[Level]) -> None:
        self.times = times
        self.levels = levels

    def copy(self) -> "Timeline":
        return Timeline(self.times.copy(), self.levels.copy())

    def at(self, moment: float) -> Level:
        return self.levels[bisect_right(self.times, moment) - 1]

    def least(self, start: float, end: float) -> Level:
        """What stays free throughout."""
        first = bisect_right(self.times, start)
        millicpus, memory_mb, gpus = self.levels[first - 1]
        for cpu, memory, gpu in self.levels[first : bisect_left(self.times, end)]:
            if cpu < millicpus:
                millicpus = cpu
            if memory < memory_mb:
                memory_mb = memory
            if gpu < gpus:
                gpus = gpu
        return millicpus, memory_mb, gpus

    def holds(self, start: float, end: float, need: Level) -> bool:
        millicpus, memory_mb, gpus = need
        first = bisect_right(self.times, start)
        for cpu, memory, gpu in self.levels[first - 1 : bisect_left(self.times, end, first)]:
            if cpu < millicpus or memory < memory_mb or gpu < gpus:
                return False
        return True

    def earliest(self, start: float, duration_s: float, need: Level) -> float:
        """The first moment, from `start` on, at which `need` stays free for long enough."""
        times, levels = self.times, self.levels
        millicpus, memory_mb, gpus = need
        place, count, end = bisect_right(times, start) - 1, len(times), start + duration_s
        while place < count and times[place] < end:
            cpu, memory, gpu = levels[place]
            place += 1
            if cpu < millicpus or memory < memory_mb or gpu < gpus:
                if place == count:
                    return inf
                start = times[place]
                end = start + duration_s
        return start

    def next_change(self, moment: float) -> float:
        place = bisect_right(self.times, moment)
        return self.times[place] if place < len(self.times) else inf

    def change_from(self, moment: float) -> float:
        """Like `next_change`, but one at that very moment counts."""
        place = bisect_left(self.times, moment)
        return self.times[place] if place < len(self.times) else inf

    def take(self, start: float, end: float, amount: Level) -> None:
        """A negative amount gives back."""
        if start < end:
            levels = self.levels
            millicpus, memory_mb, gpus = amount
            for place in range(self._cut(start), self._cut(end)):
                cpu, memory, gpu = levels[place]
                levels[place] = (cpu - millicpus, memory - memory_mb, gpu - gpus)

    def lift_after(self, moment: float) -> None:
        """For jobs that are cut off at `moment`, so that nothing later is in their way."""
        place = self._cut(moment)
        self.times[place + 1 :], self.levels[place:] = [], [EVERYTHING]

    def _cut(self, moment: float) -> int:
        place = bisect_left(self.times, moment)
        if place == len(self.times) or self.times[place] != moment:
            self.times.insert(place, moment)
            self.levels.insert(place, self.levels[place - 1])
        return place
