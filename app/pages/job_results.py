"""What did my job make?"""

from typing import Any

from fastapi import APIRouter, Request, Response

from app.files import results
from app.pages import file_views
from app.pages.access import Who
from app.pages.file_views import ROWS_SHOWN, How
from app.pages.forms import Form
from app.pages.rendering import is_refresh, redirect
from app.web import shelves
from app.web.context import Ctx
from app.web.shelves import Shelf

router = APIRouter()

_ROWS_ON_THE_JOBS_PAGE = 10


@router.get("/jobs/{reference}/results")
async def show_results(
    request: Request, reference: str, caller: Who, context: Ctx, path: str = "", cursor: str = ""
) -> Response:
    """The job's own page asks for a short list, with the header of a refresh."""
    shelf = await shelves.of_job(context, caller, reference, path)
    form, listing = Form(), None
    with form.checking():
        limit = _ROWS_ON_THE_JOBS_PAGE if is_refresh(request) else ROWS_SHOWN
        listing = await shelves.list_results(shelf, limit, cursor)
    return await file_views.show(request, "results.html", form, listing=listing, **_frame(shelf))


@router.get("/jobs/{reference}/results/{how}")
async def open_result(
    request: Request, reference: str, how: How, caller: Who, context: Ctx, path: str = ""
) -> Response:
    shelf = await shelves.of_job(context, caller, reference, path)
    return await file_views.open_as(request, shelf, how, **_frame(shelf))


@router.post("/jobs/{reference}/results/delete")
def delete_results(reference: str, caller: Who, context: Ctx) -> Response:
    with context.database.write() as tx:
        keys = results.remove(tx, caller, reference)
    context.blobs.delete(*keys)
    return redirect(f"/jobs/{reference}/results")


def _frame(shelf: Shelf) -> dict[str, Any]:
    assert shelf.of_job is not None
    label = shelf.of_job.label
    return {
        "base": f"/jobs/{shelf.of_job.reference}/results",
        "parent": (f"/jobs/{shelf.of_job.reference}", f"Job {label}"),
        "trail": file_views.trail(shelf.path, ("Results", "")),
    }
