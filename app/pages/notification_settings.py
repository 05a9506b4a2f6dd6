"""Which mail server does the site use, and where may it send?"""

from typing import Any

from fastapi import APIRouter, Request, Response

from app.identity.caller import Caller
from app.notifications import choices, deliveries, settings
from app.notifications.schemas import (
    NotificationsSpec,
    TrialMessage,
)
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import link, redirect, render
from app.platform.database import Database
from app.web.context import Db

router = APIRouter(prefix="/settings/notifications")

_LISTS = ("mail_domains", "webhook_hosts")
_SETTINGS = tuple(NotificationsSpec.model_fields)


@router.get("")
def show_settings(request: Request, caller: Who, db: Db) -> Response:
    return _page(request, caller, db)


@router.post("")
def save_settings(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    """With `test`, it then mails the caller."""
    caller.require_admin("change how notifications are sent")
    with form.checking(*_SETTINGS):
        lists = {name: form[name].replace(",", " ").split() for name in _LISTS}
        spec = NotificationsSpec.model_validate({**form.filled(*_SETTINGS), **lists})
        with db.write() as tx:
            settings.save(tx, caller, spec)
        if not form["test"]:
            return redirect(link(router.prefix, saved=1))
        with db.write() as tx:
            deliveries.send_test(tx, caller, TrialMessage())
        return redirect("/notifications/deliveries")
    return _page(request, caller, db, form)


def _page(request: Request, caller: Caller, db: Database, form: Form | None = None) -> Response:
    with db.read() as tx:
        spec = settings.get(tx, caller)
        values = {name: str(value) for name, value in spec if value}
        values |= {name: " ".join(getattr(spec, name)) for name in _LISTS}
        facts: dict[str, Any] = {"spec": spec, "chosen": choices.get(tx, caller)}
        return render(request, tx, "notification_settings.html", form or Form(values), **facts)
