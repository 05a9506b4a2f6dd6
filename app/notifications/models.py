from datetime import datetime
from typing import Any

from sqlalchemy import Index, exists
from sqlmodel import Field, SQLModel

from app.identity.models import users
from app.platform.tables import big, document, partial_index, reference, serial, table_of

LOCK = "notifications"
SITE = 0
"""In place of a user's id: for the webhooks that hear of the whole site."""


class NotificationChoice(SQLModel, table=True):
    __tablename__ = "notification_choices"

    user_id: int = reference("users.id", primary_key=True)
    kind: str = Field(primary_key=True)
    ways: list[str] = document()


class Webhook(SQLModel, table=True):
    __tablename__ = "webhooks"

    id: int = serial()
    user_id: int = big(index=True)
    url: str
    secret: str
    """Kept as it is, since each delivery is signed with it."""
    kinds: list[str] = document()
    """If there are any, it takes no others."""
    created_by: str
    created_at: datetime


class Notification(SQLModel, table=True):
    __tablename__ = "notifications"
    __table_args__ = (
        Index("ix_notifications_user_id_id", "user_id", "id"),
        partial_index("ix_notifications_unread", "unread", "user_id", "id"),
    )

    id: int = serial()
    user_id: int = big()
    at: datetime = Field(index=True)
    kind: str
    title: str
    text: str
    page: str
    data: dict[str, Any] = document()
    listed: bool
    """Whether the page shows it."""
    unread: bool


class Delivery(SQLModel, table=True):
    __tablename__ = "deliveries"
    __table_args__ = (
        Index("ix_deliveries_user_id_id", "user_id", "id"),
        partial_index("ix_deliveries_waiting", "waiting", "lane", "due_at"),
    )

    id: int = serial()
    notification_id: int = reference("notifications.id", index=True)
    user_id: int = big()
    webhook_id: int | None = reference("webhooks.id", index=True)
    address: str | None
    """Of an e-mail."""
    lane: str
    """The host that takes it. Each lane is sent by a thread of its own."""
    message_id: str
    """The same at each try, so that a receiver can drop a repeat."""
    waiting: bool
    due_at: datetime
    """A worker claims a try by moving this."""
    tries: int
    tried_at: datetime | None
    error: str | None


class Digest(SQLModel, table=True):
    """What came over one person's allowance, counted until it goes out as one message."""

    __tablename__ = "notification_digests"

    user_id: int = big(primary_key=True, sa_column_kwargs={"autoincrement": False})
    due_at: datetime
    counts: dict[str, int] = document()
    listed: bool
    hooked: bool
    addresses: list[str] = document()


class Told(SQLModel, table=True):
    """A thing that has been told, for as long as it could be found again."""

    __tablename__ = "notification_keys"

    key: str = Field(primary_key=True)
    until: datetime = Field(index=True)


class EventMark(SQLModel, table=True):
    """One row: how far the jobs' events have been read."""

    __tablename__ = "notification_marks"

    id: int = serial()
    event_id: int = big()
    gaps: list[list[int]] = document()
    """Each is the first and last of some lower ids that had no row, and when to stop looking."""


choices = table_of(NotificationChoice)
webhooks = table_of(Webhook)
notifications = table_of(Notification)
deliveries = table_of(Delivery)
digests = table_of(Digest)
told = table_of(Told)
marks = table_of(EventMark)

_maker = users.alias("maker")
STOPPED = (webhooks.c.user_id == SITE) & ~exists().where(
    _maker.c.name == webhooks.c.created_by, _maker.c.role == "admin", ~_maker.c.disabled
)
"""A site-wide webhook hears of everyone only while whoever added it is an admin."""
