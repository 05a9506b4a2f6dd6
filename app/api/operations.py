from typing import Annotated

from fastapi import APIRouter, Path

from app.api.access import Cursor, Limit, Who
from app.operations import queue
from app.operations.schemas import OperationView
from app.platform.schemas import DEFAULT_LIMIT, Page
from app.platform.tables import MAX_ID
from app.web.context import Db

router = APIRouter(prefix="/operations", tags=["long work"])

OperationId = Annotated[int, Path(ge=1, le=MAX_ID)]


@router.get("")
def list_operations(
    caller: Who,
    db: Db,
    kind: str | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[OperationView]:
    """Imports, trials and the like, newest first: the caller's own or, for an admin, all."""
    with db.read() as tx:
        return queue.list_operations(tx, caller, limit, cursor, kind)


@router.get("/{id}")
def get_operation(id: OperationId, caller: Who, db: Db) -> OperationView:
    with db.read() as tx:
        return queue.get_operation(tx, caller, id)


@router.post("/{id}/cancel")
def cancel_operation(id: OperationId, caller: Who, db: Db) -> OperationView:
    with db.write() as tx:
        return queue.cancel(tx, caller, id)
