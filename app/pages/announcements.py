"""What is everyone being told?"""

from fastapi import APIRouter, Request, Response

from app.identity.caller import Caller
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import redirect, render
from app.platform.database import Database
from app.status import announcements
from app.status.schemas import MAX_ANNOUNCEMENT_CHARS, NewAnnouncement
from app.web.context import Db

router = APIRouter(prefix="/settings/announcements")


@router.get("")
def show_announcements(request: Request, caller: Who, db: Db) -> Response:
    return _page(request, caller, db, Form())


@router.post("")
def announce(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("make announcements")
    with form.checking(*NewAnnouncement.model_fields):
        new = NewAnnouncement.model_validate(form.filled(*NewAnnouncement.model_fields))
        with db.write() as tx:
            announcements.create(tx, caller, new)
        return redirect(router.prefix)
    return _page(request, caller, db, form)


@router.post("/{id}/end")
def take_down(id: int, caller: Who, db: Db) -> Response:
    with db.write() as tx:
        announcements.take_down(tx, caller, id)
    return redirect(router.prefix)


def _page(request: Request, caller: Caller, db: Database, form: Form) -> Response:
    caller.require_admin("make announcements")
    with db.read() as tx:
        listed = announcements.list_announcements(tx, caller)
        facts = {"listed": listed, "most_chars": MAX_ANNOUNCEMENT_CHARS}
        return render(request, tx, "announcements.html", form, None, **facts)
