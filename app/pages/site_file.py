"""What would this site file change?"""

import hashlib
import json
from functools import partial

from fastapi import APIRouter, Request, Response

from app.identity.caller import Caller
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import link, redirect, render
from app.platform.database import Database
from app.platform.errors import Conflict, Invalid
from app.site import applying, snapshot
from app.site.applying import Applied
from app.site.document import read_site_file
from app.web.context import Db

router = APIRouter()


@router.get("/site.toml")
def export_site(caller: Who, db: Db) -> Response:
    with db.read() as tx:
        text = snapshot.export_site(tx, caller)
    saved_as = {"Content-Disposition": 'attachment; filename="site.toml"'}
    return Response(text, media_type="text/plain", headers=saved_as)


@router.get("/file")
def show_file(request: Request, caller: Who, db: Db) -> Response:
    with db.read() as tx:
        text = snapshot.export_site(tx, caller)
    return _page(request, db, Form({"text": text}))


@router.post("/file")
def apply_file(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    """Applies only a difference that has been shown, and otherwise shows it."""
    caller.require_admin("apply a site file")
    found = None
    with form.checking(aliases={"file": "text"}):
        if form.upload:
            form.values |= {"text": _decoded(form.upload.data), "seen": ""}
        found = _apply(db, caller, form, rehearsal=True)
        if form["seen"]:
            _apply(db, caller, form, rehearsal=False)
            return redirect(link("/settings", saved="the site file"))
    return _page(request, db, form, found)


def _apply(db: Database, caller: Caller, form: Form, *, rehearsal: bool) -> Applied:
    file = read_site_file(form["text"])
    with db.write(rehearsal=rehearsal) as tx:
        applied = applying.apply_site_file(tx, caller, file)
        if not rehearsal and _digest(applied) != form["seen"]:
            raise Conflict("The site or the text has changed, so look at the difference again.")
    return applied


def _digest(applied: Applied) -> str:
    return hashlib.sha256(applied.model_dump_json(include={"differences"}).encode()).hexdigest()


def _decoded(data: bytes) -> str:
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid("That file is not UTF-8 text. Save it as such.", field="file") from None


def _page(request: Request, db: Database, form: Form, found: Applied | None = None) -> Response:
    with db.read() as tx:
        seen, written = found and _digest(found), partial(json.dumps, ensure_ascii=False)
        return render(
            request, tx, "settings_file.html", form, found=found, seen=seen, written=written
        )
