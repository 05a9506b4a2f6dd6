"""Partitions with their load."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median

from sqlalchemy import func, select

from app.engine.model import Account, Free, Node
from app.engine.rules import ORDINARY, Policy
from app.formats import hostlist, units
from app.identity import standing
from app.identity.caller import Caller
from app.inventory import catalog
from app.inventory import partitions as partition_service
from app.inventory.models import nodes
from app.inventory.nodes import QUEUE_LOCK
from app.jobs import holdings, states, views
from app.jobs.models import attempts, jobs
from app.jobs.schemas import JobFilter
from app.platform.database import Tx
from app.platform.errors import Conflict
from app.platform.isolation import readable_rows
from app.policy import references, versions
from app.scheduling.schemas import PartitionView

_RECENT_STARTS = 2000
_USABLE = {
    "fairgate": (nodes.c.online, nodes.c.service == "active"),
    "slurm": (nodes.c.slurm_state == "up",),
}


def list_partitions(tx: Tx, caller: Caller) -> list[PartitionView]:
    site = catalog.load(tx)
    free = free_by_node(tx, site.nodes)
    usable = {
        manager: set(tx.run(select(nodes.c.name).where(*where)).scalars())
        for manager, where in _USABLE.items()
        if site.partitions_of(manager)
    }
    load = _load(tx)
    waits = _waits(tx)
    policy = versions.rules_in_force(tx)
    own = _accounts_of(tx, caller) if policy.partitions and not caller.is_admin else None
    found = []
    for name, partition in site.partitions.items():
        members = [node for node in site.nodes.values() if name in node.partitions]
        open_ = [node for node in members if node.name in usable[partition.manager]]
        open_ = [node for node in open_ if node.serves(name)]
        total = _gpus(members, {node.name: Free.all_of(node) for node in members})
        unheld = _gpus(members, free)
        found.append(
            PartitionView(
                **partition.model_dump(),
                nodes=hostlist.fold(node.name for node in members),
                node_count=len(members),
                usable_node_count=len(open_),
                mock=partition.manager != "slurm" and {node.mock for node in members} == {True},
                permitted=_admits(policy, own, name)
                and (caller.is_admin or site.demo or any(not node.local for node in members)),
                preemptible=policy.partitions.get(name, ORDINARY).preemptible,
                max_cpus_per_node=max((node.millicpus // 1000 for node in members), default=0),
                max_memory_mb_per_node=max((node.memory_mb for node in members), default=0),
                max_gpus_per_node=max((node.gpus for node in members), default=0),
                cpus=sum(node.millicpus for node in members) // 1000,
                allocated_cpus=sum(n.millicpus - free[n.name].millicpus for n in members) / 1000,
                free_cpus=sum(max(free[node.name].millicpus, 0) for node in open_) / 1000,
                gpus=total,
                allocated_gpus={kind: count - unheld[kind] for kind, count in total.items()},
                free_gpus=dict.fromkeys(total, 0) | _gpus(open_, free),
                jobs_running=load[name, "running"] + load[name, "starting"],
                jobs_waiting=load[name, "pending"],
                typical_wait_s=median(waits[name]) if name in waits else None,
            )
        )
    return found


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


def free_by_node(tx: Tx, known: Mapping[str, Node]) -> dict[str, Free]:
    free = {name: Free.all_of(node) for name, node in known.items()}
    for _, held in holdings.on_nodes(tx, tx.run(select(nodes.c.id)).scalars()):
        if held.node in free:
            free[held.node] = free[held.node].less(held)
    return free


def _accounts_of(tx: Tx, caller: Caller) -> list[Account]:
    return [standing.load(tx)[name] for name in standing.accounts_of(tx, caller.id)]


def _admits(policy: Policy, own: Sequence[Account] | None, partition: str) -> bool:
    return not own or any(map(policy.partitions.get(partition, ORDINARY).admits, own))


def _gpus(members: Sequence[Node], free: Mapping[str, Free]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for node in members:
        if node.gpus:
            counts[node.gpu_type or "gpu"] += len(free[node.name].gpu_indexes)
    return dict(counts)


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
