"""What has happened to a node, and what has run there."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Select, or_, select

from app.formats import hostlist, units
from app.identity.caller import Caller
from app.identity.models import accounts, audit_entries, users
from app.inventory import nodes as node_service
from app.inventory.models import node_periods
from app.jobs.models import allocations, attempts, jobs
from app.platform.database import Record, Tx
from app.platform.errors import Invalid
from app.platform.schemas import Page, number_cursor, page_of
from app.platform.tables import MAX_ID
from app.status.schemas import NodeEvent, NodeRun
from app.switching.models import switches

_BATCH = 200
_CAPACITY = {"cpus": "CPUs", "memory_mb": "memory", "gpus": "GPUs", "gpu_type": "GPU type"}
_SERVICES = {
    "active": ("Put back in service", "node.resume"),
    "drained": ("Drained", "node.drain"),
    "retired": ("Retired", "node.retire"),
    "down": ("Marked down", None),
}
_NOT_IN_PERIODS = {"node.pin": "Pinned to its OS", "node.unpin": "Unpinned"}
_SWITCH_ENDS = {"verified": "done", "failed": "failed"}


class _Found(NamedTuple):
    row_id: int
    event: NodeEvent
    action: str | None = None
    """That of the audit entry which says who did it."""


def list_events(
    tx: Tx, caller: Caller, name: str, limit: int, cursor: str | None = None
) -> Page[NodeEvent]:
    """Newest first. The cursor holds how far each of the three sources has been read."""
    node = node_service.require(tx, name)
    marks = _marks(cursor)
    sources = [
        read(tx, node, mark)
        for read, mark in zip((_of_periods, _of_switches, _of_audit), marks, strict=True)
    ]
    heads = {n: head for n, source in enumerate(sources) if (head := next(source, None))}
    taken: list[_Found] = []
    while heads and len(taken) < limit:
        newest = max(heads, key=lambda n: heads[n].event.at)
        taken.append(heads.pop(newest))
        marks[newest] = taken[-1].row_id
        if head := next(sources[newest], None):
            heads[newest] = head
    actors = _actors(tx, name, taken) if caller.is_admin else {}
    for _, event, action in taken:
        event.by = (event.by or actors.get((event.at, action))) if caller.is_admin else None
    following = ".".join(map(str, marks)) if heads else None
    return Page(items=[each.event for each in taken], next=following)


def list_runs(tx: Tx, name: str, limit: int, cursor: str | None = None) -> Page[NodeRun]:
    """The latest to be placed comes first."""
    here = allocations.c.node_id == node_service.require(tx, name).id
    query = (
        select(
            *allocations.c["attempt_id", "millicpus", "memory_mb", "gpu_indexes"],
            *attempts.c["job_id", "live", "started_at", "ended_at"],
            *jobs.c["label", "name", "state"],
            jobs.c.attempt_id.label("latest"),
            jobs.c.ended_at.label("job_ended_at"),
            users.c.name.label("user"),
            accounts.c.name.label("account"),
        )
        .join_from(allocations, attempts, attempts.c.id == allocations.c.attempt_id)
        .join(jobs, jobs.c.id == attempts.c.job_id)
        .join(users, users.c.id == jobs.c.user_id)
        .join(accounts, accounts.c.id == attempts.c.account_id)
        .where(here, allocations.c.attempt_id < (number_cursor(cursor) if cursor else MAX_ID))
        .order_by(allocations.c.attempt_id.desc())
    )
    rows, following = page_of(tx.run(query.limit(limit + 1)).all(), limit, lambda r: r.attempt_id)
    return Page(items=[_run(row) for row in rows], next=following)


def _run(row: Record) -> NodeRun:
    is_last = row.live or (row.attempt_id == row.latest and row.job_ended_at)
    state = row.state if is_last else "requeued"
    return NodeRun(**{**row._mapping, "state": state}, cpus=row.millicpus / 1000)


def _marks(cursor: str | None) -> list[int]:
    marks = [number_cursor(part) for part in cursor.split(".")] if cursor else [MAX_ID] * 3
    if len(marks) != 3:
        raise Invalid("cursor: pass the `next` of the page before, unchanged.", field="cursor")
    return marks


def _backwards(tx: Tx, query: Select[Any], below: int) -> Iterator[Record]:
    key = query.selected_columns.id
    while rows := tx.run(query.where(key < below).order_by(key.desc()).limit(_BATCH)).all():
        yield from rows
        if len(rows) < _BATCH:
            return
        below = rows[-1].id


def _of_periods(tx: Tx, node: Record, below: int) -> Iterator[_Found]:
    rows = _backwards(tx, select(node_periods).where(node_periods.c.node_id == node.id), below)
    new = next(rows, None)
    while new is not None:
        old = next(rows, None)
        if found := _change(old, new):
            yield found
        new = old


def _change(old: Record | None, new: Record) -> _Found | None:
    """A period begins at any change of a node, also of what periods do not hold."""

    def found(kind: Any, what: str, action: str | None = None, why: str | None = None) -> _Found:
        return _Found(new.id, NodeEvent(at=new.since, kind=kind, what=what, reason=why), action)

    if old is None:
        gpus = f", {units.plural(new.gpus, 'GPU')}" if new.gpus else ""
        sizes = f"{units.plural(new.cpus, 'CPU')}, {units.human_memory(new.memory_mb)}{gpus}"
        return found("added", f"Added, with {sizes}", "node.create")
    resized = [
        f"{word} from {_amount(old, key)} to {_amount(new, key)}"
        for key, word in _CAPACITY.items()
        if getattr(old, key) != getattr(new, key)
    ]
    if resized:
        return found("capacity", f"Changed {', '.join(resized)}", "node.change")
    if (old.service, old.reason) != (new.service, new.reason):
        return found("state", *_SERVICES[new.service], new.reason)
    if old.os != new.os:
        return found("os", f"Changed OS from {old.os.title()} to {new.os.title()}", "node.change")
    if old.online != new.online:
        return found("state", f"Came up in {new.os.title()}" if new.online else "Went offline")
    return None


def _amount(period: Record, key: str) -> str:
    write: Callable[[Any], str] = units.human_memory if key == "memory_mb" else str
    return "none" if (value := getattr(period, key)) is None else write(value)


def _of_switches(tx: Tx, node: Record, below: int) -> Iterator[_Found]:
    """A plan asks for many that it drops before they begin, which did nothing to the node."""
    real = or_(switches.c.began_at.is_not(None), switches.c.requested_by.is_not(None))
    for row in _backwards(tx, select(switches).where(switches.c.node_id == node.id, real), below):
        end = "under way" if row.live else _SWITCH_ENDS.get(row.state, "dropped")
        event = NodeEvent(
            at=row.began_at or row.requested_at,
            kind="switch",
            what=f"Switch from {row.from_os.title()} to {row.to_os.title()}: {end}",
            reason=" ".join(filter(None, (row.cause, row.problem))),
            by=row.requested_by,
        )
        yield _Found(row.id, event)


def _of_audit(tx: Tx, node: Record, below: int) -> Iterator[_Found]:
    action = audit_entries.c.action
    changes = _about(node.name).where(action.in_([*_NOT_IN_PERIODS, "node.change"]))
    for row in _backwards(tx, changes, below):
        keys = ", ".join(key for key in row.detail if key not in _CAPACITY)
        what = _NOT_IN_PERIODS.get(row.action) or (keys and f"Settings saved: {keys}")
        if what and node.name in hostlist.expand(row.subject):
            yield _Found(row.id, NodeEvent(at=row.at, kind="settings", what=what, by=row.actor))


def _actors(tx: Tx, name: str, found: Sequence[_Found]) -> dict[tuple[datetime, str | None], str]:
    """A change and its audit entry are written in one transaction, and so share their time."""
    times = {each.event.at for each in found if each.action}
    ours = (audit_entries.c.action.startswith("node."), audit_entries.c.at.in_(times))
    rows = tx.run(_about(name).where(*ours)) if times else ()
    return {(row.at, row.action): row.actor for row in rows if name in hostlist.expand(row.subject)}


def _about(name: str) -> Select[Any]:
    """With every entry about a host list, which SQL cannot expand."""
    subject = audit_entries.c.subject
    return select(audit_entries).where(
        or_(subject == name, subject.contains("["), subject.contains(","))
    )
