"""Why pending jobs wait and when they should start, from the outlook of the latest pass."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import select

from app.engine import blockers
from app.engine.blockers import Blocker
from app.engine.changes import JobWaiting
from app.engine.forecast import Turn
from app.engine.model import Owner, Shape, Throttle
from app.engine.outlook import Outlook
from app.inventory import catalog
from app.jobs import lookup
from app.jobs.models import last_pass
from app.platform.database import Record, Tx
from app.platform.isolation import isolating

_owner = lru_cache(maxsize=1 << 16)(Owner)  # one serves for all of a user's jobs
_NUMBER = select(last_pass.c.outlook_number)
_OUTLOOK = select(last_pass.c.outlook)


class Wait(NamedTuple):
    reason: str
    estimated_start: datetime | None
    turn: Turn


def owner_of(job: Record) -> Owner:
    return _owner(job.user, job.account, job.qos)


def as_waiting(job: Record, shape: Shape, throttle: int | None) -> JobWaiting:
    """Takes a job's row, with the names of its `user` and `account`."""
    not_before = job.not_before and job.not_before.timestamp()
    return JobWaiting(
        job.id,
        shape,
        int(job.nice),
        not_before,
        Throttle(job.submission_id, int(throttle)) if throttle else None,
        owner_of(job),
        max(job.eligible_at.timestamp(), not_before or 0),
        job.deadline and job.deadline.timestamp(),
        job.entered_at and job.entered_at.timestamp(),
    )


def of_pending(
    tx: Tx, pending: Sequence[Record], submissions: Mapping[int, Record], *, just_stored: bool
) -> dict[int, Wait]:
    if not pending:
        return {}
    outlook = Outlook() if just_stored else load_outlook(tx)
    shapes = lookup.shapes_by_key(tx, (row.shape_key for row in pending))
    turns = {}
    for row in pending:
        submission = submissions[row.submission_id]
        turn = outlook.turn_of(as_waiting(row, shapes[row.shape_key], submission.throttle))
        if row.awaits_dependency:
            turn = Turn(None, Blocker("dependency", submission.resolved["dependency"][:200]))
        elif row.not_before and row.not_before > tx.now:
            turn = Turn(turn.start, Blocker("begin", at=row.not_before.timestamp()))
        turns[row.id] = turn
    labels = labels_for(tx, (turn.blocker for turn in turns.values()))
    now = tx.now.timestamp()

    def when(timestamp: float) -> str:
        return catalog.load(tx).moment(timestamp)

    return {
        row.id: Wait(
            blockers.sentence(turns[row.id].blocker, shapes[row.shape_key], labels, when, now=now),
            start_of(turns[row.id], tx.now),
            turns[row.id],
        )
        for row in pending
    }


def start_of(turn: Turn, now: datetime) -> datetime | None:
    return None if turn.start is None else max(datetime.fromtimestamp(turn.start, UTC), now)


def labels_for(tx: Tx, mentioning: Iterable[Blocker]) -> dict[int, str]:
    return lookup.labels_of(tx, {job_id for blocker in mentioning for job_id in blocker.jobs})


def load_outlook(tx: Tx) -> Outlook:
    number = tx.run(_NUMBER).scalar()
    known: tuple[int, Outlook] | None = tx.memo.get("outlook")
    if known is None or known[0] != number:
        stored = tx.run(_OUTLOOK).scalars().all()
        readable, _ = isolating(lambda some: [Outlook.from_json(*some)], stored)
        known = tx.memo["outlook"] = (number or 0, readable[0] if readable else Outlook())
    return known[1]
