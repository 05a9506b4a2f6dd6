"""A user's own notifications, as the page lists them."""

from sqlalchemy import bindparam, func, select, update

from app.identity.caller import Caller
from app.notifications.models import notifications
from app.notifications.schemas import NotificationView, Reading, Unread
from app.platform import paging
from app.platform.database import Tx
from app.platform.errors import NotFound
from app.platform.schemas import MAX_LIMIT, Page

_n = notifications.c
_UNREAD = select(func.count()).select_from(
    select(_n.id).where(_n.unread, _n.user_id == bindparam("reader")).limit(MAX_LIMIT).subquery()
)


def unread_count(tx: Tx, user_id: int) -> int:
    return tx.run(_UNREAD, {"reader": user_id}).scalar() or 0


def list_notifications(
    tx: Tx, caller: Caller, limit: int, cursor: str | None = None, *, unread: bool = False
) -> Page[NotificationView]:
    query = select(notifications).where(_n.user_id == caller.id, _n.unread if unread else _n.listed)
    return paging.newest_first(
        tx, query, _n.id, limit, cursor, lambda row: NotificationView(**row._mapping)
    )


def mark_read(tx: Tx, caller: Caller, which: Reading) -> Unread:
    change = update(notifications).where(_n.unread, _n.user_id == caller.id)
    if which.ids is not None:
        change = change.where(_n.id.in_(which.ids))
    if which.up_to:
        change = change.where(_n.id <= which.up_to)
    tx.run(change.values(unread=False))
    return Unread(unread=unread_count(tx, caller.id))


def follow(tx: Tx, caller: Caller, number: int) -> str:
    """Marks it read, and returns the page that it is about."""
    its = update(notifications).where(_n.id == number, _n.user_id == caller.id)
    page: str | None = tx.run(its.values(unread=False).returning(_n.page)).scalar()
    if page is None:
        raise NotFound(f"You have no notification {number}.")
    return page
