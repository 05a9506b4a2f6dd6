"""Sends the deliveries that are due, outside any transaction and with a thread for each host."""

import json
import logging
import threading
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import func, select, update

from app.identity.models import users
from app.inventory import site
from app.notifications import settings
from app.notifications.kinds import TEST
from app.notifications.models import STOPPED, deliveries, notifications, webhooks
from app.notifications.schemas import NotificationsSpec
from app.platform.database import OUTAGES, Record, Tx
from app.platform.errors import first_line
from app.platform.runtime import Runtime

PAUSES_S = (30, 120, 600, 3600, 4 * 3600, 12 * 3600)
"""After each failed try."""

_LEASE = timedelta(minutes=3)
_MAX_THREADS = 32

_d = deliveries.c
_WHOLE = (
    select(deliveries, *notifications.c["at", "kind", "title", "text", "page", "data"])
    .add_columns(*webhooks.c["url", "secret"], users.c.name.label("user"), users.c.disabled)
    .add_columns(webhooks.c.created_by, STOPPED.label("stopped"))
    .select_from(deliveries)
    .join(notifications)
    .outerjoin(webhooks, webhooks.c.id == _d.webhook_id)
    .outerjoin(users, users.c.id == _d.user_id)
)

log = logging.getLogger(__name__)


class _Try(NamedTuple):
    row: Record
    spec: NotificationsSpec
    site_name: str
    at: datetime


def start(runtime: Runtime) -> list[threading.Thread]:
    """Waits for none of them. Returns those that are at work."""
    with runtime.database.read() as tx:
        due = select(_d.lane).where(_d.waiting, _d.due_at <= tx.now).group_by(_d.lane)
        lanes = tx.run(due.order_by(func.min(_d.due_at))).scalars().all()
        threads: dict[str, threading.Thread] = tx.memo.setdefault(__name__, {})
    for lane in [lane for lane, thread in threads.items() if not thread.is_alive()]:
        del threads[lane]
    for lane in [lane for lane in lanes if lane not in threads][: _MAX_THREADS - len(threads)]:
        threads[lane] = threading.Thread(None, _drain, "notify", (runtime, lane), daemon=True)
        threads[lane].start()
    return list(threads.values())


def _drain(runtime: Runtime, lane: str) -> None:
    """Until it is empty or its host is at fault, in which case the next sweep goes on."""
    from app.notifications.transport import Undelivered  # for a site that sends anything

    try:
        while True:
            with runtime.database.write() as tx:
                claimed = _claim(tx, lane)
            if claimed is None:
                return
            failure = None
            try:
                _send(claimed, runtime.settings.public_url)
            except Undelivered as error:
                failure = error
            except Exception:
                log.exception("Cannot send delivery %s", claimed.row.id)
                failure = Undelivered(
                    "It could not be sent. An admin can find the cause in the log."
                )
            with runtime.database.write() as tx:
                cause = str(failure) if failure else None
                _record(tx, claimed.row, cause, final=bool(failure and failure.final))
            if failure and failure.unreachable:
                return
    except OUTAGES as error:  # the lease runs out, and it is tried again
        log.warning("Notifications cannot use the database: %s", first_line(error))


def _claim(tx: Tx, lane: str) -> _Try | None:
    due = select(_d.id).where(_d.waiting, _d.lane == lane, _d.due_at <= tx.now)
    first = due.order_by(_d.due_at, _d.id).limit(1).with_for_update(skip_locked=True)
    if (number := tx.run(first).scalar()) is None:
        return None
    lease = {"due_at": tx.now + _LEASE, "tries": _d.tries + 1, "tried_at": tx.now}
    tx.run(update(deliveries).where(_d.id == number).values(lease))
    row = tx.run(_WHOLE.where(_d.id == number)).one()
    return _Try(row, settings.read(tx), site.get_site(tx).name, tx.now)


def _send(claimed: _Try, public_url: str | None) -> None:
    from app.notifications import transport

    row, spec = claimed.row, claimed.spec
    problem = (
        settings.host_problem(spec, row.url)
        if row.url
        else settings.mail_problem(spec, row.address)
    )
    if row.stopped:
        problem = f"{row.created_by}, who added this webhook, is no longer an admin."
    if problem or row.disabled:
        raise transport.Undelivered(problem or f"{row.user} has been disabled.", final=True)
    if row.url:
        body = {"type": row.kind, "timestamp": row.at.isoformat(), "site": claimed.site_name}
        body |= {"to": row.user, "title": row.title, "text": row.text, "page": row.page}
        body |= {"url": public_url and public_url + row.page, "data": row.data}
        signed = (row.secret, row.message_id, claimed.at, json.dumps(body).encode())
        transport.call_webhook(spec, row.url, *signed)
        return
    root = public_url or ""
    footer = (
        f"-- \n{claimed.site_name} sent this for its user {row.user}, who chooses what is mailed "
        f"at {root}/notifications/choices"
    )
    text = "\n\n".join(filter(None, [row.title, row.text, root + row.page, footer]))
    letter = (row.message_id, row.at, claimed.site_name, row.address, row.title, text)
    transport.send_mail(spec, transport.Letter(*letter))


def _record(tx: Tx, row: Record, error: str | None, *, final: bool) -> None:
    """A test gets one try, since someone is waiting to hear how it went."""
    again = bool(error) and not final and row.kind != TEST and row.tries <= len(PAUSES_S)
    due_at = tx.now + timedelta(seconds=PAUSES_S[row.tries - 1] if again else 0)
    ours = (_d.id == row.id, _d.message_id == row.message_id, _d.tries == row.tries)
    tx.run(update(deliveries).where(*ours).values(waiting=again, due_at=due_at, error=error))
