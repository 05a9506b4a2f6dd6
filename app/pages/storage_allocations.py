"""Who was given which path, who asks for more, and what belongs to nobody?"""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from app.formats.sizes import format_size
from app.identity.caller import Caller
from app.inventory import site
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import link, redirect
from app.pages.storage_frame import entered, page, rows
from app.platform.database import Database
from app.platform.tables import MAX_ID
from app.storage import access, allocations, overview, paths, requests, tiers
from app.storage.schemas import AllocationEnd, AllocationView, Answer, Approval, Link, NewAllocation
from app.web.context import Db

router = APIRouter()

Id = Annotated[int, Path(ge=0, le=MAX_ID)]

_ALLOCATION = ("account", "tier", "path", "size_bytes", "starts_on")
_APPROVAL = ("path", "size_bytes", "starts_on", "answer")
_LINK = ("tier", "name", "path")


@router.get("/allocations")
def show_allocations(request: Request, caller: Who, db: Db) -> Response:
    """The address may fill the form."""
    return _allocations(request, db, caller, Form(dict(request.query_params)))


@router.post("/allocations")
def allocate(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("allocate storage")
    with form.checking(*_ALLOCATION, aliases={"ends_on": "starts_on"}):
        with db.write() as tx:
            if form["action"] == "end":
                fields = entered(form, "tier", "path") | {"ends_on": form["starts_on"] or None}
                made = allocations.end(tx, caller, AllocationEnd.model_validate(fields))
            else:
                new = NewAllocation.model_validate(entered(form, *_ALLOCATION))
                made = allocations.allocate(tx, caller, new)
        return _allocations(request, db, caller, Form(), made)
    return _allocations(request, db, caller, form)


@router.post("/allocations/{id}/remove")
def remove_allocation(id: Id, caller: Who, db: Db) -> Response:
    with db.write() as tx:
        allocations.remove(tx, caller, id)
    return redirect("/storage/allocations")


@router.get("/requests/{id}")
def show_request(id: Id, request: Request, caller: Who, db: Db) -> Response:
    return _request(request, db, caller, id, None)


@router.post("/requests/{id}")
def answer_request(id: Id, request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("answer a storage request")
    with form.checking(*_APPROVAL):
        with db.write() as tx:
            if form["action"] == "refuse":
                done = requests.refuse(tx, caller, id, Answer(**form.filled("answer")))
            else:
                done = requests.approve(tx, caller, id, Approval(**entered(form, *_APPROVAL)))
        return _request(request, db, caller, id, None, done.warnings)
    return _request(request, db, caller, id, form)


@router.post("/requests/{id}/withdraw")
def withdraw_request(id: Id, caller: Who, db: Db) -> Response:
    with db.write() as tx:
        return redirect(link("/storage", account=requests.withdraw(tx, caller, id).account))


@router.get("/unowned")
def show_unowned(request: Request, caller: Who, db: Db) -> Response:
    return _unowned(request, db, caller, Form(dict(request.query_params)))


@router.post("/links")
def link_name(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("link a name to a path")
    with form.checking(*_LINK):
        with db.write() as tx:
            paths.link(tx, caller, Link.model_validate({"path": None} | entered(form, *_LINK)))
        return redirect("/storage/unowned")
    return _unowned(request, db, caller, form)


def _allocations(
    request: Request, db: Database, caller: Caller, form: Form, made: AllocationView | None = None
) -> Response:
    access.require_overseer(caller, "every lab's allocations")
    with db.read() as tx:
        history = rows(request, allocations.list_allocations(tx, caller, None))
        return page(request, tx, "storage_allocations.html", form, history=history, made=made)


def _request(
    request: Request,
    db: Database,
    caller: Caller,
    number: int,
    form: Form | None,
    warnings: list[str] | None = None,
) -> Response:
    with db.read() as tx:
        asked = requests.get(tx, caller, number)
        tier, granted = tiers.require(tx, asked.tier), {asked.path or "": asked.size_bytes}
        held = overview.list_paths(tx, caller, asked.account)
        return page(
            request,
            tx,
            "storage_request.html",
            form or Form({"path": asked.path or "", "size_bytes": format_size(asked.size_bytes)}),
            asked=asked,
            held=next((p for p in held if (p.tier, p.path) == (asked.tier, asked.path)), None),
            tier=tier,
            would_allocate=allocations.allocated_bytes(tier, site.today(tx), granted),
            warnings=warnings,
        )


def _unowned(request: Request, db: Database, caller: Caller, form: Form) -> Response:
    with db.read() as tx:
        found = overview.list_unowned(tx, caller)
        return page(
            request,
            tx,
            "storage_unowned.html",
            form,
            unowned=rows(request, found),
            count=len(found),
            total_bytes=sum(each.used_bytes for each in found),
        )
