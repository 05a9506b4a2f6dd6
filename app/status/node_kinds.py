"""The inventory in brief: nodes with the same hardware, together."""

from typing import NamedTuple

from sqlalchemy import func, select

from app.formats import hostlist
from app.identity.caller import Caller
from app.inventory.models import nodes
from app.platform.database import Tx
from app.platform.schemas import Page, number_cursor

_ALIKE = nodes.c["model", "cpus", "memory_mb", "gpus", "gpu_type", "mock"]


class Kind(NamedTuple):
    names: str
    size: int
    model: str
    cpus: int
    memory_mb: int
    gpus: int
    gpu_type: str | None
    mock: bool


def list_kinds(tx: Tx, caller: Caller, limit: int, cursor: str | None) -> Page[Kind]:
    caller.require_admin("change nodes")
    start = number_cursor(cursor) if cursor else 0
    query = (
        select(func.aggregate_strings(nodes.c.name, ","), func.count(), *_ALIKE)
        .where(nodes.c.service != "retired")
        .group_by(*_ALIKE)
        .order_by(func.min(nodes.c.sort_key))
    )
    rows = tx.run(query.offset(start).limit(limit + 1)).all()
    kinds = [Kind(hostlist.fold(names.split(",")), *rest) for names, *rest in rows[:limit]]
    return Page(items=kinds, next=str(start + limit) if len(rows) > limit else None)
