"""Which agents speak for which nodes, for admins."""

from fastapi import APIRouter, Request, Response

from app.identity.caller import Caller
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import redirect, render
from app.platform.database import Database
from app.scheduling import enrolment
from app.scheduling.enrolment import EnrolledAgent, Enrolment
from app.web.context import Db, base_url

router = APIRouter(prefix="/agents")

PAGE_SIZE = 100


@router.get("")
def show_agents(request: Request, caller: Who, db: Db, nodes: str = "") -> Response:
    return _page(request, caller, db, Form({"nodes": nodes}))


@router.post("")
def enrol_agent(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    """Answers with the page, since a redirect could only carry the token in its address."""
    caller.require_admin("enrol agents")
    with form.checking("nodes", "name"):
        asked = Enrolment.model_validate(form.filled("nodes", "name"))
        with db.write() as tx:
            enrolled = enrolment.enrol(tx, caller, asked)
        return _page(request, caller, db, Form(), enrolled)
    return _page(request, caller, db, form)


@router.post("/{name}/revoke")
def revoke_agent(name: str, caller: Who, db: Db) -> Response:
    with db.write() as tx:
        enrolment.revoke(tx, caller, name)
    return redirect("/agents")


def _page(
    request: Request, caller: Caller, db: Database, form: Form, issued: EnrolledAgent | None = None
) -> Response:
    with db.read() as tx:
        return render(
            request,
            tx,
            "agents.html",
            form,
            page=enrolment.list_agents(tx, caller, PAGE_SIZE, request.query_params.get("cursor")),
            enrolled=enrolment.count_in_force(tx),
            issued=issued,
            url=base_url(request).rstrip("/"),
        )
