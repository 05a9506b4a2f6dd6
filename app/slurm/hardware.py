"""Makes the inventory agree with Slurm's nodes and partitions. Callers hold the queue lock."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import delete, select

from app.formats import hostlist, units
from app.formats.slurm_cluster import SlurmNode
from app.formats.slurm_conf import Line
from app.formats.slurm_jobs import whole
from app.inventory import catalog
from app.inventory import nodes as node_service
from app.inventory.models import Partition, nodes, partition_nodes, partitions
from app.inventory.schemas import NodeSpec
from app.inventory.slurm_link import SLURM
from app.platform.database import Record, Tx
from app.platform.errors import Refusal
from app.platform.isolation import isolating
from app.scheduling.partitions import remove_partition
from app.slurm.people import SLURM_ITSELF

_SIZES = ("cpus", "memory_mb", "gpus", "gpu_type", "features")


def follow_partitions(
    tx: Tx, lines: Sequence[Line], config: Mapping[str, str], *, all_: bool
) -> None:
    """One that has the name of a partition of Fairgate's is passed over."""
    site = catalog.load(tx)
    listed = {line.name: line for line in lines}
    # A default that an admin chose stands, unless Slurm has all the partitions.
    is_free = not site.partitions_of("fairgate") or not any(
        each.default for each in site.partitions.values()
    )
    new, updates = [], {}
    for name, line in listed.items():
        known, values = site.partitions.get(name), _limits(line, config)
        values |= {"default": line.values.get("default") == "YES"} if is_free else {}
        if known is None and all_:
            new.append({"name": name, "manager": SLURM, "default": False} | values)
        elif known and known.manager == SLURM:
            wanted = {k: v for k, v in (known.wanted or {}).items() if v != values.get(k, ...)}
            values["wanted"] = wanted or None
            if changes := {k: v for k, v in values.items() if v != getattr(known, k)}:
                updates[known.id] = changes
    tx.insert_all(partitions, new)
    tx.update_all(partitions, updates)
    for gone in site.partitions_of(SLURM) if all_ else ():
        if gone.name not in listed and not gone.wanted:
            with suppress(Refusal):  # it stays, empty, while a job or the policy names it
                remove_partition(tx, SLURM_ITSELF, gone.name)
    if new or updates:
        catalog.replan(tx)


def follow_nodes(tx: Tx, listed: Mapping[str, SlurmNode]) -> None:
    followed = {each.name: each for each in catalog.load(tx).partitions_of(SLURM)}
    theirs = {
        n: each for n, each in listed.items() if not followed.keys().isdisjoint(each.partitions)
    }
    rows = node_service.find_all(tx, theirs)
    if new := [each for name, each in theirs.items() if name not in rows]:
        _create(tx, new)
        rows = node_service.find_all(tx, theirs)
    gone = select(nodes).where(nodes.c.slurm_state.is_not(None))
    rows |= {row.name: row for row in tx.run(gone) if row.name not in rows}
    updates, reshaped = {}, False
    for name, row in rows.items():
        values = _standing(row, theirs.get(name))
        if changes := {key: value for key, value in values.items() if value != getattr(row, key)}:
            updates[row.id] = changes
            joins = (row.slurm_state is None) != (name not in theirs)
            reshaped |= joins or not changes.keys().isdisjoint(_SIZES)
    node_service.set_fields(tx, updates)
    members = {name: [n for n in theirs if name in theirs[n].partitions] for name in followed}
    moved = [_set_members(tx, followed[name], names, rows) for name, names in members.items()]
    if reshaped or any(moved):
        catalog.replan(tx)


def _limits(line: Line, config: Mapping[str, str]) -> dict[str, Any]:
    values = line.values
    longest_s, usual_s = (
        units.parse_duration(values.get(key, "0").replace("NONE", "0")) or None
        for key in ("maxtime", "defaulttime")
    )
    per_node = whole(values.get("defmempernode", ""))
    per_cpu = values.get("defmempercpu") or ("" if per_node else config.get("defmempercpu", ""))
    return {
        "max_time_s": longest_s,
        "default_time_s": usual_s and min(usual_s, longest_s or usual_s),
        "default_memory_per_cpu_mb": whole(per_cpu) or None,
    }


def _create(tx: Tx, new: Sequence[SlurmNode]) -> None:
    def create(groups: Sequence[list[SlurmNode]]) -> list[None]:
        for alike in groups:
            spec = NodeSpec(**{name: getattr(alike[0], name) for name in _SIZES})
            node_service.create_nodes(tx, SLURM_ITSELF, [each.name for each in alike], spec)
        return []

    kinds: dict[str, list[SlurmNode]] = defaultdict(list)
    for each in new:
        kinds[repr([getattr(each, name) for name in _SIZES])].append(each)
    isolating(create, list(kinds.values()), undo=tx)


def _standing(row: Record, node: SlurmNode | None) -> dict[str, Any]:
    """A node with an agent is dual-boot, and whether it is up is for the agent to say."""
    if node is None:
        left = {"service": "retired", "online": False, "reason": "Slurm no longer has it."}
        return {"slurm_state": None, "slurm_reason": None} | ({} if row.agent_id else left)
    values: dict[str, Any] = {"slurm_state": node.state, "slurm_reason": node.reason or None}
    if row.loan is None:
        values |= {name: getattr(node, name) for name in _SIZES}
    if row.agent_id:
        return values | {"features": list(dict.fromkeys([*row.features, *node.features]))}
    service = "drained" if node.is_draining else "active"
    return values | {
        "online": node.state != "down",
        "service": service,
        "reason": node.reason or None,
    }


def _set_members(
    tx: Tx, partition: Partition, names: list[str], rows: Mapping[str, Record]
) -> bool:
    """Returns whether anything changed."""
    its = partition_nodes.c.partition_id == partition.id
    ids = {rows[name].id for name in names if name in rows}
    wanted = partition.wanted or {}
    if is_granted := "nodes" in wanted and wanted["nodes"] == hostlist.fold(names):
        rest = {key: value for key, value in wanted.items() if key != "nodes"}
        tx.update_all(partitions, {partition.id: {"wanted": rest or None}})
    if ids == set(tx.run(select(partition_nodes.c.node_id).where(its)).scalars()):
        return is_granted
    tx.run(delete(partition_nodes).where(its))
    tx.insert_all(partition_nodes, [{"partition_id": partition.id, "node_id": n} for n in ids])
    return True
