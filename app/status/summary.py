"""The nodes summed by partition, in one query however many there are."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Select, func, null, select, union_all

from app.inventory import catalog
from app.inventory.models import nodes, partition_nodes
from app.jobs.models import allocations
from app.platform.database import Record, Tx
from app.platform.recent import recent
from app.scheduling import occupancy
from app.scheduling.schemas import NodeFilter
from app.status.schemas import Load, MapSummary, PartitionLoad

_SUMMED = ("cpus", "memory_mb", "gpus", "millicpus", "allocated_memory_mb", "allocated_gpus")


def summarise(tx: Tx, chosen: NodeFilter) -> MapSummary:
    """Of the nodes that match, with all that runs on them."""
    found: dict[int | None, list[Record]] = {}
    for row in recent(tx, ("map", repr(chosen)), lambda its: its.run(_sums(chosen)).all()):
        if row.state == (chosen.state or row.state):
            found.setdefault(row.partition_id, []).append(row)
    return MapSummary(
        total=Load(**_added(found.get(None, ()))),
        partitions=[
            PartitionLoad(name=name, manager=each.manager, **_added(found[each.id]))
            for name, each in catalog.load(tx).partitions.items()
            if each.id in found and name == (chosen.partition or name)
        ],
    )


def _sums(chosen: NodeFilter) -> Any:
    millicpus = func.coalesce(func.sum(allocations.c.millicpus), 0)
    here = (allocations.c.node_id == nodes.c.id) & allocations.c.live
    by_node: Select[Any] = select(
        *nodes.c["id", "os", "cpus", "memory_mb", "gpus"],
        occupancy.state_given(millicpus).label("state"),
        millicpus.label("millicpus"),
        func.sum(allocations.c.memory_mb).label("allocated_memory_mb"),
        func.sum(func.json_array_length(allocations.c.gpu_indexes))
        .filter(nodes.c.gpus > 0)
        .label("allocated_gpus"),
    ).select_from(nodes.outerjoin(allocations, here))
    each = occupancy.narrowed(by_node, chosen).group_by(nodes.c.id).cte()
    kind = (each.c.state, each.c.os)
    sums = (func.count().label("nodes"), *(func.sum(each.c[n]).label(n) for n in _SUMMED))
    partition = partition_nodes.c.partition_id
    return union_all(
        select(partition, *kind, *sums)
        .join_from(each, partition_nodes, partition_nodes.c.node_id == each.c.id)
        .group_by(partition, *kind),
        select(null(), *kind, *sums).group_by(*kind),
    )


def _added(rows: Sequence[Record]) -> dict[str, Any]:
    states: Counter[str] = Counter()
    systems: Counter[str] = Counter()
    for row in rows:
        states[row.state] += row.nodes
        systems[row.os] += row.nodes
    sums = {name: sum(int(getattr(row, name) or 0) for row in rows) for name in _SUMMED}
    counts = {"nodes": states.total(), "states": states, "systems": systems}
    return {"allocated_cpus": sums.pop("millicpus") / 1000, **counts, **sums}
