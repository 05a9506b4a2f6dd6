"""Who serves people's folders, and how much does the server keep for them?"""

from fastapi import APIRouter, Request, Response

from app.files import settings
from app.files.schemas import FilesSpec
from app.identity.caller import Caller
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import link, redirect, render
from app.platform.database import Database
from app.web.context import Db

router = APIRouter(prefix="/settings/files")

_NAMES = ("agents", "unshared_partitions")
_SINGLE = ("keep_days", "max_size", "user_quota")


@router.get("")
def show_settings(request: Request, caller: Who, db: Db) -> Response:
    return _page(request, caller, db)


@router.post("")
def save_settings(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("change how files are served")
    with form.checking(*FilesSpec.model_fields), db.write() as tx:
        lists = {name: form[name].replace(",", " ").split() for name in _NAMES}
        lists["folders"] = [line.strip() for line in form["folders"].splitlines() if line.strip()]
        settings.save(tx, caller, FilesSpec.model_validate({**form.filled(*_SINGLE), **lists}))
        return redirect(link("/settings/files", saved=1))
    return _page(request, caller, db, form)


def _page(request: Request, caller: Caller, db: Database, form: Form | None = None) -> Response:
    with db.read() as tx:
        spec = settings.get(tx, caller)
        written = spec.model_dump(mode="json")
        values = {name: str(written[name]) for name in _SINGLE}
        values |= {name: " ".join(written[name]) for name in _NAMES}
        values["folders"] = "\n".join(spec.folders)
        return render(request, tx, "file_settings.html", form or Form(values), spec=spec)
