"""What became of each e-mail and webhook, and tests of either."""

from typing import Any

from sqlalchemy import ColumnElement, Select, func, select

from app.identity.caller import Caller
from app.identity.models import users
from app.inventory import site
from app.notifications import choices, posting, settings, webhooks
from app.notifications.kinds import TEST
from app.notifications.models import LOCK, deliveries, notifications
from app.notifications.posting import Message
from app.notifications.schemas import DeliveryState, DeliveryView, TrialMessage
from app.platform import paging
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, NotFound, Throttled
from app.platform.schemas import Page
from app.platform.wakeups import NOTIFY

MAX_TESTS = 10
"""For one user in the allowance's window."""

_MAX_TRIES = 20

_d, _n = deliveries.c, notifications.c
_ROWS = (
    select(deliveries, *_n["at", "kind", "title"], users.c.name.label("user"))
    .join(notifications)
    .outerjoin(users, users.c.id == _d.user_id)
)
IN_STATE: dict[DeliveryState, ColumnElement[bool]] = {
    "waiting": _d.waiting,
    "sent": ~_d.waiting & _d.error.is_(None),
    "failed": ~_d.waiting & _d.error.is_not(None),
}


def list_deliveries(
    tx: Tx,
    caller: Caller,
    limit: int,
    cursor: str | None = None,
    *,
    state: DeliveryState | None = None,
    everyone: bool = False,
) -> Page[DeliveryView]:
    if everyone:
        caller.require_admin("see everyone's deliveries")
    query = _ROWS if everyone else _ROWS.where(_d.user_id == caller.id)
    if state:
        query = query.where(IN_STATE[state])
    return paging.newest_first(tx, query, _d.id, limit, cursor, _view)


def get(tx: Tx, caller: Caller, number: int) -> DeliveryView:
    if row := tx.run(_visible(caller).where(_d.id == number)).first():
        return _view(row)
    raise NotFound(f"You have no delivery {number}.")


def retry(tx: Tx, caller: Caller, number: int) -> DeliveryView:
    tx.lock(LOCK)
    found = get(tx, caller, number)
    if found.state != "failed":
        raise Conflict(f"Delivery {number} has not failed. It is {found.state}.")
    if found.tries >= _MAX_TRIES:
        raise Conflict(f"Delivery {number} has been tried {_MAX_TRIES} times, which is the most.")
    tx.update_all(deliveries, {number: {"waiting": True, "due_at": tx.now}})
    tx.wake(NOTIFY)
    return get(tx, caller, number)


def send_test(tx: Tx, caller: Caller, asked: TrialMessage) -> DeliveryView:
    """A worker sends it like any other, since the password and the route out are the workers'."""
    tx.lock(LOCK)
    title = f"A test from {site.get_site(tx).name}"
    message = Message(caller.id, TEST, title, f"{caller.name} asked for it.", "/notifications", {})
    if asked.webhook:
        hook = webhooks.require(tx, caller, asked.webhook)
        problem = settings.host_problem(settings.read(tx), hook.url)
        message = message._replace(user_id=hook.user_id, hooks=[hook])
    else:
        own = choices.get(tx, caller)
        problem, message = own.mail_problem, message._replace(addresses=[own.email or ""])
    if problem:
        raise Conflict(problem)
    recent = (_n.user_id == message.user_id, _n.kind == TEST, _n.at > tx.now - posting.WINDOW)
    if tx.run(select(func.count()).where(*recent)).scalar_one() >= MAX_TESTS:
        wait_s = int(posting.WINDOW.total_seconds())
        raise Throttled(
            f"You may send {MAX_TESTS} tests in {wait_s // 60} minutes.", retry_after_s=wait_s
        )
    (made,) = posting.store(tx, [message])
    tx.wake(NOTIFY)
    return _view(tx.run(_ROWS.where(_d.notification_id == made)).one())


def _visible(caller: Caller) -> Select[*tuple[Any, ...]]:
    return _ROWS if caller.is_admin else _ROWS.where(_d.user_id == caller.id)


def _view(row: Record) -> DeliveryView:
    return DeliveryView(
        **row._mapping,
        way="webhook" if row.webhook_id else "email",
        to=row.address or row.lane,
        webhook=row.webhook_id,
        state="waiting" if row.waiting else "failed" if row.error else "sent",
        next_try_at=row.due_at if row.waiting else None,
    )
