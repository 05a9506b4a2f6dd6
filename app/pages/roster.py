"""What would this roster change, and shall it be taken in?"""

import base64
import binascii

from fastapi import APIRouter, Request, Response

from app.directory import roster, settings
from app.directory.schemas import Provider, RosterImport
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import render
from app.platform.database import Database
from app.platform.errors import Invalid
from app.web.context import Db
from app.web.problems import MAX_BODY_BYTES

router = APIRouter(prefix="/people/roster")

_MAX_KEPT_BYTES = MAX_BODY_BYTES // 2
_PROVIDERS: dict[str, Provider] = {"oidc": "oidc", "ldap": "ldap"}


@router.get("")
def show_roster(request: Request, caller: Who, db: Db) -> Response:
    caller.require_admin("import a roster")
    return _page(request, db, Form())


@router.post("")
def import_roster(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("import a roster")
    with form.checking("file", "sign_in"):
        dry_run, sign_in = form["action"] != "import", _PROVIDERS.get(form["sign_in"])
        done = roster.import_roster(db, caller, _file(form), dry_run=dry_run, sign_in=sign_in)
        return _page(request, db, form if dry_run else Form(), done)
    return _page(request, db, form)


def _file(form: Form) -> bytes:
    """A browser forgets the chosen file, so until it is imported the page carries it along."""
    if upload := form.upload:
        kept = upload.data if len(upload.data) <= _MAX_KEPT_BYTES else b""
        form.values |= {"kept": base64.b64encode(kept).decode(), "kept_name": upload.name[:100]}
        return upload.data
    try:
        return base64.b64decode(form["kept"].encode(errors="replace") or b"?", validate=True)
    except binascii.Error:
        raise Invalid("Choose a file.", field="file") from None


def _page(request: Request, db: Database, form: Form, done: RosterImport | None = None) -> Response:
    with db.read() as tx:
        providers = list(filter(settings.read(tx).provider, _PROVIDERS))
        return render(request, tx, "roster.html", form, done=done, providers=providers)
