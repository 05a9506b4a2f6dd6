"""How long is what jobs leave behind kept?"""

from fastapi import APIRouter, Request, Response

from app.identity.caller import Caller
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import link, redirect, render
from app.platform.database import Database
from app.retention import settings
from app.retention.schemas import RetentionSpec
from app.web.context import Db

router = APIRouter(prefix="/settings/retention")


@router.get("")
def show_retention(request: Request, caller: Who, db: Db) -> Response:
    return _page(request, caller, db)


@router.post("")
def save_retention(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin(settings.CHANGE)
    # A blank is refused: taken for the default, it could delete what was meant to be kept.
    typed = {name: form[name] for name in RetentionSpec.model_fields}
    with form.checking(*typed), db.write() as tx:
        settings.save(tx, caller, RetentionSpec.model_validate(typed))
        return redirect(link("/settings/retention", saved=1))
    return _page(request, caller, db, form)


def _page(request: Request, caller: Caller, db: Database, form: Form | None = None) -> Response:
    with db.read() as tx:
        spec = settings.get(tx, caller)
        form = form or Form({name: str(days) for name, days in spec})
        return render(request, tx, "retention.html", form, spec=spec)
