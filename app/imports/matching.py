"""Tells the runs that are new from those that are known, and finds each new one its job.

Schedulers reuse ids, and files differ in their columns. So a run is known if a job with one of its
ids has a run with two of the same submit time, start and end.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import select

from app.formats.past import PastRun, Times
from app.imports.models import aliases
from app.inventory import catalog
from app.inventory.slurm_link import SLURM
from app.jobs.models import attempts, jobs
from app.platform.bulk import among
from app.platform.database import Tx

_ZONE_STEP_S, _WIDEST_ZONES_S = 900, 26 * 3600
_FACTS = (*jobs.c["id", "submitted_at", "ended_at"], *attempts.c["started_at", "ended_at"])
_WITH_RUNS = jobs.outerjoin(attempts, attempts.c.job_id == jobs.c.id)
_BY_LABEL = select(jobs.c.label, *_FACTS).select_from(_WITH_RUNS).where(among(jobs.c.label))
_BY_ALIAS = (
    select(aliases.c.label, *_FACTS)
    .select_from(_WITH_RUNS.join(aliases, aliases.c.job_id == jobs.c.id))
    .where(among(aliases.c.label))
)


@dataclass(slots=True)
class Job:
    id: int | None
    """Absent until it is stored."""
    submit_s: int | None
    end_s: int | None
    """These two are absent if no file has dated it."""
    runs: dict[int, int]
    """Each one's end, by its start."""

    def has(self, times: Times, shift_s: int = 0) -> bool:
        submit_s, _, start_s, end_s = times
        if submit_s is None or end_s is None or self.end_s is None:
            return end_s is None
        if shift_s and not (start_s and self.runs.get(start_s + shift_s) == end_s + shift_s):
            return start_s is None and end_s + shift_s == self.end_s
        same_submit = submit_s + shift_s == self.submit_s
        if start_s is None:
            return end_s == self.end_s or (same_submit and end_s < self.end_s)
        ended = self.runs.get(start_s + shift_s)
        if ended is not None:
            return same_submit or ended == end_s
        # sacct --truncate moves a start to the beginning of the period that was asked for.
        return same_submit and any(max(s, start_s) < e == end_s for s, e in self.runs.items())

    def has_in_another_zone(self, times: Times) -> bool:
        shift_s = (self.submit_s or 0) - (times.submit_s or 0)
        is_zone = not shift_s % _ZONE_STEP_S and 0 < abs(shift_s) <= _WIDEST_ZONES_S
        return is_zone and self.has(times, shift_s)


@dataclass
class Matched:
    new: list[tuple[PastRun, Job, int, bool]] = field(default_factory=list)
    """With its job, its number there, and whether it is the job's latest news."""
    known: list[Job] = field(default_factory=list)
    """One for each run that is."""
    in_another_zone: int = 0


def match(tx: Tx, source: str, runs: Sequence[PastRun]) -> Matched:
    (by_id, by_alias), found = _stored(tx, source, runs), Matched()
    for run in runs:
        times, job = run.times, None
        if run.job in by_id or run.raw_id in by_id or run.job in by_alias:
            candidates = [*by_id[run.job], *by_id.get(run.raw_id, ()), *by_alias.get(run.job, ())]
            same = next((each for each in candidates if each.has(times)), None)
            moved = same or next((j for j in candidates if j.has_in_another_zone(times)), None)
            if moved:
                found.known.append(moved)
                found.in_another_zone += not same
                continue
            job = next((j for j in candidates if j.submit_s in (None, times.submit_s)), None)
        if job is None:
            by_id[run.job].append(job := Job(None, None, None, {}))
            if run.raw_id:
                by_alias[run.raw_id].append(job)
        if latest := (times.end_s or 0) >= (job.end_s or 0):
            job.submit_s, job.end_s = times.submit_s, times.end_s
        if times.start_s and times.end_s:
            job.runs[times.start_s] = times.end_s
        found.new.append((run, job, len(job.runs), latest))
    return found


def _stored(tx: Tx, source: str, runs: Sequence[PastRun]) -> list[dict[str, list[Job]]]:
    """By their outside ids, and by their raw ones."""
    labels = {f"{source}:{each}" for run in runs for each in (run.job, run.raw_id) if each}
    if source == "sacct" and catalog.load(tx).attached:  # the mirror may have them already
        labels |= {f"{SLURM}:{run.job}" for run in runs}
    made: dict[int, Job] = {}
    both: list[dict[str, list[Job]]] = [defaultdict(list), defaultdict(list)]
    for query, found in zip((_BY_LABEL, _BY_ALIAS), both, strict=True):
        for label, job_id, submitted, ended, *run in tx.run_among(query, labels).all():
            if ended is None and label.startswith(SLURM):
                continue
            if (job := made.get(job_id)) is None:
                job = made[job_id] = Job(job_id, ended and _s(submitted), ended and _s(ended), {})
            if run[0]:
                job.runs[_s(run[0])] = _s(run[1])
            if job not in (its := found[label.partition(":")[2]]):
                its.append(job)
    return both


def _s(moment: datetime) -> int:
    return round(moment.timestamp())
