"""Finds the jobs whose days are up, a few at a time.

Each kind keeps a mark in the index of jobs' ends, so no job is looked at twice, however many have
finished. A job that is retried ends again later, and so comes round again.
"""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from sqlalchemy import select

from app.jobs.models import jobs
from app.jobs.slurm_models import slurm_jobs
from app.platform.database import Record, Tx
from app.platform.runtime import Runtime
from app.retention import removing, settings
from app.retention.models import LOCK, retention_marks
from app.retention.schemas import FOREVER

JOBS_AT_ONCE = 200
MAX_RUN_S = 5.0
"""It runs once a minute, so a backlog takes a twelfth of a worker's time."""

_Remove = Callable[[Runtime, Tx, Sequence[int]], None]
_KINDS: dict[str, _Remove] = {
    "output": removing.remove_output,
    "samples": removing.remove_samples,
    "events": removing.remove_events,
}
_BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)


def run(runtime: Runtime) -> None:
    until = time.monotonic() + MAX_RUN_S
    while _step(runtime) and time.monotonic() < until:
        pass


def _step(runtime: Runtime) -> bool:
    """Returns whether there may be more. With nothing due, it writes nothing."""
    more = False
    with runtime.database.read() as tx:
        spec = settings.read(tx)
        marks = {row.kind: row for row in tx.run(select(retention_marks))}
        for kind, remove in _KINDS.items():
            if (days := getattr(spec, f"{kind}_days")) == FOREVER:
                continue
            if due := _ended(tx, marks.get(kind), tx.now - timedelta(days=days)):
                remove(runtime, tx, [job.id for job in due])
                _move_mark(runtime, kind, due)
                more |= len(due) == JOBS_AT_ONCE
        if spec.output_days != FOREVER and (copied := _old_copies(tx, spec.output_days)):
            removing.remove_copies(runtime, tx, copied)
            more |= len(copied) == JOBS_AT_ONCE
    return more


def _ended(tx: Tx, mark: Record | None, before: datetime) -> Sequence[Record]:
    since, last_id = (mark.ended_at, mark.job_id) if mark else (_BEGINNING, 0)
    ended_at, job_id = jobs.c["ended_at", "id"]
    # The `+ 0` keeps the planner on the index of ends.
    unseen = (ended_at >= since) & ((ended_at > since) | (job_id + 0 > last_id))
    query = select(ended_at, job_id).where(unseen, ended_at < before).order_by(ended_at, job_id)
    return tx.run(query.limit(JOBS_AT_ONCE)).all()


def _move_mark(runtime: Runtime, kind: str, done: Sequence[Record]) -> None:
    """Last of all, so that work which a crash cut short is done again."""
    ended_at, job_id = done[-1]
    if len(done) < JOBS_AT_ONCE:  # or every look would pass over a whole array that ended together
        ended_at, job_id = ended_at + timedelta(microseconds=1), 0
    with runtime.database.write() as tx:
        tx.lock(LOCK)
        tx.put(retention_marks, "kind", {"kind": kind, "ended_at": ended_at, "job_id": job_id})


def _old_copies(tx: Tx, days: int) -> Sequence[int]:
    """Counted from the copy, which may be made long after the job's end."""
    old = slurm_jobs.c.output_at < tx.now - timedelta(days=days)
    query = select(slurm_jobs.c.id).where(old, ~slurm_jobs.c.watched)
    return tx.run(query.order_by(slurm_jobs.c.output_at).limit(JOBS_AT_ONCE)).scalars().all()
