"""Notices that admins put at the top of every page."""

from typing import get_args

from sqlalchemy import or_, select, update

from app.identity import audit
from app.identity.caller import Caller
from app.inventory import site
from app.platform import counters
from app.platform.database import Tx
from app.platform.errors import Conflict, Invalid, NotFound
from app.status.models import Announcement, announcements
from app.status.schemas import AnnouncementView, Level, NewAnnouncement

MAX_OPEN = 20
_NAME = "announcements"


def current(tx: Tx) -> list[AnnouncementView]:
    """The gravest first. Every page asks, so it costs no query until one is changed."""
    shown = [each for each in _open(tx) if each.shown_from <= tx.now]
    return sorted(shown, key=lambda each: -get_args(Level).index(each.level))


def list_announcements(tx: Tx, caller: Caller) -> list[AnnouncementView]:
    """An admin also sees those that are still to come."""
    return _open(tx) if caller.is_admin else current(tx)


def create(tx: Tx, caller: Caller, new: NewAnnouncement) -> AnnouncementView:
    caller.require_admin("make announcements")
    tx.lock(_NAME)
    since = site.read_moment(tx, new.shown_from, "shown_from")
    until = site.read_moment(tx, new.shown_until, "shown_until") if new.shown_until else None
    if until and until <= max(since, tx.now):
        message = "It would never be shown. Give an end that is after its start, and still to come."
        raise Invalid(message, field="shown_until")
    if len(_open(tx)) >= MAX_OPEN:
        raise Conflict(f"There are {MAX_OPEN} announcements already. Take one down first.")
    row = Announcement(
        text=new.text, level=new.level, shown_from=since, shown_until=until, author=caller.name
    )
    tx.add(row)
    tx.flush()
    view = AnnouncementView(**row.model_dump())
    detail = view.model_dump(mode="json", exclude={"id", "author"})
    audit.record(tx, caller, "announcement.create", str(view.id), **detail)
    counters.outdate(tx, _NAME)
    return view


def take_down(tx: Tx, caller: Caller, announcement_id: int) -> None:
    caller.require_admin("take announcements down")
    tx.lock(_NAME)
    if announcement_id not in [each.id for each in _open(tx)]:
        raise NotFound(f"There is no announcement {announcement_id}, or it has ended.")
    this = announcements.c.id == announcement_id
    tx.run(update(announcements).where(this).values(shown_until=tx.now))
    audit.record(tx, caller, "announcement.end", str(announcement_id))
    counters.outdate(tx, _NAME)


def _open(tx: Tx) -> list[AnnouncementView]:
    known = counters.cached(tx, _NAME, _read)
    return [each for each in known if each.shown_until is None or each.shown_until > tx.now]


def _read(tx: Tx) -> list[AnnouncementView]:
    until = announcements.c.shown_until
    query = select(announcements).where(or_(until.is_(None), until > tx.now))
    rows = tx.run(query.order_by(announcements.c.shown_from, announcements.c.id))
    return [AnnouncementView(**row._mapping) for row in rows]
