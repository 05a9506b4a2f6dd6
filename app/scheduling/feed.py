"""Turns rows into the changes that the engine takes."""

from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import select

from app.engine.changes import Change, JobRemoved, JobRunning, JobWaiting, PartitionSet
from app.engine.model import Partition, Throttle
from app.inventory import catalog
from app.inventory.models import partitions
from app.jobs import holdings, lookup, states
from app.jobs.models import OWN_SOURCE, attempts, jobs, submissions
from app.platform.bulk import among
from app.platform.database import Record, Tx, chunks
from app.platform.isolation import isolating

_JOBS = (
    select(
        jobs.c.id,
        jobs.c.state,
        jobs.c.shape_key,
        jobs.c.nice,
        jobs.c.not_before,
        jobs.c.awaits_dependency,
        jobs.c.attempt_id,
        attempts.c.live,
        jobs.c.submission_id,
        submissions.c.throttle,
    )
    .outerjoin(submissions, submissions.c.id == jobs.c.submission_id)
    .outerjoin(attempts, attempts.c.id == jobs.c.attempt_id)
    .where(jobs.c.source == OWN_SOURCE, among(jobs.c.id))
)
_PLACED = select(attempts.c.job_id, attempts.c.id).where(attempts.c.live)


class Unreadable(JobRemoved):
    """A job whose rows make no sense. The engine goes on without it."""


def everything(tx: Tx) -> Iterator[Change]:
    for row in tx.run(select(partitions)):
        yield PartitionSet(Partition(row.name, row.max_time_s))
    pending = select(jobs.c.id).where(jobs.c.state == "pending")
    yield from changed(tx, None, {*tx.run(pending).scalars(), *tx.run(_PLACED).scalars()})


def changed(tx: Tx, node_ids: Iterable[int] | None, job_ids: Iterable[int]) -> Iterator[Change]:
    def read(ids: Sequence[int]) -> list[Change]:
        return list(_job_changes(tx, tx.run_among(_JOBS, ids).all()))

    yield from catalog.node_changes(tx, node_ids)
    for some in chunks(sorted(job_ids)):
        changes, unreadable = isolating(read, some)
        yield from changes
        if unreadable:
            yield from _what_they_hold(tx, unreadable)


def _what_they_hold(tx: Tx, job_ids: Sequence[int]) -> Iterator[Change]:
    """Or every pass would offer their room to the head of the queue, and be refused."""
    placed = {row.job_id: row.id for row in tx.run(_PLACED.where(attempts.c.job_id.in_(job_ids)))}
    held = holdings.of_attempts(tx, placed.values())
    for job_id in job_ids:
        if job_id in placed:
            yield JobRunning(job_id, tuple(held.get(placed[job_id], ())))
        else:
            yield Unreadable(job_id)


def _job_changes(tx: Tx, rows: Sequence[Record]) -> Iterator[Change]:
    shapes = lookup.shapes_by_key(tx, (row.shape_key for row in rows if row.state == "pending"))
    held = holdings.of_attempts(tx, (row.attempt_id for row in rows if row.live))
    for row in rows:
        if bool(row.live) != (row.state in states.ON_NODES) or row.submission_id is None:
            raise ValueError("The job's row disagrees with its attempt or lacks its submission.")
        throttle = Throttle(row.submission_id, int(row.throttle)) if row.throttle else None
        if row.state in states.ON_NODES:
            array_id = throttle.array_id if throttle else None
            yield JobRunning(row.id, tuple(held[row.attempt_id]), array_id)
        elif row.state == "pending" and not row.awaits_dependency:
            not_before = row.not_before and row.not_before.timestamp()
            yield JobWaiting(row.id, shapes[row.shape_key], int(row.nice), not_before, throttle)
        else:
            yield JobRemoved(row.id)
