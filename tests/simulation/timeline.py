"""True time and chance. Everything in a run follows from its seed through this one queue."""

import heapq
import random
from itertools import count


class Timeline:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0.0
        self.story = []
        """What happened, for the reader of a failure."""
        self._due = []
        self._order = count()

    def chance(self, probability):
        return self.random.random() < probability

    def note(self, text):
        self.story.append(f"{self.now:9.3f}  {text}")

    def after(self, delay_s, action, *arguments):
        heapq.heappush(self._due, (self.now + delay_s, next(self._order), action, arguments))

    def every(self, interval_s, action):
        def repeat():
            self.after(interval_s, repeat)
            action()

        self.after(self.random.uniform(0, interval_s), repeat)

    def run_for(self, seconds):
        """An action may call this too, to let the world move on while it is half done."""
        goal = self.now + seconds
        while self._due and self._due[0][0] <= goal:
            self.now, _, action, arguments = heapq.heappop(self._due)
            action(*arguments)
        self.now = max(self.now, goal)
