"""Keeps open pages from taking an API process away from the agents, however many there are."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SHARE = 0.25
"""Of a process's time, for the pages that ask for their live regions again."""
LONGEST_REST_S = 30.0
MOST_COUNTED_S = 1.0
"""Of one refresh: a slower one has mostly been waiting, and must not hold back every page."""


class Pacer:
    """Each refresh books time in proportion to what it took, and a page is told to rest until all
    that is booked has passed. So many pages come to take turns, and a few are never held back.

    It belongs to the event loop's thread.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._counted_until = 0.0
        self._booked_until = 0.0

    @property
    def rest_ms(self) -> int:
        return max(round((self._booked_until - self._clock()) * 1000), 0)

    @contextmanager
    def counting(self) -> Iterator[None]:
        began = self._clock()
        try:
            yield
        finally:
            # Time in which several were under way counts once.
            now = self._clock()
            took_s, self._counted_until = now - max(began, self._counted_until), now
            booked = max(self._booked_until, now) + min(took_s, MOST_COUNTED_S) / SHARE
            self._booked_until = min(booked, now + LONGEST_REST_S)
