"""Nodes with what runs on them."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, case, func, literal, or_, select

from app.engine.model import Free
from app.formats import units
from app.identity.caller import Caller
from app.identity.models import accounts, users
from app.inventory import machines
from app.inventory import nodes as node_service
from app.inventory.boots import usual_reboot_s
from app.inventory.models import nodes, partition_nodes, partitions
from app.inventory.schemas import NodeChange
from app.inventory.slurm_link import SLURM
from app.jobs import holdings
from app.jobs.models import allocations, attempts, jobs
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Invalid, NotFound
from app.platform.isolation import isolating
from app.platform.recent import recent
from app.platform.schemas import Page, page_of
from app.scheduling.schemas import NodeFilter, NodeView, Tenant
from app.switching.views import under_way

_HERE = (allocations.c.node_id == nodes.c.id, allocations.c.live)
_BUSY = select(func.coalesce(func.sum(allocations.c.millicpus), 0)).where(*_HERE).scalar_subquery()
_IN_SLURM = case((nodes.c.loan == "lent", None), else_=nodes.c.slurm_state)
_IS_DRAINED = func.coalesce(_IN_SLURM, nodes.c.service) == "drained"


def state_given(busy_millicpus: ColumnElement[Any]) -> ColumnElement[str]:
    """A node's state, for a query that has its own way to sum what is allocated."""
    return case(
        (nodes.c.service == "retired", "retired"),
        (nodes.c.held_as.is_not(None), nodes.c.held_as),
        (_IN_SLURM == "down", "down"),
        (_IS_DRAINED, case((busy_millicpus > 0, "draining"), else_="drained")),
        (_IN_SLURM.is_(None) & (~nodes.c.online | (nodes.c.service == "down")), "down"),
        (busy_millicpus == 0, "idle"),
        (nodes.c.cpus * 1000 > busy_millicpus, "mixed"),
        else_="allocated",
    )


_STATE = state_given(_BUSY)
_ONE_OS = (["linux"], ["windows"])
_NODES = select(nodes, _STATE.label("state"))


def list_nodes(tx: Tx, chosen: NodeFilter, limit: int, cursor: str | None = None) -> Page[NodeView]:
    query = _filtered(_NODES, chosen).order_by(nodes.c.sort_key, nodes.c.id).limit(limit + 1)
    if cursor:
        last = node_service.find_all(tx, [cursor]).get(cursor)
        if last is None:
            raise Invalid("cursor: pass the `next` of the page before, unchanged.", field="cursor")
        tie = (nodes.c.sort_key == last.sort_key) & (nodes.c.id > last.id)
        query = query.where((nodes.c.sort_key > last.sort_key) | tie)
    rows, following = page_of(tx.run(query).all(), limit, lambda row: row.name)
    return Page(items=_views(tx, rows), next=following)


def count_by_state(tx: Tx, chosen: NodeFilter) -> dict[str, int]:
    """On a large site, perhaps as it was a few seconds ago."""
    busy = func.coalesce(func.sum(allocations.c.millicpus), 0)
    each: Select[Any] = select(state_given(busy).label("state"))
    each = narrowed(each.select_from(nodes.outerjoin(allocations, and_(*_HERE))), chosen)
    state = each.group_by(nodes.c.id).subquery().c.state
    query = select(state, func.count()).group_by(state)
    rows = recent(tx, repr(chosen), lambda its: its.run(query).all())
    return {name: count for name, count in rows if name == (chosen.state or name)}


def get_nodes(tx: Tx, names: Sequence[str]) -> list[NodeView]:
    query = _NODES.where(nodes.c.name.in_(names)).order_by(nodes.c.sort_key)
    return _views(tx, tx.run(query).all())


def get_node(tx: Tx, name: str) -> NodeView:
    for view in get_nodes(tx, [name]):
        return view
    raise NotFound(f"There is no node {name}.")


def change_nodes(tx: Tx, caller: Caller, names: Sequence[str], change: NodeChange) -> None:
    """Refuses to take from a node what its jobs hold, or to change what runs them."""
    caller.require_admin("change nodes")
    tx.lock(node_service.QUEUE_LOCK)
    rows = node_service.find_all(tx, names)
    given = change.model_dump(exclude_unset=True)
    left: dict[str, Free] = {}
    for _, held in holdings.on_nodes(tx, [row.id for row in rows.values()]):
        row = rows[held.node]
        new = node_service.spec_of(row).model_copy(update=given)
        free = left.get(held.node) or Free(new.cpus * 1000, new.memory_mb, tuple(range(new.gpus)))
        # Overcommitted CPUs are no reason to refuse a change that takes none away.
        slack = held.millicpus - free.millicpus if new.cpus >= row.cpus else 0
        if not free.holds(held, slack) or (new.mock, new.local) != (row.mock, row.local):
            raise Conflict(f"{held.node} is running jobs that this would undercut. Drain it first.")
        left[held.node] = free.less(held)
    node_service.change_nodes(tx, caller, names, change)


