"""Partitions with their load."""

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Any

from sqlalchemy import Text, cast, func, select

from app.engine.model import Account, Node
from app.engine.rules import ORDINARY, Policy
from app.formats import units
from app.identity import standing
from app.identity.caller import Caller
from app.inventory import catalog
from app.inventory import partitions as partition_service
from app.inventory.catalog import Catalog
from app.inventory.models import nodes
from app.inventory.nodes import QUEUE_LOCK
from app.jobs import states, views
from app.jobs.models import allocations, attempts, jobs
from app.jobs.schemas import JobFilter
from app.platform.database import Tx
from app.platform.errors import Conflict
from app.platform.isolation import readable_rows
from app.platform.recent import recent
from app.policy import references, versions
from app.scheduling.schemas import PartitionView

_RECENT_STARTS = 2000
_UNUSABLE = {
    "fairgate": ~nodes.c.online | (nodes.c.service != "active"),
    "slurm": nodes.c.slurm_state.is_distinct_from("up"),
}
# Counted by their commas, since the JSON functions fail the whole query over one damaged list.
_LISTED = cast(allocations.c.gpu_indexes, Text)
_GPUS = func.length(_LISTED) - func.length(func.replace(_LISTED, ",", "")) + 1
_BY_NODE = (
    select(
        allocations.c.node_id,
        func.sum(allocations.c.millicpus).label("millicpus"),
        func.sum(_GPUS).filter(_LISTED != "[]").label("gpus"),
    )
    .where(allocations.c.live)
    .group_by(allocations.c.node_id)
    .subquery()
)
_HELD = select(nodes.c.name, *_BY_NODE.c["millicpus", "gpus"]).join_from(
    _BY_NODE, nodes, nodes.c.id == _BY_NODE.c.node_id
)


def list_partitions(tx: Tx, caller: Caller) -> list[PartitionView]:
    """On a large site, their load is perhaps that of a few seconds ago."""
    site, policy = catalog.load(tx), versions.rules_in_force(tx)
    own = _accounts_of(tx, caller) if policy.partitions and not caller.is_admin else None

    def permits(view: PartitionView) -> bool:
        return _admits(policy, own, view.name) and (caller.is_admin or site.demo or view.permitted)

    return [
        view.model_copy(update={"permitted": permits(view)})
        for view in recent(tx, "partitions", _with_load)
    ]


def get_partition(tx: Tx, caller: Caller, name: str) -> PartitionView:
    partition_service.require(tx, name)
    return next(view for view in list_partitions(tx, caller) if view.name == name)


def remove_partition(tx: Tx, caller: Caller, name: str) -> None:
    caller.require_admin("remove partitions")
    tx.lock(QUEUE_LOCK)
    active = JobFilter(states=list(states.ACTIVE), partition=name)
    if count := sum(views.count_by_state(tx, active).values()):
        raise Conflict(f"{name} still has {units.plural(count, 'job')}. Wait, or cancel them.")
    for place, kind, named in references.named_in(versions.in_force(tx).policy):
        if (kind, named) == ("partition", name):
            raise Conflict(f"The policy names {name} in {place}. Change the policy first.")
    partition_service.remove_partition(tx, caller, name)


def _with_load(tx: Tx) -> list[PartitionView]:
    """`permitted` says only whether it has a node that is not the server's own."""
    site, policy = catalog.load(tx), versions.rules_in_force(tx)
    held = {name: (millicpus, gpus) for name, millicpus, gpus in tx.run(_HELD).all()}
    unusable = {
        manager: set(tx.run(select(nodes.c.name).where(where)).scalars())
        for manager, where in _UNUSABLE.items()
        if site.partitions_of(manager)
    }
    load, waits, found = _load(tx), _waits(tx), []
    for name, partition in site.partitions.items():
        members, sizes = _members(site, name)
        allocated, free = Counter[str | None](), Counter[str | None]()  # CPUs are under None
        usable = 0
        for node in members:
            millicpus, gpus = held.get(node.name, (0, 0))
            is_open = node.name not in unusable[partition.manager] and node.serves(name)
            usable += is_open
            allocated[None] += int(millicpus)
            if is_open and node.millicpus > millicpus:
                free[None] += node.millicpus - int(millicpus)
            if node.gpus:
                kind, gpus = node.gpu_type or "gpu", min(gpus or 0, node.gpus)
                allocated[kind] += gpus
                free[kind] += (node.gpus - gpus) * is_open
        found.append(
            PartitionView(
                **partition.model_dump(),
                **sizes,
                usable_node_count=usable,
                preemptible=policy.partitions.get(name, ORDINARY).preemptible,
                allocated_cpus=allocated[None] / 1000,
                free_cpus=free[None] / 1000,
                allocated_gpus={kind: allocated[kind] for kind in sizes["gpus"]},
                free_gpus={kind: free[kind] for kind in sizes["gpus"]},
                jobs_running=load[name, "running"] + load[name, "starting"],
                jobs_waiting=load[name, "pending"],
                typical_wait_s=median(waits[name]) if name in waits else None,
            )
        )
    return found


def _members(site: Catalog, name: str) -> tuple[list[Node], dict[str, Any]]:
    """With the fields of its view that follow from them alone."""
    if (key := ("members", name)) not in site.memo:
        members = [node for node in site.nodes.values() if name in node.partitions]
        gpus: Counter[str] = Counter()
        for node in members:
            gpus[node.gpu_type or "gpu"] += node.gpus
        is_slurms = site.partitions[name].manager == "slurm"
        sizes = {
            "nodes": partition_service.folded_members(site, name),
            "node_count": len(members),
            "mock": not is_slurms and {node.mock for node in members} == {True},
            "permitted": any(not node.local for node in members),
            "max_cpus_per_node": max((node.millicpus // 1000 for node in members), default=0),
            "max_memory_mb_per_node": max((node.memory_mb for node in members), default=0),
            "max_gpus_per_node": max((node.gpus for node in members), default=0),
            "cpus": sum(node.millicpus for node in members) // 1000,
            "gpus": dict(+gpus),
        }
        site.memo[key] = members, sizes
    found: tuple[list[Node], dict[str, Any]] = site.memo[key]
    return found


def _accounts_of(tx: Tx, caller: Caller) -> list[Account]:
    return [standing.load(tx)[name] for name in standing.accounts_of(tx, caller.id)]


def _admits(policy: Policy, own: Sequence[Account] | None, partition: str) -> bool:
    return not own or any(map(policy.partitions.get(partition, ORDINARY).admits, own))


def _load(tx: Tx) -> Counter[tuple[str, str]]:
    load: Counter[tuple[str, str]] = Counter()
    group = (jobs.c.partition, jobs.c.state)
    query = select(*group, func.count()).where(jobs.c.state.in_(states.ACTIVE)).group_by(*group)
    for listed, state, count in tx.run(query):
        for name in listed.split(","):
            load[name, state] += count
    return load


def _waits(tx: Tx) -> dict[str, list[float]]:
    query = (
        select(attempts.c.partition, attempts.c.assigned_at, jobs.c.submitted_at, jobs.c.not_before)
        .join(jobs, jobs.c.id == attempts.c.job_id)
        .where(attempts.c.number == 1)
        .order_by(attempts.c.id.desc())
        .limit(_RECENT_STARTS)
    )
    waits: dict[str, list[float]] = {}
    for name, assigned_at, submitted_at, not_before in readable_rows(tx, query, attempts.c.id):
        since = max(submitted_at, not_before or submitted_at)
        waits.setdefault(name, []).append(max((assigned_at - since).total_seconds(), 0))
    return waits
