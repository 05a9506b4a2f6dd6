"""Is everything working? And the other pages of an operator."""

from fastapi import APIRouter, Request, Response

from app.pages import announcements, audit_log, first_steps, node_map, policy_forms, settings
from app.pages.access import Who
from app.pages.rendering import render
from app.status import checks
from app.web.context import Ctx

router = APIRouter()
for page in (node_map, audit_log, announcements, settings, policy_forms, first_steps):
    router.include_router(page.router)


@router.get("/status")
def show_status(request: Request, caller: Who, context: Ctx) -> Response:
    with context.database.read() as tx:
        status = checks.report(tx, caller, context.settings, context.blobs)
        return render(request, tx, "status.html", status=status)
