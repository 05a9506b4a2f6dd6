"""What a pass publishes, from which lists of jobs get their reasons and estimates."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

from app.engine.blockers import Blocker
from app.engine.changes import JobWaiting
from app.engine.forecast import Forecast, Turn
from app.engine.passes import QUEUED, Pass, Refusal

FORECAST_DEPTH = 200
_MAX_LANES = 2000
_MAX_SKIPPED = 5000  # the oldest jobs; the others have their reasons on request


@dataclass(frozen=True)
class Outlook:
    turns: Mapping[int, Turn] = field(default_factory=dict)
    """For the first jobs in line."""
    blockers: Mapping[str, Blocker] = field(default_factory=dict)
    """For the others, by lane, where more than the line holds them back."""
    last_job_id: int = 0
    """The newest that the pass saw."""
    idle_slots: int | None = None
    state_size: int = 0

    @classmethod
    def of(cls, done: Pass) -> Self:
        forecast = Forecast(done)
        forecast.run(FORECAST_DEPTH)
        stops = dict(done.stops)
        for _, job_id in islice(done.state.arrivals, _MAX_SKIPPED):
            if (job := done.state.waiting[job_id]).lane not in stops:
                stops[job.lane] = done.stop_of(job) or QUEUED
        special = ((lane, stop) for lane, stop in stops.items() if stop is not QUEUED)
        blockers = {
            lane: done.meters.blocker(*stop) if isinstance(stop, Refusal) else stop
            for lane, stop in islice(special, _MAX_LANES)
        }
        newest = max(done.state.waiting, default=0)
        return cls(forecast.turns, blockers, newest, done.policy.idle_slots, done.state.size)

    def turn_of(self, job: JobWaiting) -> Turn:
        if turn := self.turns.get(job.job_id):
            return turn
        if blocker := self.blockers.get(job.lane):
            return Turn(None, blocker)
        if job.job_id > self.last_job_id or len(self.turns) < FORECAST_DEPTH:
            return Turn(None, Blocker("next_pass"))
        if self.idle_slots and job.entered_at is None:
            return Turn(None, Blocker("idle_queue", str(self.idle_slots)))
        return Turn(None, QUEUED)

    def to_json(self) -> dict[str, Any]:
        return {
            "turns": [[job_id, *turn] for job_id, turn in self.turns.items()],
            "blockers": self.blockers,
            "last_job_id": self.last_job_id,
            "idle_slots": self.idle_slots,
            "state_size": self.state_size,
        }

    @classmethod
    def from_json(cls, plain: Mapping[str, Any]) -> Self:
        turns = {
            job_id: Turn(start, _blocker(*parts), reserved)
            for job_id, start, parts, reserved in plain["turns"]
        }
        blockers = {lane: _blocker(*parts) for lane, parts in plain["blockers"].items()}
        size = plain.get("state_size", 0)
        return cls(turns, blockers, plain["last_job_id"], plain["idle_slots"], size)


def _blocker(kind: str, subject: str, jobs: list[int], at: float | None, nodes: int = 0) -> Blocker:
    return Blocker(kind, subject, tuple(jobs), at, nodes)