def retire_node(tx: Tx, caller: Caller, name: str, reason: str) -> None:
    caller.require_admin("retire nodes")
    tx.lock(node_service.QUEUE_LOCK)
    if held := holdings.on_nodes(tx, [node_service.require(tx, name).id]):
        raise Conflict(
            f"{name} is running {units.plural(len(held), 'job')}. "
            "Drain it, and retire it once it is empty."
        )
    if node_service.require(tx, name).held_as:
        raise Conflict(f"{name} is switching its OS. Retire it once the switch is over.")
    node_service.set_service(tx, caller, name, "retired", reason)


def _filtered(query: Select[Any], chosen: NodeFilter) -> Select[Any]:
    query = narrowed(query, chosen)
    return query.where(_STATE.in_([chosen.state])) if chosen.state else query


def narrowed(query: Select[Any], chosen: NodeFilter) -> Select[Any]:
    """Sums no allocations, so it keeps any node that some load would put in the chosen state."""
    if chosen.state:
        loads = (literal(0), literal(1), nodes.c.cpus * 1000)
        query = query.where(or_(*(state_given(load) == chosen.state for load in loads)))
    else:
        query = query.where(nodes.c.service != "retired")
    if chosen.state == "idle":
        is_held = select(allocations.c.node_id).where(*_HERE).correlate(nodes).exists()
        # With `NOT`, and statistics from a quiet hour, PostgreSQL reads them all for each node.
        query = query.where(is_held.is_(False))
    if chosen.partition:
        members = select(partition_nodes.c.node_id).join(partitions)
        query = query.where(nodes.c.id.in_(members.where(partitions.c.name == chosen.partition)))
    if chosen.os:
        query = query.where(nodes.c.os == chosen.os)
    if chosen.name:
        query = query.where(nodes.c.name.icontains(chosen.name, autoescape=True))
    if chosen.account:
        named = select(accounts.c.id).where(accounts.c.name == chosen.account).scalar_subquery()
        its = select(attempts.c.id).where(attempts.c.live, attempts.c.account_id == named)
        held = select(allocations.c.node_id).where(allocations.c.attempt_id.in_(its))
        # With `IS TRUE`, PostgreSQL looks each node up in a hash, and not along a list.
        query = query.where(nodes.c.id.in_(held.correlate(None)).is_(True))
    return query


def _views(tx: Tx, rows: Sequence[Record]) -> list[NodeView]:
    ids = [row.id for row in rows]
    member_of: dict[int, list[str]] = {node_id: [] for node_id in ids}
    joins = select(partition_nodes.c.node_id, partitions.c.name).join(partitions)
    for node_id, name in tx.run(joins.where(partition_nodes.c.node_id.in_(ids)).order_by("name")):
        member_of[node_id].append(name)
    tenants: dict[int, list[Tenant]] = {node_id: [] for node_id in ids}
    query = (
        select(
            allocations,
            attempts.c.job_id,
            jobs.c.label,
            jobs.c.name,
            users.c.name.label("user"),
            accounts.c.name.label("account"),
        )
        .join(attempts, attempts.c.id == allocations.c.attempt_id)
        .join(jobs, jobs.c.id == attempts.c.job_id)
        .join(users, users.c.id == jobs.c.user_id)
        .join(accounts, accounts.c.id == jobs.c.account_id)
        .where(allocations.c.live, allocations.c.node_id.in_(ids))
    )
    readable, _ = isolating(
        lambda some: [(h.node_id, Tenant(**h._mapping, cpus=h.millicpus / 1000)) for h in some],
        sorted(tx.run(query), key=lambda held: held.attempt_id),
    )
    for node_id, tenant in readable:
        tenants[node_id].append(tenant)

    switches = under_way(tx, [row.id for row in rows if row.bootable not in _ONE_OS])

    detected = machines.of_nodes(tx, rows)

    def view(row: Record) -> NodeView:
        return NodeView(
            **{**row._mapping, "reason": _reason(row)},
            manager=SLURM if row.slurm_state and row.loan != "lent" else "fairgate",
            allocated_cpus=round(sum(each.cpus for each in tenants[row.id]), 3),
            allocated_memory_mb=sum(each.memory_mb for each in tenants[row.id]),
            allocated_gpus=sum(len(each.gpu_indexes) for each in tenants[row.id]),
            in_service=row.service == "active",
            partitions=member_of[row.id],
            jobs=tenants[row.id],
            usual_reboot_s=None if row.bootable in _ONE_OS else usual_reboot_s(row),
            detected=detected.get(row.id),
            switch=switches.get(row.name),
        )

    return isolating(lambda some: [view(row) for row in some], rows)[0]


def _reason(row: Record) -> str | None:
    if row.slurm_state and row.loan != "lent":
        return str(row.slurm_reason) if row.slurm_reason else None
    if row.reason or row.state != "down":
        return str(row.reason) if row.reason else None
    return "Its agent is not reporting." if row.agent_id else "It has no agent yet."
