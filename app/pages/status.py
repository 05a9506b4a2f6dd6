"""Is everything working?"""

from fastapi import APIRouter, Request, Response

from app.pages.access import Who
from app.pages.rendering import render
from app.status import checks
from app.web.context import Ctx

router = APIRouter()


@router.get("/status")
def show_status(request: Request, caller: Who, context: Ctx) -> Response:
    with context.database.read() as tx:
        status = checks.report(tx, caller, context.settings, context.blobs)
        return render(request, tx, "status.html", status=status)
