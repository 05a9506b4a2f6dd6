"""Reads each row of `job_events` once.

On PostgreSQL ids are given out before their commits, so a lower one can appear after a higher.
The ids that were passed without a row are therefore looked for again, for a while.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import islice
from typing import NamedTuple

from sqlalchemy import bindparam, func, select

from app.inventory.slurm_link import SLURM
from app.jobs.models import job_events, jobs
from app.jobs.slurm_models import slurm_jobs
from app.notifications.models import LOCK, marks
from app.platform.bulk import among
from app.platform.database import Tx

BATCH = 4000

_GAP_LIFE_S = 600
_MAX_MISSING = 200_000

_id = job_events.c.id
# A job that Slurm refuses while its submitter waits is deleted with its events, and SQLite then
# gives their ids out again. So while that can happen, they count as missing.
_WITHDRAWABLE = timedelta(minutes=1)
_LASTING = (
    select(_id)
    .join(jobs, jobs.c.id == job_events.c.job_id)
    .where(
        (jobs.c.source != SLURM)
        | (jobs.c.submitted_at < bindparam("settled"))
        | select(slurm_jobs.c.id).where(slurm_jobs.c.id == jobs.c.id).exists()
    )
    .order_by(_id)
    .limit(BATCH)
)


class Mark(NamedTuple):
    event_id: int = 0
    gaps: Sequence[Sequence[int]] = ()


class Batch(NamedTuple):
    ids: list[int]
    before: Mark
    after: Mark


def next_batch(tx: Tx) -> Batch:
    mark, now_s = _mark(tx), int(tx.now.timestamp())
    gaps = [gap for gap in mark.gaps if gap[2] > now_s]
    newest_first = (n for first, last, _ in reversed(gaps) for n in range(last, first - 1, -1))
    missing = list(islice(newest_first, _MAX_MISSING))
    lasting = _LASTING.params(settled=tx.now - _WITHDRAWABLE)
    late = tx.run_among(lasting.where(among(_id)), missing).scalars().all() if missing else []
    new = tx.run(lasting.where(_id > mark.event_id)).scalars().all()
    if new:
        gaps.append([mark.event_id + 1, new[-1], now_s + _GAP_LIFE_S])
    ids = [*late, *new]
    left = [part for gap in gaps for part in _without(gap, ids)]
    return Batch(ids, mark, Mark(new[-1] if new else mark.event_id, left or ()))


def advance(tx: Tx, batch: Batch) -> bool:
    """False if another worker has taken the batch."""
    tx.lock(LOCK)
    if _mark(tx) != batch.before:
        return False
    tx.put(marks, "id", {"id": 1, **batch.after._asdict()})
    return True


def skip_to_end(tx: Tx) -> None:
    last = tx.run(select(func.max(_id))).scalar() or 0
    advance(tx, Batch([], _mark(tx), Mark(last)))


def _mark(tx: Tx) -> Mark:
    row = tx.run(select(marks)).first()
    return Mark(row.event_id, row.gaps or ()) if row else Mark()


def _without(gap: Sequence[int], ids: Sequence[int]) -> Iterator[list[int]]:
    first, last, until_s = gap
    for found in (*ids[bisect_left(ids, first) : bisect_right(ids, last)], last + 1):
        if found > first:
            yield [first, found - 1, until_s]
        first = found + 1
