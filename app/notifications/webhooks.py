"""A user's webhooks, and the site's. A URL may hold a secret, so a user's is for them alone."""

import base64
import secrets
from typing import Any

from sqlalchemy import delete, func, insert, select

from app.identity import audit
from app.identity.caller import Caller
from app.notifications import addresses, settings
from app.notifications.models import LOCK, SITE, STOPPED, deliveries, webhooks
from app.notifications.schemas import IssuedWebhook, NewWebhook, NotificationsSpec, WebhookView
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Invalid, NotFound

MAX_WEBHOOKS = 10
"""For one user, or for the site."""
SECRET_PREFIX = "whsec_"

_w = webhooks.c
_HOOKS = select(webhooks, STOPPED.label("stopped"))


def list_webhooks(tx: Tx, caller: Caller) -> list[WebhookView]:
    spec, query = settings.read(tx), _HOOKS.where(_w.user_id.in_(_owners(caller)))
    return [WebhookView(**_fields(spec, row)) for row in tx.run(query.order_by(_w.id))]


def create(tx: Tx, caller: Caller, new: NewWebhook) -> IssuedWebhook:
    if new.site_wide:
        caller.require_admin("add a site-wide webhook")
        caller.require_lasting("add a site-wide webhook")
    tx.lock(LOCK)
    spec, owner = settings.read(tx), SITE if new.site_wide else caller.id
    if problem := settings.host_problem(spec, new.url):
        raise Invalid(problem, field="url")
    if tx.run(select(func.count()).where(_w.user_id == owner)).scalar_one() >= MAX_WEBHOOKS:
        raise Conflict(f"There are {MAX_WEBHOOKS} already. Remove one first.", field="url")
    values = {"user_id": owner, "url": new.url, "kinds": list(dict.fromkeys(new.kinds))}
    values |= {"secret": SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()}
    values |= {"created_by": caller.name, "created_at": tx.now}
    row = tx.run(insert(webhooks).returning(webhooks), values).one()
    _audit(tx, caller, "add", row)
    return IssuedWebhook(**_fields(spec, row), stopped=False)


def remove(tx: Tx, caller: Caller, number: int) -> None:
    """With its deliveries, sent or not."""
    tx.lock(LOCK)
    row = require(tx, caller, number)
    tx.run(delete(deliveries).where(deliveries.c.webhook_id == number))
    tx.run(delete(webhooks).where(_w.id == number))
    _audit(tx, caller, "remove", row)


def require(tx: Tx, caller: Caller, number: int) -> Record:
    query = select(webhooks).where(_w.id == number, _w.user_id.in_(_owners(caller)))
    if row := tx.run(query).first():
        return row
    raise NotFound(f"You have no webhook {number}.")


def _owners(caller: Caller) -> list[int]:
    return [caller.id, SITE] if caller.is_admin else [caller.id]


def _fields(spec: NotificationsSpec, row: Record) -> dict[str, Any]:
    allowed = settings.host_problem(spec, row.url) is None
    return row._asdict() | {"site_wide": row.user_id == SITE, "allowed": allowed}


def _audit(tx: Tx, caller: Caller, action: str, row: Record) -> None:
    detail = {"host": addresses.target_of(row.url).origin, "site_wide": row.user_id == SITE}
    audit.record(tx, caller, f"webhook.{action}", str(row.id), **detail)
