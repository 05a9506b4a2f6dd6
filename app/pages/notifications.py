"""What has happened that I should know of, how am I told, and did it arrive?"""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response

from app.identity import users
from app.identity.caller import Caller
from app.identity.schemas import UserChange
from app.notifications import choices, deliveries, views, webhooks
from app.notifications.kinds import KINDS, WAYS
from app.notifications.schemas import (
    DeliveryState,
    IssuedWebhook,
    NewChoices,
    NewWebhook,
    Reading,
    TrialMessage,
)
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import link, redirect, render
from app.platform.database import Database
from app.platform.tables import MAX_ID
from app.web.context import Db

router = APIRouter()

Id = Annotated[int, Path(ge=1, le=MAX_ID)]

_ROWS_SHOWN = 50
_CHOICES, _DELIVERIES = "/notifications/choices", "/notifications/deliveries"


@router.get("/notifications")
def show_notifications(
    request: Request, caller: Who, db: Db, unread: bool = False, cursor: str | None = None
) -> Response:
    with db.read() as tx:
        return render(
            request,
            tx,
            "notifications.html",
            page=views.list_notifications(tx, caller, _ROWS_SHOWN, cursor, unread=unread),
            only_unread=unread,
            count=views.unread_count(tx, caller.id),
            chosen=choices.get(tx, caller),
        )


@router.post("/notifications/read")
def mark_read(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    """Goes back to the list as it was filtered."""
    with form.checking():
        which = Reading.model_validate(
            {"ids": [form["id"]]} if form["id"] else form.filled("up_to")
        )
        with db.write() as tx:
            views.mark_read(tx, caller, which)
    if form.refusal:
        raise form.refusal
    kept = {name: request.query_params.get(name) for name in ("unread", "cursor")}
    return redirect(link("/notifications", **kept))


@router.post("/notifications/{id}/open")
def follow(id: Id, caller: Who, db: Db) -> Response:
    with db.write() as tx:
        return redirect(views.follow(tx, caller, id))


@router.get(_CHOICES)
def show_choices(request: Request, caller: Who, db: Db) -> Response:
    return _choices(request, caller, db, Form())


@router.post(_CHOICES)
def choose(caller: Who, db: Db, form: Posted) -> Response:
    ways = {kind: [way for way in WAYS if form[f"{kind}.{way}"]] for kind in KINDS}
    with db.write() as tx:
        choices.change(tx, caller, NewChoices(ways=ways))
    return redirect(link(_CHOICES, saved=1))


@router.post("/notifications/address")
def set_address(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    with form.checking("email"):
        change = UserChange(email=form["email"].strip() or None)
        with db.write() as tx:
            users.change_user(tx, caller, caller.name, change)
        return redirect(link(_CHOICES, saved=1))
    return _choices(request, caller, db, form)


@router.post("/notifications/webhooks")
def add_webhook(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    """Answers with the page, since a redirect could only carry the secret in its address."""
    with form.checking("url"):
        new = NewWebhook(
            url=form["url"].strip(),
            site_wide=bool(form["site_wide"]),
            kinds=[kind for kind in KINDS if form[f"only.{kind}"]],
        )
        with db.write() as tx:
            issued = webhooks.create(tx, caller, new)
        return _choices(request, caller, db, Form(), issued)
    return _choices(request, caller, db, form)


@router.post("/notifications/webhooks/{id}/remove")
def remove_webhook(id: Id, caller: Who, db: Db) -> Response:
    with db.write() as tx:
        webhooks.remove(tx, caller, id)
    return redirect(_CHOICES)


@router.post("/notifications/test")
def send_test(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    with form.checking():
        with db.write() as tx:
            made = deliveries.send_test(
                tx, caller, TrialMessage.model_validate(form.filled("webhook"))
            )
        return redirect(link(_DELIVERIES, everyone=int(made.user is None)))
    return _choices(request, caller, db, form)


@router.get(_DELIVERIES)
def show_deliveries(
    request: Request,
    caller: Who,
    db: Db,
    state: DeliveryState | None = None,
    everyone: bool = False,
    cursor: str | None = None,
) -> Response:
    with db.read() as tx:
        page = deliveries.list_deliveries(
            tx, caller, _ROWS_SHOWN, cursor, state=state, everyone=everyone
        )
        facts: dict[str, Any] = {"state": state, "everyone": everyone, "refresh_ms": 3000}
        return render(request, tx, "notification_deliveries.html", page=page, **facts)


@router.post(_DELIVERIES + "/{id}/retry")
def retry(id: Id, caller: Who, db: Db) -> Response:
    with db.write() as tx:
        again = deliveries.retry(tx, caller, id)
    return redirect(link(_DELIVERIES, everyone=int(again.user != caller.name)))


def _choices(
    request: Request, caller: Caller, db: Database, form: Form, issued: IssuedWebhook | None = None
) -> Response:
    with db.read() as tx:
        chosen = choices.get(tx, caller)
        form.values.setdefault("email", chosen.email or "")
        return render(
            request,
            tx,
            "notification_choices.html",
            form,
            chosen=chosen,
            hooks=webhooks.list_webhooks(tx, caller),
            kinds=KINDS,
            issued=issued,
        )
