"""Reads what attempts hold on their nodes."""

from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import Select, select

from app.engine.model import Allocation
from app.inventory.models import nodes
from app.jobs.models import allocations
from app.platform.database import Record, Tx, chunks

_HELD = select(allocations, nodes.c.name).join(nodes)


def of_attempts(tx: Tx, attempt_ids: Iterable[int]) -> dict[int, list[Allocation]]:
    """Each attempt's allocations, the node that runs its script first."""
    held: dict[int, list[Allocation]] = {}
    query = _HELD.order_by(allocations.c.attempt_id, allocations.c.position)
    for row in _rows(tx, query, "attempt_id", attempt_ids):
        held.setdefault(row.attempt_id, []).append(_allocation(row))
    return held


def on_nodes(tx: Tx, node_ids: Iterable[int]) -> list[tuple[int, Allocation]]:
    """(attempt id, allocation) for everything now held on these nodes."""
    rows = _rows(tx, _HELD.where(allocations.c.live), "node_id", node_ids)
    return [(row.attempt_id, _allocation(row)) for row in rows]


def _rows(tx: Tx, query: Select[Any], column: str, ids: Iterable[int]) -> Iterator[Record]:
    for some in chunks(ids):
        yield from tx.run(query.where(allocations.c[column].in_(some))).all()


def _allocation(row: Record) -> Allocation:
    return Allocation(
        row.name, row.tasks, row.millicpus, row.memory_mb, tuple(row.gpu_indexes or ())
    )
