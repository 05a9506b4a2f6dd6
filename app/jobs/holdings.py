"""Reads what attempts hold on their nodes."""

import sys
from collections.abc import Iterable

from sqlalchemy import select

from app.engine.model import Allocation
from app.inventory.models import nodes
from app.jobs.models import allocations
from app.platform.bulk import among
from app.platform.database import Record, Tx
from app.platform.records import quick

_HELD = select(
    allocations, nodes.c.name, nodes.c.cpus, nodes.c.memory_mb.label("node_memory_mb"), nodes.c.gpus
).join(nodes)
_OF_ATTEMPTS = _HELD.where(among(allocations.c.attempt_id)).order_by(
    allocations.c.attempt_id, allocations.c.position
)
_ON_NODES = _HELD.where(allocations.c.live, among(allocations.c.node_id))


def of_attempts(
    tx: Tx, attempt_ids: Iterable[int], *, strict: bool = False
) -> dict[int, list[Allocation]]:
    """Each attempt's allocations, the node that runs its script first. `strict` raises on a
    damaged one, which otherwise counts as the whole of its node."""
    held: dict[int, list[Allocation]] = {}
    ids = list(attempt_ids)
    for row in quick(tx.run_among(_OF_ATTEMPTS, ids).all()) if ids else ():
        held.setdefault(row.attempt_id, []).append(_allocation(row, strict))
    return held


def on_nodes(tx: Tx, node_ids: Iterable[int]) -> list[tuple[int, Allocation]]:
    """(attempt id, allocation) for everything now held on these nodes."""
    rows = quick(tx.run_among(_ON_NODES, node_ids).all())
    return [(row.attempt_id, _allocation(row)) for row in rows]


def _allocation(row: Record, strict: bool = False) -> Allocation:
    sizes, gpus = (row.tasks, row.millicpus, row.memory_mb), row.gpu_indexes
    if type(gpus) is list and all(type(each) is int and each >= 0 for each in (*sizes, *gpus)):
        return Allocation(sys.intern(row.name), *sizes, tuple(gpus))
    if strict:
        raise ValueError(f"The allocation on {row.name} is damaged.")
    return Allocation(row.name, 1, row.cpus * 1000, row.node_memory_mb, tuple(range(row.gpus)))
