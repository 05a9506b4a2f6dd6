"""What does this file of readings say, and shall it be taken in?"""

import base64
import binascii
import gzip

from fastapi import APIRouter, Request, Response

from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.storage_frame import entered, page
from app.platform.errors import Invalid
from app.storage import importing
from app.storage.schemas import ImportOptions
from app.web.context import Db
from app.web.problems import MAX_BODY_BYTES

router = APIRouter(prefix="/import")

_OPTIONS = ("tier", "day", "unit", "dates", "under", "quota_type")
_MAX_KEPT_CHARS = MAX_BODY_BYTES - (64 << 10)


@router.get("")
def show_import(request: Request, caller: Who, db: Db) -> Response:
    caller.require_admin("import storage readings")
    with db.read() as tx:
        return page(request, tx, "storage_import.html", done=None)


@router.post("")
def import_readings(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    """A browser forgets the chosen file, so until it is imported the page carries it along."""
    caller.require_admin("import storage readings")
    done = None
    with form.checking("file", *_OPTIONS):
        data = _file(form)
        options = ImportOptions(**entered(form, *_OPTIONS), dry_run=form["action"] != "import")
        done = importing.import_file(db, caller, data, options)
        form = form if done.dry_run else Form()
    with db.read() as tx:
        return page(request, tx, "storage_import.html", form, done=done)


def _file(form: Form) -> bytes:
    if form.upload:
        data = form.upload.data
        packed = data if data.startswith(b"\x1f\x8b") else gzip.compress(data, 1)
        kept = base64.b64encode(packed).decode()
        form.values["kept"] = kept if len(kept) <= _MAX_KEPT_CHARS else ""
        form.values["kept_name"] = form.upload.name[:100]
        return data
    try:
        if data := base64.b64decode(form["kept"].encode(errors="replace")):
            return data
    except binascii.Error:
        form.values["kept"] = ""
    raise Invalid("Choose a file.", field="file")
