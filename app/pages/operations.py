"""Cancels an operation, from the page that shows its progress."""

from typing import Annotated

from fastapi import APIRouter, Path, Response

from app.operations import queue
from app.pages.access import Who
from app.pages.forms import Posted
from app.pages.rendering import redirect
from app.pages.sign_in import local_path
from app.platform.tables import MAX_ID
from app.web.context import Db

router = APIRouter()


@router.post("/operations/{id}/cancel")
def cancel(
    id: Annotated[int, Path(ge=1, le=MAX_ID)], caller: Who, db: Db, form: Posted
) -> Response:
    with db.write() as tx:
        queue.cancel(tx, caller, id)
    return redirect(local_path(form["next"]))
