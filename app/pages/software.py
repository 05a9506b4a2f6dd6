"""Which applications does the site offer, and what does each need?"""

from typing import Any

from fastapi import APIRouter, Request, Response

from app.identity.caller import Caller
from app.inventory import catalog
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import redirect, render
from app.platform.database import Database
from app.platform.schemas import DEFAULT_LIMIT, slice_page
from app.policy import versions
from app.scheduling import software
from app.software import site_entries
from app.software.schemas import SoftwareSpec
from app.web.context import Db

router = APIRouter(prefix="/software")

_FIELDS = tuple(SoftwareSpec.model_fields)


@router.get("")
def show_software(request: Request, db: Db, q: str = "", cursor: str | None = None) -> Response:
    with db.read() as tx:
        page = slice_page(software.list_software(tx, q), DEFAULT_LIMIT, cursor)
        total = len(site_entries.names(tx))
        return render(request, tx, "software.html", Form({"q": q}), page=page, total=total)


@router.get("/edit")
def show_form(request: Request, caller: Who, db: Db, name: str = "") -> Response:
    form = Form()
    if name:
        with db.read() as tx:
            spec = site_entries.require(tx, name)
        form.values = {key: str(value or "") for key, value in spec} | {"was": spec.name}
    return _form_page(request, caller, db, form)


@router.post("/edit")
def save_software(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    given: dict[str, Any] = form.filled(*_FIELDS) | {"name": form["was"] or form["name"].strip()}
    with form.checking(*_FIELDS), db.write() as tx:
        save = site_entries.save if form["was"] else site_entries.create
        save(tx, caller, SoftwareSpec(**given))
        return redirect("/software")
    return _form_page(request, caller, db, form)


@router.post("/{name}/remove")
def remove_software(name: str, caller: Who, db: Db) -> Response:
    with db.write() as tx:
        site_entries.remove(tx, caller, name)
    return redirect("/software")


def _form_page(request: Request, caller: Caller, db: Database, form: Form) -> Response:
    caller.require_admin("change the list of software")
    with db.read() as tx:
        return render(
            request,
            tx,
            "software_edit.html",
            form,
            images=sorted({node.image for node in catalog.load(tx).nodes.values() if node.image}),
            licenses=sorted(versions.in_force(tx).policy.licenses),
        )
