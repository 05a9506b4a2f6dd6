"""The one place where jobs are given resources. It takes no plan on trust."""

from collections.abc import Mapping, Sequence

from sqlalchemy import select

from app.engine.model import Free, Grant, within
from app.engine.passes import Preemption, Start
from app.engine.pools import suits
from app.formats import hostlist
from app.identity.models import users
from app.inventory import catalog, nodes
from app.inventory.catalog import Catalog
from app.jobs import attempts as attempt_service
from app.jobs import holdings, states
from app.jobs.models import allocations, attempts, jobs
from app.jobs.states import Move
from app.platform import counters
from app.platform.bulk import among
from app.platform.database import Record, Tx
from app.platform.records import quick
from app.platform.wakeups import agent_topic
from app.policy import versions
from app.scheduling import notices

_JOBS = select(
    *jobs.c["id", "shape_key", "attempt_count", "state", "user_id", "account_id", "qos"]
).where(among(jobs.c.id))
_PARTIES = select(*jobs.c["id", "label", "state", "attempt_id"]).where(among(jobs.c.id))
_NOT_ADMINS = (
    select(jobs.c.id)
    .join(users, users.c.id == jobs.c.user_id)
    .where(among(jobs.c.id), (users.c.role != "admin") | users.c.disabled)
)


def apply_starts(tx: Tx, starts: Sequence[Start], urgent: Mapping[int, Grant] = {}) -> list[Start]:
    """Commits each start that still fits, whole or not at all, and returns those."""
    tx.lock(nodes.QUEUE_LOCK)
    rows = quick(tx.run_among(_JOBS, [start.job_id for start in starts]).all())
    # The state is checked here and not in SQL, where it would tempt a scan of the whole queue.
    pending = {row.id: row for row in rows if row.state == "pending"}
    hosts = nodes.find_all(tx, {each.node for start in starts for each in start.allocations})
    free = _free(tx, hosts)
    site = catalog.load(tx)
    granted: list[tuple[Start, Record]] = []
    for start in starts:
        job = pending.pop(start.job_id, None)
        unchanged = job and job.shape_key == start.shape.key and _allowed(start, site)
        if job and unchanged and _take(start, hosts, free, _slack(tx, start, site)):
            granted.append((start, job))
    granted = _without_local_intruders(tx, granted, site)
    if granted:
        _record(tx, granted, hosts, urgent)
    return [start for start, _ in granted]


def apply_preemptions(
    tx: Tx, preemptions: Sequence[Preemption], urgent: Mapping[int, Grant] = {}
) -> list[int]:
    """Returns the attempts that were warned."""
    ids = {job_id for each in preemptions for job_id in each}
    rows = {row.id: row for row in tx.run_among(_PARTIES, ids)}
    due = {
        victim: preemptor
        for victim, preemptor in preemptions
        if rows[victim].state in states.ON_NODES and rows[preemptor].state == "pending"
    }
    reasons = {
        rows[victim].attempt_id: f"Preempted for job {rows[by].label}{_under(urgent.get(by))}."
        for victim, by in due.items()
    }
    notices.record(tx, {i: urgent[by] for i, by in due.items() if by in urgent}, "preempted")
    terms = versions.in_force(tx).policy.preemption
    attempt_service.preempt(tx, reasons, terms.signal, terms.grace_s)
    return list(reasons)


def _under(grant: Grant | None) -> str:
    return f", under {grant.title}" if grant else ""


def _without_local_intruders(
    tx: Tx, granted: list[tuple[Start, Record]], site: Catalog
) -> list[tuple[Start, Record]]:
    """Cancels a job bound for a local node whose owner has stopped being an admin."""
    local = [
        start.job_id
        for start, _ in granted
        if not site.demo and any(site.nodes[each.node].local for each in start.allocations)
    ]
    if not local:
        return granted
    reason = "Only admins may use the server's own node, and its owner is no longer one."
    values = {"reason": reason, "ended_at": tx.now}
    moves = [Move(job_id, reason, values) for job_id in tx.run_among(_NOT_ADMINS, local).scalars()]
    cancelled = states.transition(tx, moves, "cancelled")
    return [(start, job) for start, job in granted if start.job_id not in cancelled]


