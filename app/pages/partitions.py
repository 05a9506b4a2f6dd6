"""Where could my job start soonest?"""

from fastapi import APIRouter, Request, Response

from app.pages.access import Who
from app.pages.rendering import render
from app.scheduling import partitions
from app.web.context import Db

router = APIRouter()


@router.get("/partitions")
def show_partitions(request: Request, caller: Who, db: Db) -> Response:
    with db.read() as tx:
        listed = partitions.list_partitions(tx, caller)
        return render(request, tx, "partitions.html", partitions=listed)
