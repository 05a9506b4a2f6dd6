"""Where switches meet the engine: what it is told of them, and what becomes of its wishes."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from app.engine.changes import NodeRemoved, NodeSet
from app.engine.model import NO_END, Switching
from app.engine.planning import Switch
from app.inventory import nodes
from app.jobs import lookup
from app.platform import outbox
from app.platform.database import Record, Tx
from app.platform.isolation import isolating
from app.platform.wakeups import SWITCH
from app.switching import records

_DRIFT_S = 1


def with_switches(tx: Tx, changes: list[NodeSet | NodeRemoved]) -> list[NodeSet | NodeRemoved]:
    if not any(isinstance(each, NodeSet) and each.boot for each in changes):
        return changes
    under_way = records.live(tx)

    def told(change: NodeSet | NodeRemoved) -> NodeSet | NodeRemoved:
        if isinstance(change, NodeRemoved) or not change.boot:
            return change
        if (row := under_way.get(change.node.name)) is None:
            return change
        ready_at = row.expected_at.timestamp() if row.began_at else None
        switching = Switching(row.to_os, row.job_id, ready_at, row.requested_by is not None)
        return replace(change, boot=change.boot._replace(switching=switching))

    return [*map(told, changes)]


def follow(tx: Tx, wanted: Sequence[Switch]) -> None:
    """Makes the switches that have not begun those of a plan. The caller holds the queue lock."""
    isolating(lambda wishes: _follow(tx, wishes[0]), [wanted], undo=tx)


def _follow(tx: Tx, wanted: Sequence[Switch]) -> list[int]:
    under_way = records.live(tx)
    hosts = nodes.find_all(tx, [each.node for each in wanted]) if wanted else {}
    wishes = {each.node: each for each in wanted if _may_switch(hosts.get(each.node), each.to_os)}
    labels = lookup.labels_of(tx, {each.job_id for each in wishes.values() if each.job_id})

    def terms(wish: Switch) -> dict[str, Any]:
        return {
            "job_id": wish.job_id,
            "cause": cause_of(wish.to_os, labels.get(wish.job_id or 0)),
            "due": wish.due,
            "expected_at": datetime.fromtimestamp(wish.ready_at, UTC)
            if wish.ready_at < NO_END / 10
            else None,
        }

    touched = []
    for name, row in under_way.items():
        wish = wishes.pop(name, None)
        if row.began_at or row.requested_by:
            continue
        if wish is None or wish.to_os != row.to_os:
            records.end(tx, row, "dropped", problem="The queue no longer needs it.")
        elif _differs(row, values := terms(wish)):
            records.change(tx, row, **values)
            touched += [row.node_id] * (wish.job_id != row.job_id)
            tx.wake(SWITCH)
    for name, wish in wishes.items():
        records.add(tx, hosts[name], wish.to_os, **terms(wish))
        touched.append(hosts[name].id)
    outbox.post(tx, "node", touched)
    return touched


def cause_of(to_os: str, job_label: str | None) -> str:
    os = to_os.title()
    return f"Job {job_label} needs {os}." if job_label else f"The policy keeps more nodes in {os}."


def _may_switch(node: Record | None, to_os: str) -> bool:
    """The node may have changed since the pass read it."""
    return bool(node and node.os != to_os and to_os in node.bootable and not node.pinned)


def _differs(row: Record, values: dict[str, Any]) -> bool:
    old, new = row.expected_at, values["expected_at"]
    moved = abs((new - old).total_seconds()) > _DRIFT_S if old and new else old != new
    return moved or (row.job_id, row.due) != (values["job_id"], values["due"])
