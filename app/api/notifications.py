from typing import Annotated

from fastapi import APIRouter, Path

from app.api.access import Cursor, Limit, Who
from app.notifications import choices, deliveries, settings, views, webhooks
from app.notifications.schemas import (
    Choices,
    DeliveryState,
    DeliveryView,
    IssuedWebhook,
    NewChoices,
    NewWebhook,
    NotificationsSpec,
    NotificationView,
    Reading,
    TrialMessage,
    Unread,
    WebhookView,
)
from app.platform.schemas import DEFAULT_LIMIT, Page, slice_page
from app.platform.tables import MAX_ID
from app.web.context import Db

router = APIRouter(tags=["notifications"])

Id = Annotated[int, Path(ge=0, le=MAX_ID)]


@router.get("/notifications")
def list_notifications(
    caller: Who, db: Db, unread: bool = False, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[NotificationView]:
    """The caller's own, newest first. With `unread`, only those."""
    with db.read() as tx:
        return views.list_notifications(tx, caller, limit, cursor, unread=unread)


@router.post("/notifications/read")
def mark_notifications_read(caller: Who, db: Db, which: Reading | None = None) -> Unread:
    """Marks some or all of the caller's as read, and answers how many are left."""
    with db.write() as tx:
        return views.mark_read(tx, caller, which or Reading())


@router.get("/notifications/choices")
def get_notification_choices(caller: Who, db: Db) -> Choices:
    """Which kinds reach the caller by which way."""
    with db.read() as tx:
        return choices.get(tx, caller)


@router.patch("/notifications/choices")
def change_notification_choices(new: NewChoices, caller: Who, db: Db) -> Choices:
    """Sets the ways of some kinds. A job's `mail_type` overrides the choice of e-mail."""
    with db.write() as tx:
        return choices.change(tx, caller, new)


@router.post("/notifications/test", status_code=202)
def send_test_notification(caller: Who, db: Db, asked: TrialMessage | None = None) -> DeliveryView:
    """Queues a test, by e-mail or to a webhook. Its delivery then says how it went."""
    with db.write() as tx:
        return deliveries.send_test(tx, caller, asked or TrialMessage())


@router.get("/notifications/deliveries")
def list_deliveries(
    caller: Who,
    db: Db,
    state: DeliveryState | None = None,
    everyone: bool = False,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[DeliveryView]:
    """What became of the caller's e-mails and webhooks, newest first. `everyone` is for admins."""
    with db.read() as tx:
        return deliveries.list_deliveries(tx, caller, limit, cursor, state=state, everyone=everyone)


@router.get("/notifications/deliveries/{id}")
def get_delivery(id: Id, caller: Who, db: Db) -> DeliveryView:
    """What became of one e-mail or webhook."""
    with db.read() as tx:
        return deliveries.get(tx, caller, id)


@router.post("/notifications/deliveries/{id}/retry")
def retry_delivery(id: Id, caller: Who, db: Db) -> DeliveryView:
    """Queues again one that has failed."""
    with db.write() as tx:
        return deliveries.retry(tx, caller, id)


@router.get("/webhooks")
def list_webhooks(
    caller: Who, db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[WebhookView]:
    """The caller's own and, for an admin, the site-wide ones."""
    with db.read() as tx:
        return slice_page(webhooks.list_webhooks(tx, caller), limit, cursor)


@router.post("/webhooks", status_code=201)
def add_webhook(new: NewWebhook, caller: Who, db: Db) -> IssuedWebhook:
    """Its host must be one that an admin allows. Only this answer holds its signing secret."""
    with db.write() as tx:
        return webhooks.create(tx, caller, new)


@router.delete("/webhooks/{id}", status_code=204)
def remove_webhook(id: Id, caller: Who, db: Db) -> None:
    """Removes it with its deliveries, sent or not."""
    with db.write() as tx:
        webhooks.remove(tx, caller, id)


@router.get("/settings/notifications")
def get_notification_settings(caller: Who, db: Db) -> NotificationsSpec:
    """For admins: the mail server, and where mail and webhooks may go."""
    with db.read() as tx:
        return settings.get(tx, caller)


@router.put("/settings/notifications")
def set_notification_settings(spec: NotificationsSpec, caller: Who, db: Db) -> NotificationsSpec:
    """For admins. A setting that is left out goes back to its default."""
    with db.write() as tx:
        settings.save(tx, caller, spec)
        return spec
