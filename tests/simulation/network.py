"""A network that drops, repeats, delays and so reorders both requests and answers."""

from collections import Counter

MAX_DELAY_S = 150.0
"""Longer than the grace period, so that an order can arrive after its attempt was given up."""


class Network:
    def __init__(self, timeline):
        self._timeline = timeline
        # Each seed has its own weather: some bugs need a storm, and others a calm.
        self._loss, self._repeats, self._delays = (
            timeline.random.choice((0, 0.03, 0.15)) for _ in range(3)
        )
        self.cuts = Counter()
        """Of (sender, receiver)."""

    def heal(self):
        self._loss = self._repeats = self._delays = 0

    def call(self, caller, serve, on_answer):
        """Runs `serve(reply)` on the server, and `on_answer` back at the caller: each of them
        never, once or several times."""

        def reply(answer):
            self._carry("server", caller, on_answer, answer)

        self._carry(caller, "server", serve, reply)

    def _carry(self, sender, receiver, deliver, cargo):
        chance = self._timeline.chance
        if self.cuts[sender, receiver] or chance(self._loss):
            return
        for _ in range(2 if chance(self._repeats) else 1):
            # Even in a calm, a whole exchange can overtake a single message.
            spread_s = (3, 3, 20, MAX_DELAY_S) if chance(self._delays) else (0.001, 0.001, 0.5)
            most_s = self._timeline.random.choice(spread_s)
            self._timeline.after(self._timeline.random.uniform(0, most_s), deliver, cargo)
