"""Lists in which an array is one row."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, bindparam, func, select

from app.jobs.models import jobs
from app.jobs.states import STATES, State
from app.platform.bulk import among
from app.platform.database import Tx
from app.platform.tables import MAX_ID

_COUNTS = (
    select(jobs.c.submission_id, jobs.c.state, func.count())
    .where(among(jobs.c.submission_id))
    .group_by(jobs.c.submission_id, jobs.c.state)
)


def newest_of_each(
    tx: Tx, conditions: Sequence[ColumnElement[bool]], count: int, before: int | None
) -> dict[int, int]:
    """For `count` submissions, newest first: its first id, and its last task that matches.

    The tasks of an array have consecutive ids, so the rest of one is skipped and never read.
    """
    query = select(jobs.c.id, jobs.c.submission_id).where(*conditions).order_by(jobs.c.id.desc())
    query = query.where(jobs.c.id < bindparam("before")).limit(bindparam("wanted"))
    found: dict[int, int] = {}
    while wanted := count - len(found):
        values = {"before": MAX_ID if before is None else before, "wanted": wanted}
        rows = tx.run(query, values).all()
        for job_id, first_id in rows:
            before = min(first_id or job_id, job_id)
            found.setdefault(before, job_id)
        if len(rows) < wanted:
            break
    return found


def states_of(tx: Tx, array_ids: Collection[int]) -> dict[int, dict[State, int]]:
    """How many tasks of each array are in each state."""
    counts: dict[int, dict[str, int]] = {array_id: {} for array_id in array_ids}
    for array_id, state, count in tx.run_among(_COUNTS, array_ids) if array_ids else ():
        counts[array_id][state] = count
    return {
        array_id: {state: each[state] for state in STATES if state in each}
        for array_id, each in counts.items()
    }
