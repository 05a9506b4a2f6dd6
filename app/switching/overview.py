"""The dual-boot nodes as a whole: what is asked of each OS, and where their time has gone."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from sqlalchemy import func, or_, select

from app.engine.model import Node, Shape
from app.inventory import catalog, nodes
from app.inventory.models import node_periods
from app.inventory.schemas import Os
from app.jobs import holdings, lookup
from app.platform.database import Record, Tx
from app.platform.errors import Invalid
from app.platform.isolation import readable_rows
from app.platform.recent import recent
from app.platform.schemas import Page, slice_page
from app.policy import versions
from app.switching import records
from app.switching.models import switches
from app.switching.schemas import Demand, NodeTimeline, Span, Summary

USUAL_PERIOD = timedelta(days=1)
MAX_PERIOD = timedelta(days=367)
_SYSTEMS: tuple[Os, ...] = ("linux", "windows")

Period = tuple[datetime, datetime]


def dual_boot(tx: Tx) -> list[Node]:
    site = catalog.load(tx)
    if "dual-boot" not in site.memo:
        found = [node for node in site.nodes.values() if len(node.bootable) > 1]
        site.memo["dual-boot"] = sorted(found, key=lambda node: node.rank)
    return list(site.memo["dual-boot"])


def period(tx: Tx, start: datetime | None, end: datetime | None) -> Period:
    """The last day unless told otherwise. It stops at the present."""
    if start and end and end < start:
        raise Invalid("The period ends before it starts.", field="end")
    end = min(end or tx.now, tx.now)
    start = min(start or end - USUAL_PERIOD, end)
    if end - start > MAX_PERIOD:
        raise Invalid("Ask for at most a year at a time.", field="start")
    return start, end


def summary(tx: Tx, during: Period) -> Summary:
    start, end = during
    rows = _switches_in(tx, during)
    demand, added = recent(tx, "dual-boot nodes", _at_present)
    ended = Counter(row.state for row in rows if row.ended_at and start <= row.ended_at <= end)
    lost_s = sum((last - first).total_seconds() for _, first, last in _reboots(rows, during))
    whole_s = sum((end - max(at, start)).total_seconds() for at in added if at < end)
    return Summary(
        nodes=len(dual_boot(tx)),
        demand=demand,
        start=start,
        end=end,
        verified=ended["verified"],
        failed=ended["failed"],
        dropped=ended["dropped"],
        lost_node_s=round(lost_s, 3),
        lost_share=round(lost_s / whole_s, 6) if whole_s else 0,
    )


def timelines(tx: Tx, during: Period, limit: int, cursor: str | None) -> Page[NodeTimeline]:
    page = slice_page([node.name for node in dual_boot(tx)], limit, cursor)
    ids = {name: row.id for name, row in nodes.find_all(tx, page.items).items()}
    marks: dict[int, list[tuple[datetime, str]]] = {node_id: [] for node_id in ids.values()}
    for row in _periods_in(tx, list(marks), during):
        is_up = row.online and row.service != "down"
        marks[row.node_id].append((max(row.since, during[0]), row.os if is_up else "down"))
    reboots: dict[int, list[Period]] = {}
    for node_id, first, last in _reboots(_switches_in(tx, during, list(marks)), during):
        reboots.setdefault(node_id, []).append((first, last))
    items = [
        NodeTimeline(node=name, spans=_spans(marks[ids[name]], reboots.get(ids[name], []), during))
        for name in page.items
    ]
    return Page(items=items, next=page.next)


def _at_present(tx: Tx) -> tuple[list[Demand], list[datetime]]:
    """With when each node was added."""
    machines = dual_boot(tx)
    hosts = nodes.find_all(tx, [node.name for node in machines]) if machines else {}
    node_ids = [row.id for row in hosts.values()]
    firsts = select(func.min(node_periods.c.id)).where(node_periods.c.node_id.in_(node_ids))
    query = select(node_periods).where(
        node_periods.c.id.in_(firsts.group_by(node_periods.c.node_id))
    )
    added = [row.since for row in readable_rows(tx, query, node_periods.c.id)]
    return _demand(tx, machines, hosts), added


def _demand(tx: Tx, machines: Sequence[Node], rows: Mapping[str, Record]) -> list[Demand]:
    held = holdings.on_nodes(tx, [row.id for row in rows.values()])
    running = Counter(os for _, os in {(attempt, rows[each.node].os) for attempt, each in held})
    up = Counter(
        row.os
        for row in rows.values()
        if row.online and row.held_as != "rebooting" and row.service != "down"
    )
    coming = Counter(row.to_os for row in records.live(tx).values())
    served = {name for node in machines for name in node.dedicated_to or node.partitions}
    pending = lookup.count_by_shape(tx, ["pending"]) if served else []
    waiting = [each for each in pending if not served.isdisjoint(each[0].partitions)]
    floors = versions.in_force(tx).policy.switching.floor
    return [
        Demand(
            os=os,
            nodes=up[os],
            nodes_coming=coming[os],
            floor=floors.get(os, 0),
            jobs_running=running[os],
            jobs_waiting=sum(count for shape, count in waiting if shape.os == os),
            cpus_waiting=sum(_millicpus(s) * count for s, count in waiting if s.os == os) / 1000,
        )
        for os in _SYSTEMS
    ]


def _millicpus(shape: Shape) -> int:
    tasks = shape.tasks or shape.min_nodes * (shape.tasks_per_node or 1)
    return tasks * shape.millicpus_per_task


def _switches_in(tx: Tx, during: Period, node_ids: list[int] | None = None) -> list[Record]:
    query = select(*switches.c["node_id", "state", "began_at", "ended_at"]).where(
        or_(switches.c.live, switches.c.ended_at >= during[0]), switches.c.requested_at <= during[1]
    )
    if node_ids is not None:
        query = query.where(switches.c.node_id.in_(node_ids))
    return readable_rows(tx, query, switches.c.id)


def _reboots(rows: Sequence[Record], during: Period) -> Iterator[tuple[int, datetime, datetime]]:
    start, end = during
    for row in rows:
        if row.began_at:
            first, last = max(row.began_at, start), min(row.ended_at or end, end)
            if first < last:
                yield row.node_id, first, last


def _periods_in(tx: Tx, node_ids: list[int], during: Period) -> list[Record]:
    its = node_periods.c.node_id.in_(node_ids)
    before = select(func.max(node_periods.c.id)).where(its, node_periods.c.since <= during[0])
    query = select(node_periods).where(
        its,
        node_periods.c.id.in_(before.group_by(node_periods.c.node_id))
        | ((node_periods.c.since > during[0]) & (node_periods.c.since < during[1])),
    )
    return readable_rows(tx, query.order_by("since", "id"), node_periods.c.id)


def _spans(marks: list[tuple[datetime, str]], reboots: list[Period], during: Period) -> list[Span]:
    """From what a node was from each moment on, with its reboots laid over that."""
    states = dict(marks)
    depth = Counter[datetime]()
    for first, last in reboots:
        depth[first] += 1
        depth[last] -= 1
    spans: list[Span] = []
    state, rebooting = None, 0
    for first, last in pairwise(sorted({*states, *depth, during[1]})):
        state, rebooting = states.get(first, state), rebooting + depth[first]
        shown = "rebooting" if rebooting else state
        if spans and spans[-1].state == shown:
            spans[-1].end = last
        elif shown:
            spans.append(Span(state=shown, start=first, end=last))
    return spans
