"""Partitions: queues over sets of nodes."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import delete, select, update
from sqlmodel import select as select_model

from app.formats import hostlist, units
from app.identity import audit
from app.identity.caller import Caller
from app.inventory import catalog, slurm_link
from app.inventory import nodes as node_service
from app.inventory.models import Partition, nodes, partition_nodes, partitions
from app.inventory.schemas import PartitionChange, PartitionSpec
from app.platform.database import Tx
from app.platform.errors import Conflict, Invalid, NotFound, suggest

SET_BY_SLURM = ("nodes", "max_time_s", "default_time_s", "default_memory_per_cpu_mb")


def require(tx: Tx, name: str) -> Partition:
    if partition := tx.exec(select_model(Partition).where(Partition.name == name)).first():
        return partition
    known = tx.run(select(partitions.c.name)).scalars()
    raise NotFound(f"There is no partition {name}.{suggest(name, known)}")


def list_specs(tx: Tx, *, as_wanted: bool = True) -> list[PartitionSpec]:
    """`as_wanted`: with what has been set here and waits for slurm.conf."""
    site = catalog.load(tx)
    found = []
    for name, partition in site.partitions.items():
        fields = partition.model_dump(exclude={"id", "wanted"})
        fields |= {"nodes": folded_members(site, name)}
        fields |= (as_wanted and partition.wanted) or {}
        found.append(PartitionSpec.model_construct(**fields))
    return found


def folded_members(site: catalog.Catalog, name: str) -> str:
    if (key := ("folded members", name)) not in site.memo:
        members = (node.name for node in site.nodes.values() if name in node.partitions)
        site.memo[key] = hostlist.fold(members)
    return str(site.memo[key])


def create_partition(tx: Tx, caller: Caller, spec: PartitionSpec) -> None:
    caller.require_admin("create partitions")
    tx.lock(node_service.QUEUE_LOCK)
    if tx.run(select(partitions.c.id).where(partitions.c.name == spec.name)).first():
        raise Conflict(f"There is already a partition {spec.name}.", field="name")
    partition = Partition(name=spec.name)
    tx.add(partition)
    _save(tx, partition, spec)
    audit.record(tx, caller, "partition.create", spec.name, **spec.model_dump(exclude={"name"}))


def change_partition(tx: Tx, caller: Caller, name: str, change: PartitionChange) -> None:
    caller.require_admin("change partitions")
    tx.lock(node_service.QUEUE_LOCK)
    _save(tx, require(tx, name), change)
    audit.record(tx, caller, "partition.change", name, **change.model_dump(exclude_unset=True))


def add_nodes(tx: Tx, caller: Caller, name: str, node_names: Sequence[str]) -> None:
    present = {spec.name: spec.nodes for spec in list_specs(tx)}
    if name not in present:
        raise Invalid(f"There is no partition {name}.{suggest(name, present)}", field="partitions")
    together = hostlist.fold({*hostlist.expand(present[name]), *node_names})
    change_partition(tx, caller, name, PartitionChange(nodes=together))


def remove_partition(tx: Tx, caller: Caller, name: str) -> None:
    caller.require_admin("remove partitions")
    partition = require(tx, name)
    tx.run(delete(partition_nodes).where(partition_nodes.c.partition_id == partition.id))
    tx.delete(partition)
    audit.record(tx, caller, "partition.remove", name)
    catalog.replan(tx)


def _save(tx: Tx, partition: Partition, change: PartitionChange) -> None:
    given = change.model_dump(exclude_unset=True)
    if given.get("manager", partition.manager) == slurm_link.SLURM:
        partition.wanted = _wishes(tx, partition, given)
        slurm_link.attach(tx)
        slurm_link.note(tx, settings_at=None)
    else:
        partition.wanted = None
    partition.sqlmodel_update({name: value for name, value in given.items() if name != "nodes"})
    most, usual = partition.max_time_s, partition.default_time_s
    if most and usual and usual > most:
        raise Invalid(
            f"The default time, {units.human_duration(usual)}, is longer than the maximum, "
            f"{units.human_duration(most)}. Shorten the one or lengthen the other.",
            field="default_time_s",
        )
    tx.flush()
    if partition.default:
        tx.run(update(partitions).where(partitions.c.id != partition.id).values(default=False))
    if "nodes" in given:
        names = set(hostlist.expand(change.nodes))
        found = node_service.find_all(tx, names)
        if missing := names - found.keys():
            raise Invalid(
                f"There is no node {hostlist.fold(missing)[:200]}. Add the node first.",
                field="nodes",
            )
        # A retired node shows in no list, and keeps its place for the day that it is resumed.
        listed = partition_nodes.c.node_id.in_(
            select(nodes.c.id).where(nodes.c.service != "retired")
        )
        tx.run(
            delete(partition_nodes).where(partition_nodes.c.partition_id == partition.id, listed)
        )
        if rows := [{"partition_id": partition.id, "node_id": row.id} for row in found.values()]:
            tx.run(tx.upsert(partition_nodes).on_conflict_do_nothing(), rows)
    catalog.replan(tx)


def _wishes(tx: Tx, partition: Partition, given: dict[str, Any]) -> dict[str, Any] | None:
    """Takes out of `given` what only slurm.conf can change."""
    for name in ("overcommit_for_gpus", "dedicated"):
        if given.get(name, getattr(partition, name)):
            raise Invalid(f"Slurm has nothing like {name}. Leave it out.", field=name)
    present = next((s for s in list_specs(tx, as_wanted=False) if s.name == partition.name), None)
    wanted = (partition.wanted or {}) | {n: given.pop(n) for n in SET_BY_SLURM if n in given}
    if "nodes" in wanted:
        wanted["nodes"] = hostlist.fold(hostlist.expand(wanted["nodes"]))
    usual = present or PartitionChange()
    return {name: value for name, value in wanted.items() if value != getattr(usual, name)} or None
