"""Reads what attempts hold on their nodes."""

from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import Select, select

from app.engine.model import Allocation
from app.inventory.models import nodes
from app.jobs.models import allocations
from app.platform.database import Record, Tx, chunks

_HELD = select(
    allocations, nodes.c.name, nodes.c.cpus, nodes.c.memory_mb.label("node_memory_mb"), nodes.c.gpus
).join(nodes)


def of_attempts(
    tx: Tx, attempt_ids: Iterable[int], *, strict: bool = False
) -> dict[int, list[Allocation]]:
    """Each attempt's allocations, the node that runs its script first. `strict` raises on a
    damaged one, which otherwise counts as the whole of its node."""
    held: dict[int, list[Allocation]] = {}
    query = _HELD.order_by(allocations.c.attempt_id, allocations.c.position)
    for row in _rows(tx, query, "attempt_id", attempt_ids):
        held.setdefault(row.attempt_id, []).append(_allocation(row, strict))
    return held


def on_nodes(tx: Tx, node_ids: Iterable[int]) -> list[tuple[int, Allocation]]:
    """(attempt id, allocation) for everything now held on these nodes."""
    rows = _rows(tx, _HELD.where(allocations.c.live), "node_id", node_ids)
    return [(row.attempt_id, _allocation(row)) for row in rows]


def _rows(tx: Tx, query: Select[Any], column: str, ids: Iterable[int]) -> Iterator[Record]:
    for some in chunks(ids):
        yield from tx.run(query.where(allocations.c[column].in_(some))).all()


def _allocation(row: Record, strict: bool = False) -> Allocation:
    sizes, gpus = (row.tasks, row.millicpus, row.memory_mb), row.gpu_indexes
    if type(gpus) is list and all(type(each) is int and each >= 0 for each in (*sizes, *gpus)):
        return Allocation(row.name, *sizes, tuple(gpus))
    if strict:
        raise ValueError(f"The allocation on {row.name} is damaged.")
    return Allocation(row.name, 1, row.cpus * 1000, row.node_memory_mb, tuple(range(row.gpus)))
