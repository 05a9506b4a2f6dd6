"""Deletes what has expired, and gives up orders that make no progress."""

from datetime import datetime, timedelta

from sqlalchemy import exists, func, select

from app.files import bundles as kept
from app.files import orders
from app.files.models import bundles, file_orders, job_inputs
from app.jobs.models import jobs
from app.platform.database import Record, Tx
from app.platform.runtime import Runtime

_AT_A_TIME = 500
_LOOK_AGAIN = timedelta(minutes=10)
_UNANSWERED = "The agent that serves people's folders stopped answering."


def run(runtime: Runtime) -> None:
    while _is_due(runtime):
        with runtime.database.write() as tx:
            tx.lock(kept.LOCK)
            given_up, blob_keys = _give_up_orders(tx), _expire(tx)
        for key in given_up:
            runtime.blobs.delete_under(orders.pieces_key(key))
        runtime.blobs.delete(*blob_keys)


def _is_due(runtime: Runtime) -> bool:
    with runtime.database.read() as tx:
        first, second = (exists().where(t.c.expires_at < tx.now) for t in (bundles, file_orders))
        return bool(tx.run(select(first | second)).scalar())


def _give_up_orders(tx: Tx) -> list[str]:
    query = select(*file_orders.c["key", "bundle_id"]).where(file_orders.c.expires_at < tx.now)
    rows = tx.run(query.limit(_AT_A_TIME)).all()
    for row in rows:
        orders.end_copy(tx, row, _UNANSWERED if row.bundle_id else None)
    return [row.key for row in rows]


def _expire(tx: Tx) -> list[str]:
    due = tx.run(kept.BRIEFLY.where(bundles.c.expires_at < tx.now).limit(_AT_A_TIME)).all()
    later = {row.id: at for row in due if (at := _wanted_until(tx, row)) and at > tx.now}
    tx.update_all(bundles, {key: {"expires_at": at} for key, at in later.items()})
    return kept.remove(tx, [row for row in due if row.id not in later])


def _wanted_until(tx: Tx, bundle: Record) -> datetime | None:
    """An input stays while a job may need it, and an upload long enough to run that job again."""
    if bundle.error or bundle.kind == "results":
        return None
    using = select(func.count() - func.count(jobs.c.ended_at), func.max(jobs.c.ended_at))
    using = using.join_from(job_inputs, jobs, kept.SERVES_JOB)
    unended, last_end = tx.run(using.where(job_inputs.c.bundle_id == bundle.id)).one()
    if unended:
        return tx.now + _LOOK_AGAIN
    return kept.kept_until(tx, last_end) if last_end and bundle.kind == "upload" else None
