"""Turns rows into the changes that the engine takes."""

import sys
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import select

from app.accounting import scoring
from app.engine.changes import (
    AccountSet,
    Change,
    GrantsSet,
    JobRemoved,
    JobRunning,
    JobWaiting,
    PartitionSet,
    ReservationsSet,
    ScoresSet,
)
from app.engine.model import NO_END, Allocation, Shape
from app.identity import standing
from app.identity.models import accounts, users
from app.inventory import catalog
from app.jobs import holdings, lookup, reasons, states
from app.jobs.models import OWN_SOURCE, attempts, jobs, submissions
from app.platform.bulk import among
from app.platform.database import Record, Tx, chunks
from app.platform.isolation import isolating
from app.platform.records import quick
from app.policy import grants
from app.switching import plans

_IN_ENGINE = ("pending", *states.ON_NODES)
_JOBS = (
    select(
        *jobs.c["id", "state", "shape_key", "submission_id", "attempt_id", "partition", "qos"],
        *jobs.c["nice", "not_before", "deadline", "eligible_at", "entered_at"],
        *jobs.c["awaits_dependency", "time_limit_s", "requeue"],
        *attempts.c["live", "assigned_at", "stop_by", "checkpoint_at", "emergency_id"],
        submissions.c.throttle,
        users.c.name.label("user"),
        accounts.c.name.label("account"),
    )
    .select_from(jobs)
    .outerjoin(users, users.c.id == jobs.c.user_id)
    .outerjoin(accounts, accounts.c.id == jobs.c.account_id)
    .outerjoin(submissions, submissions.c.id == jobs.c.submission_id)
    .outerjoin(attempts, attempts.c.id == jobs.c.attempt_id)
    .where(jobs.c.source == OWN_SOURCE, among(jobs.c.id))
)
_PLACED = select(attempts.c.job_id, attempts.c.id).where(attempts.c.live)


class Unreadable(JobRemoved):
    """A job whose rows make no sense. The engine goes on without it."""


def everything(tx: Tx) -> Iterator[Change]:
    pending = select(jobs.c.id).where(jobs.c.state == "pending", jobs.c.source == OWN_SOURCE)
    return site_with(tx, {*tx.run(pending).scalars(), *tx.run(_PLACED).scalars()})


def site_with(tx: Tx, job_ids: Iterable[int]) -> Iterator[Change]:
    """All but the other jobs."""
    site = catalog.load(tx)
    yield from (PartitionSet(catalog.partition_of(each)) for each in site.partitions.values())
    yield ReservationsSet(tuple(each.window for each in site.reservations.values()))
    yield GrantsSet(grants.ahead(tx))
    yield from map(AccountSet, standing.load(tx).values())
    yield scores(tx)
    yield from changed(tx, None, job_ids)


def scores(tx: Tx) -> ScoresSet:
    return ScoresSet(scoring.published(tx))


def changed(tx: Tx, node_ids: Iterable[int] | None, job_ids: Iterable[int]) -> Iterator[Change]:
    def read(ids: Sequence[int]) -> list[Change]:
        return list(_job_changes(tx, quick(tx.run_among(_JOBS, ids).all())))

    yield from plans.with_switches(tx, catalog.node_changes(tx, node_ids))
    for some in chunks(sorted(job_ids)):
        changes, unreadable = isolating(read, some)
        yield from changes
        if unreadable:
            yield from _what_they_hold(tx, unreadable)


def as_requeued(tx: Tx, job_ids: Iterable[int]) -> dict[int, JobWaiting]:
    """Running jobs as they would wait after a preemption, less those that would be cancelled."""

    def read(ids: Sequence[int]) -> list[JobWaiting]:
        rows = [row for row in tx.run_among(_JOBS, ids) if row.requeue]
        shapes = lookup.shapes_by_key(tx, (row.shape_key for row in rows))
        return [reasons.as_waiting(row, shapes[row.shape_key], row.throttle) for row in rows]

    return {job.job_id: job for some in chunks(job_ids) for job in isolating(read, some)[0]}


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
    shapes = lookup.shapes_by_key(tx, (row.shape_key for row in rows if row.state in _IN_ENGINE))
    held = holdings.of_attempts(tx, (row.attempt_id for row in rows if row.live))
    for row in rows:
        if bool(row.live) != (row.state in states.ON_NODES) or row.submission_id is None:
            raise ValueError("The job's row disagrees with its attempt or lacks its submission.")
        if row.state in states.ON_NODES:
            yield _running(row, shapes[row.shape_key], held[row.attempt_id])
        elif row.state == "pending" and not row.awaits_dependency:
            yield reasons.as_waiting(row, shapes[row.shape_key], row.throttle)
        else:
            yield JobRemoved(row.id)


def _running(row: Record, shape: Shape, held: Sequence[Allocation]) -> JobRunning:
    # From its placing and not its start, which comes a moment later and wakes nobody.
    placed_at = row.assigned_at.timestamp()
    ends_at = placed_at + row.time_limit_s if row.time_limit_s else NO_END
    return JobRunning(
        row.id,
        tuple(held),
        row.submission_id if row.throttle else None,
        reasons.owner_of(row),
        sys.intern(row.partition),
        ends_at=min(ends_at, row.stop_by.timestamp()) if row.stop_by else ends_at,
        saved_at=row.checkpoint_at.timestamp() if row.checkpoint_at else placed_at,
        licenses=shape.licenses,
        stopping=row.stop_by is not None,
        requeue=row.requeue,
        emergency_id=row.emergency_id,
    )
