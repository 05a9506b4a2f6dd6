"""Scores that follow a simulation's own use, as the accounting task's follow the ledger."""

from collections.abc import Callable, Mapping, Sequence
from math import inf

from app.engine.fairshare import decay
from app.engine.fairshare.scores import Rules, scores
from app.engine.fairshare.tree import Association, Key, Tree
from app.engine.simulation import Run

INTERVAL_S = 300
_MAX_HALF_LIVES = 100


class SimulatedScores:
    """Scores depend only on the ratios of usage. So instead of fading all old usage at each step,
    it counts new usage for more, and touches only those who are running something."""

    def __init__(self, tree: Tree, rules: Rules, units_per_s: Callable[[Run], float]) -> None:
        self._tree, self._rules, self._units_per_s = tree, rules, units_per_s
        self._scores: Mapping[Key, float] = {}
        self._at = self._epoch = -inf
        self._seen = 0
        self._going: list[tuple[Run, float, list[Association]]] = []

    def __call__(self, now: float, runs: Sequence[Run]) -> Mapping[Key, float]:
        if now - self._at >= INTERVAL_S:
            for run in runs[self._seen :]:
                if owner := self._tree.find(run.job.owner.account, run.job.owner.user):
                    self._going.append((run, self._units_per_s(run), list(owner.upward())))
            self._charge_until(now)
            self._at, self._seen = now, len(runs)
            self._scores = scores(self._tree, self._rules)
        return self._scores

    def _charge_until(self, now: float) -> None:
        half_life_s, since = self._rules.half_life_s, self._at
        if now - self._epoch > _MAX_HALF_LIVES * half_life_s:
            for each in self._tree.top_down:
                each.usage = decay.faded(each.usage, now - self._epoch, half_life_s)
            self._epoch = now
        throughout = decay.remaining(1, since, now, self._epoch, half_life_s)
        for run, rate, path in self._going:
            seconds = throughout
            if run.start_s > since or run.end_s < now:
                span = max(run.start_s, since), min(run.end_s, now)
                seconds = decay.remaining(1, *span, self._epoch, half_life_s)
            for each in path:
                each.usage += rate * seconds
        self._going = [each for each in self._going if each[0].end_s > now]
