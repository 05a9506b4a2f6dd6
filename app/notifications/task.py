"""Finds what there is to tell in the other features' tables, and sets it on its way.

So nothing that submits, schedules or approves does any work for it.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import partial

from sqlalchemy import bindparam, delete, func, select

from app.identity.models import audit_entries
from app.jobs.models import job_events
from app.notifications import (
    approval_news,
    event_cursor,
    job_news,
    lab_news,
    posting,
    sending,
    settings,
)
from app.notifications.models import LOCK, deliveries, digests, marks, notifications, told
from app.notifications.notices import Notice
from app.platform.bulk import among
from app.platform.database import OUTAGES, Database, Tx, chunks
from app.platform.isolation import isolating
from app.platform.runtime import Runtime
from app.platform.wakeups import NOTIFY
from app.storage import changes as storage_changes

_LOOK_EVERY = timedelta(seconds=30)
_PRUNE_EVERY = timedelta(hours=1)
_OVERLAP = timedelta(minutes=1)
_RECENT = timedelta(days=3)
"""How far back requests and invoices are looked for. Their keys are kept for twice that."""
_MAX_RUN_S = 3
_ROWS_AT_ONCE = 1000

_GLANCE = select(
    select(func.max(job_events.c.id)).scalar_subquery().label("event_id"),
    select(marks.c.event_id).scalar_subquery().label("read_id"),
    select(marks.c.gaps).scalar_subquery().label("gaps"),
    select(func.max(audit_entries.c.id)).scalar_subquery().label("audit_id"),
    select(digests).where(digests.c.due_at <= bindparam("now")).exists().label("digests"),
    select(deliveries.c.id)
    .where(deliveries.c.waiting, deliveries.c.due_at <= bindparam("now"))
    .exists()
    .label("deliveries"),
)

log = logging.getLogger(__name__)


@dataclass
class _Seen:
    """By this process. Forgetting it costs one more look, and the keys stop any repeat."""

    looked_at: datetime | None = None
    pruned_at: datetime | None = None
    audit_id: int | None = None
    storage: tuple[int, date] | None = None


def run(runtime: Runtime) -> list[threading.Thread]:
    """Returns the threads that go on sending."""
    database = runtime.database
    with database.read() as tx:
        now, glance = tx.now, tx.run(_GLANCE, {"now": tx.now}).one()
        seen: _Seen = tx.memo.setdefault(__name__, _Seen())
    wrote = False
    if glance.gaps or (glance.event_id or 0) > (glance.read_id or 0):
        with _alone("jobs' events"):
            wrote |= _read_events(database)
    is_time = seen.looked_at is None or abs(now - seen.looked_at) >= _LOOK_EVERY
    if is_time or glance.audit_id != seen.audit_id:  # an entry is only a hint to look sooner
        wrote |= _tell(database, lambda tx: approval_news.find(tx, now - _RECENT, 2 * _RECENT))
        wrote |= _tell(
            database, lambda tx: lab_news.issued_invoices(tx, now - _RECENT, 2 * _RECENT)
        )
        seen.audit_id = glance.audit_id
    if is_time:
        since = seen.looked_at - _OVERLAP if seen.looked_at else now - timedelta(days=1)
        wrote |= _tell(database, lambda tx: job_news.nearing_limits(tx, since))
        wrote |= _tell(database, lab_news.spent_budgets)
        wrote |= _check_quotas(database, seen)
        seen.looked_at = now
    if glance.digests:
        with _alone("digests"), database.write() as tx:
            posting.release_digests(tx)
    threads = sending.start(runtime) if wrote or glance.digests or glance.deliveries else []
    if seen.pruned_at is None or abs(now - seen.pruned_at) >= _PRUNE_EVERY:
        seen.pruned_at = None if _prune(database) else now
    return threads


def _read_events(database: Database) -> bool:
    wrote, until = False, time.monotonic() + _MAX_RUN_S
    while time.monotonic() < until:
        with database.read() as tx:
            batch = event_cursor.next_batch(tx)
            found, _ = isolating(partial(_notices_of, tx), batch.ids)
        if batch.after == batch.before:
            return wrote
        with database.write() as tx:
            if not event_cursor.advance(tx, batch):
                return wrote
            posting.post(tx, found)
        wrote |= bool(found)
        if len(batch.ids) < event_cursor.BATCH:
            return wrote
    database.waker.send({NOTIFY})  # after the rest of this run has had its turn
    return wrote


def _notices_of(tx: Tx, event_ids: Sequence[int]) -> list[Notice]:
    return list(job_news.of_events(tx, event_ids))


def _tell(database: Database, find: Callable[[Tx], Iterable[Notice]]) -> bool:
    found: list[Notice] = []
    with _alone("news"):
        with database.read() as tx:
            found = list(find(tx))
        for some in chunks(found, _ROWS_AT_ONCE):
            with database.write() as tx:
                posting.post(tx, some)
    return bool(found)


def _check_quotas(database: Database, seen: _Seen) -> bool:
    with database.read() as tx:
        state = storage_changes.revision(tx), tx.now.date()
    wrote = bool(state[0]) and state != seen.storage and _tell(database, lab_news.full_quotas)
    seen.storage = state
    return wrote


def _prune(database: Database) -> bool:
    """Returns whether there may be more."""
    with database.read() as tx:
        oldest = tx.now - timedelta(days=settings.read(tx).keep_days)
        old = select(notifications.c.id).where(notifications.c.at < oldest)
        ids = tx.run(old.limit(_ROWS_AT_ONCE)).scalars().all()
        spent = select(told.c.key).where(told.c.until < tx.now)
        keys = tx.run(spent.limit(_ROWS_AT_ONCE)).scalars().all()
    if ids or keys:
        with database.write() as tx:
            tx.lock(LOCK)
            tx.run_among(delete(deliveries).where(among(deliveries.c.notification_id)), ids)
            tx.run_among(delete(notifications).where(among(notifications.c.id)), ids)
            tx.run_among(delete(told).where(among(told.c.key), told.c.until < tx.now), keys)
    return _ROWS_AT_ONCE in (len(ids), len(keys))


@contextmanager
def _alone(what: str) -> Iterator[None]:
    """A damaged row of one feature must not silence the others."""
    try:
        yield
    except OUTAGES:
        raise
    except Exception:
        log.exception("Cannot turn %s into notifications", what)