def _allowed(start: Start, site: Catalog) -> bool:
    """Whether the partition still allows the job's time, and has nodes there that suit it."""
    partition = site.partitions.get(start.partition)
    held = [site.nodes.get(each.node) for each in start.allocations]
    return (
        partition is not None
        and within(start.shape.time_limit_s, partition.max_time_s)
        and all(n and n.serves(start.partition) and suits(start.shape, n) for n in held)
    )


def _slack(tx: Tx, start: Start, site: Catalog) -> dict[str, int]:
    if not site.partitions[start.partition].overcommit_for_gpus:
        return {}
    policy = versions.rules_in_force(tx)
    return {each.node: policy.slack_millicpus(site.nodes[each.node]) for each in start.allocations}


def _free(tx: Tx, hosts: Mapping[str, Record]) -> dict[str, Free]:
    free = {
        name: Free(row.cpus * 1000, row.memory_mb, tuple(range(row.gpus)))
        for name, row in hosts.items()
        if row.online and row.service == "active" and not row.held_as
    }
    for _, held in holdings.on_nodes(tx, [hosts[name].id for name in free]):
        free[held.node] = free[held.node].less(held)
    return free


def _take(
    start: Start, hosts: Mapping[str, Record], free: dict[str, Free], slack: Mapping[str, int]
) -> bool:
    left: dict[str, Free] = {}
    for each in start.allocations:
        room = left.get(each.node) or free.get(each.node)
        fits = room is not None and room.holds(each, slack.get(each.node, 0))
        if room is None or not fits or hosts[each.node].os != start.shape.os:
            return False
        left[each.node] = room.less(each)
    free.update(left)
    return True


def _record(
    tx: Tx,
    granted: Sequence[tuple[Start, Record]],
    hosts: Mapping[str, Record],
    urgent: Mapping[int, Grant],
) -> None:
    ids = counters.take(tx, "attempt", len(granted))
    revisions = counters.take(tx, "order", len(granted))
    attempt_rows, allocation_rows, moves = [], [], []
    for (start, job), attempt_id, revision in zip(granted, ids, revisions, strict=True):
        held, number = start.allocations, job.attempt_count + 1
        first, grant = hosts[held[0].node], urgent.get(start.job_id)
        gpus = sum(len(each.gpu_indexes) for each in held)
        attempt_rows.append(
            {
                "id": attempt_id,
                "job_id": start.job_id,
                "number": number,
                "agent_id": first.agent_id,
                "revision": revision,
                "live": True,
                "user_id": job.user_id,
                "account_id": job.account_id,
                "qos": job.qos,
                "partition": start.partition,
                "millicpus": sum(each.millicpus for each in held),
                "memory_mb": sum(each.memory_mb for each in held),
                "gpus": gpus,
                "gpu_type": first.gpu_type if gpus else None,
                "mock": first.mock,
                "emergency_id": grant and grant.id,
                "assigned_at": tx.now,
                "unsettled": True,
            }
        )
        allocation_rows += [
            {
                "attempt_id": attempt_id,
                "position": position,
                "node_id": hosts[each.node].id,
                "live": True,
                "tasks": each.tasks,
                "millicpus": each.millicpus,
                "memory_mb": each.memory_mb,
                "gpu_indexes": list(each.gpu_indexes),
            }
            for position, each in enumerate(held)
        ]
        where = first.name if len(held) == 1 else hostlist.fold(each.node for each in held)
        message = f"Placed on {where}{' (simulated)' if first.mock else ''}{_under(grant)}."
        values = {"attempt_id": attempt_id, "attempt_count": number, "partition": start.partition}
        moves.append(Move(start.job_id, message, values | {"time_limit_s": start.time_limit_s}))
        tx.wake(agent_topic(first.agent_id))
    with tx.inserting_together():
        tx.insert_all(attempts, attempt_rows)
        tx.insert_all(allocations, allocation_rows)
    states.transition(tx, moves, "starting")
