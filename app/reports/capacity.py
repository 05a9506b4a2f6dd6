"""What the site had, day by day, from its nodes' dated rows."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime
from itertools import pairwise
from typing import Any

from sqlalchemy import func, select

from app.inventory import catalog
from app.inventory.models import node_periods, nodes
from app.platform.database import Tx
from app.reports import periods
from app.reports.periods import Period
from app.reports.sums import Cell, add

RESOURCES = ("cpu_seconds", "gpu_seconds", "memory_gb_seconds")

_ROWS = select(*node_periods.c["node_id", "since", "cpus", "gpus", "memory_mb"]).add_columns(
    *node_periods.c["gpu_type", "os", "online", "service"]
)


@dataclass
class Capacity:
    """Each of `RESOURCES`, of all nodes that were not retired."""

    whole: Cell = field(default_factory=dict)
    out: Cell = field(default_factory=dict)
    """The part that was down, drained or rebooting."""
    daily: dict[date, Cell] = field(default_factory=dict)
    partitions: dict[str, Cell] = field(default_factory=lambda: defaultdict(dict))
    """By the partitions that each node is in today."""
    gpu_types: dict[str, Cell] = field(default_factory=lambda: defaultdict(dict))
    systems: Cell = field(default_factory=dict)
    """The seconds that nodes which can boot several were up in each."""


def known_since(tx: Tx) -> datetime | None:
    first = select(func.min(node_periods.c.since))
    return tx.once("capacity since", lambda: tx.run(first).scalar())


def of(tx: Tx, period: Period) -> Capacity:
    site, found = catalog.load(tx), Capacity()
    start, end = period.bounds(site.zone)
    end = min(end, tx.now)
    since = node_periods.c.since
    latest = select(func.max(node_periods.c.id)).where(since < start).group_by("node_id")
    rows = tx.run(_ROWS.where(node_periods.c.id.in_(latest))).all()
    within = tx.run(_ROWS.where(since >= start, since < end).order_by(since, "id")).all()
    steps: dict[int, list[tuple[datetime, tuple[Any, ...]]]] = defaultdict(list)
    for node_id, at, *facts in (*rows, *within):
        steps[node_id].append((max(at, start), tuple(facts)))
    changes: dict[datetime, list[float]] = defaultdict(lambda: [0.0] * len(RESOURCES))
    alike = Counter(
        (
            tuple(steps[node_id]),
            site.nodes[name].partitions if name in site.nodes else (),
            len(boots),
        )
        for node_id, name, boots in tx.run(select(*nodes.c["id", "name", "bootable"])).all()
    )
    for (its_steps, partitions, systems), count in alike.items():
        spent: dict[tuple[Any, ...], float] = defaultdict(float)
        had = _rates(None)
        for (at, state), (until, _) in pairwise([*its_steps, (end, ())]):
            spent[state] += (until - at).total_seconds() * count
            if (has := _rates(state)) != had:
                changes[at] = [
                    n + (a - b) * count for n, a, b in zip(changes[at], has, had, strict=True)
                ]
                had = has
        for state, seconds in spent.items():
            *_, gpu_type, os, online, service = state
            held = {key: rate * seconds for key, rate in zip(RESOURCES, _rates(state), strict=True)}
            add(found.whole, held)
            for partition in partitions:
                add(found.partitions[partition], held)
            if held["gpu_seconds"]:
                add(found.gpu_types[gpu_type or ""], held)
            if not online or service != "active":
                add(found.out, held)
            elif systems > 1:
                add(found.systems, {os: seconds})
    found.daily = _by_day(changes, {periods.midnight(d, site.zone): d for d in period.days}, end)
    return found


def _rates(state: tuple[Any, ...] | None) -> tuple[float, float, float]:
    if state is None or state[-1] == "retired":
        return 0, 0, 0
    return state[0], state[1], state[2] / 1024


def _by_day(
    changes: dict[datetime, list[float]], days: dict[datetime, date], end: datetime
) -> dict[date, Cell]:
    daily: dict[date, Cell] = {}
    rates, day = [0.0] * len(RESOURCES), date.min
    for at, until in pairwise(sorted({*changes, *days, end})):
        day = days.get(at, day)
        if at in changes:
            rates = [a + b for a, b in zip(rates, changes[at], strict=True)]
        if rates[0] and until <= end:
            seconds = (until - at).total_seconds()
            held = {key: rate * seconds for key, rate in zip(RESOURCES, rates, strict=True)}
            add(daily.setdefault(day, {}), held)
    return daily
