"""Queues operations, shows them and cancels them."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from sqlalchemy import Select, func, or_, select

from app.identity import audit
from app.identity.caller import Caller
from app.identity.models import users
from app.operations.models import operations
from app.operations.schemas import OperationView
from app.platform import paging
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, NotFound, Throttled
from app.platform.schemas import Page
from app.platform.wakeups import BULK

LOCK = "operations"
LEASE = timedelta(seconds=30)
MAX_LIVE_EACH = 20

_ALL = select(operations, users.c.name.label("user")).outerjoin(
    users, users.c.id == operations.c.user_id
)


def start(tx: Tx, caller: Caller, kind: str, title: str, params: Mapping[str, Any]) -> int:
    """Whoever calls this has checked that the caller may ask for the work."""
    tx.lock(LOCK)
    theirs = select(func.count()).where(operations.c.live, operations.c.user_id == caller.id)
    if tx.run(theirs).scalar_one() >= MAX_LIVE_EACH:
        message = f"You have {MAX_LIVE_EACH} operations waiting already. Wait, or cancel some."
        raise Throttled(message, retry_after_s=60)
    row: dict[str, Any] = {
        "kind": kind,
        "title": title,
        "user_id": caller.id or None,
        "params": dict(params),
    }
    row |= {"state": "queued", "live": True, "checkpoint": {}, "result": {}, "created_at": tx.now}
    tx.wake(BULK)
    made: int = tx.run(operations.insert().values(row).returning(operations.c.id)).scalar_one()
    return made


def unattended(tx: Tx) -> Record | None:
    """The oldest that waits for a process, or whose process has died."""
    until = operations.c.lease_until
    # A lease that reaches too far was taken before the clock stepped back.
    lapsed = or_(until.is_(None), until < tx.now, until > tx.now + 2 * LEASE)
    query = select(operations).where(operations.c.live, lapsed).order_by(operations.c.id)
    return tx.run(query.limit(1)).first()


def view(tx: Tx, operation_id: int) -> OperationView:
    """For a feature that has its own rule on who may see the work."""
    return _one(tx, _ALL, operation_id)


def get_operation(tx: Tx, caller: Caller, operation_id: int) -> OperationView:
    return _one(tx, _visible(caller), operation_id)


def list_operations(
    tx: Tx, caller: Caller, limit: int, cursor: str | None = None, kind: str | None = None
) -> Page[OperationView]:
    query = _visible(caller)
    if kind:
        query = query.where(operations.c.kind == kind)
    return paging.newest_first(
        tx, query, operations.c.id, limit, cursor, lambda row: OperationView(**row._mapping)
    )


def cancel(tx: Tx, caller: Caller, operation_id: int) -> OperationView:
    """One that is running stops within a few seconds. What it has committed stays."""
    tx.lock(LOCK)
    found = get_operation(tx, caller, operation_id)
    if found.state in ("succeeded", "failed"):
        raise Conflict(f"It has already {found.state}.")
    if found.state != "cancelled" and not found.cancelling:
        values: dict[str, Any] = {"cancelling": True}
        if found.state == "queued":
            values |= {"state": "cancelled", "live": False, "ended_at": tx.now}
        tx.update_all(operations, {operation_id: values})
        audit.record(tx, caller, "operation.cancel", str(operation_id), kind=found.kind)
    return view(tx, operation_id)


def _visible(caller: Caller) -> Select[*tuple[Any, ...]]:
    return _ALL if caller.is_admin else _ALL.where(operations.c.user_id == caller.id)


def _one(tx: Tx, query: Select[*tuple[Any, ...]], operation_id: int) -> OperationView:
    if row := tx.run(query.where(operations.c.id == operation_id)).first():
        return OperationView(**row._mapping)
    raise NotFound(f"There is no operation {operation_id}.")
