"""What did rebooting between operating systems cost?"""

from collections import defaultdict
from collections.abc import Iterator

from sqlalchemy import func, select

from app.formats.measures import duration, hours, percent
from app.formats.units import plural
from app.inventory.models import nodes
from app.platform.arithmetic import Seconds
from app.platform.database import Tx
from app.reports import sums
from app.reports.evidence import Evidence, Side, figure, measures
from app.reports.schemas import Row, Table, Topic
from app.reports.sums import Cell
from app.reports.wording import since
from app.switching.models import switches

_Counts = dict[tuple[str, str], Cell]
"""By node and the OS that it was going to."""


def write(seen: Evidence) -> Topic:
    now, before = _count(seen.tx, seen.now), _count(seen.tx, seen.before)
    if not now:
        dual = seen.now.capacity.systems
        finding = "No node switched its OS." if dual else "No dual-boot node was in service."
        return Topic(key="switches", findings=[finding])
    whole = sums.total(now.values())
    earlier = sums.total(before.values()) if seen.before.capacity.systems else None

    def both(name: str, scale: float = 1) -> tuple[float, float | None]:
        return whole[name] / scale, None if earlier is None else earlier.get(name, 0) / scale

    return Topic(
        key="switches",
        findings=list(_findings(seen, whole, both("switches")[1])),
        figures=[
            figure(("switches", "Switches", "count"), *both("switches"), "switches"),
            figure(("failed", "Failed", "count"), *both("failed")),
            figure(("reboot_hours", "Node time rebooting", "hours"), *both("seconds", 3600)),
        ],
        tables=[_table(now, 1, "Into"), _table(now, 0, "Node")],
        notes=["A switch counts when it ends. One that was dropped before it began does not."],
    )


def _count(tx: Tx, side: Side) -> _Counts:
    s, (start, end) = switches.c, side.bounds
    query = (
        select(nodes.c.name, s.to_os, func.count(), func.count().filter(s.state == "failed"))
        .add_columns(func.sum(Seconds(s.began_at, s.ended_at)))
        .join_from(switches, nodes)
        .where(s.ended_at >= start, s.ended_at < end, s.began_at.is_not(None))
    )
    return {
        (node, os): {"switches": count, "failed": failed, "seconds": seconds}
        for node, os, count, failed, seconds in tx.run(query.group_by(nodes.c.name, s.to_os))
    }


def _findings(seen: Evidence, whole: Cell, before: float | None) -> Iterator[str]:
    count, systems = int(whole["switches"]), seen.now.capacity.systems
    often = "once" if count == 1 else plural(count, "time")
    yield f"Nodes switched their OS {often}{since(count, before, 'count')}."
    up_s, lost_s = sum(systems.values()), whole["seconds"]
    part = percent(sums.ratio(lost_s, up_s + lost_s) or 0)
    yield (
        f"A switch took {duration(lost_s / count)} on average. That came to "
        f"{hours(lost_s, 'node')}, or {part} of the dual-boot nodes' time."
    )
    if up_s:
        spent = (f"{percent(s / up_s)} in {os.capitalize()}" for os, s in sorted(systems.items()))
        yield f"Of their time in service, those nodes spent {' and '.join(spent)}."
    if whole["failed"]:
        yield f"{plural(int(whole['failed']), 'switch')} failed."


def _table(counts: _Counts, place: int, heading: str) -> Table:
    cells: dict[str, Cell] = defaultdict(dict)
    for (node, os), cell in counts.items():
        sums.add(cells[os.capitalize() if place else node], cell)
    rows = [
        Row(
            name=name,
            values={
                "switches": cell["switches"],
                "failed": cell["failed"],
                "mean_s": sums.mean(cell, "seconds", "switches"),
            },
        )
        for name, cell in sorted(cells.items(), key=lambda each: (-each[1]["switches"], each[0]))
    ]
    columns = measures(
        ("switches", "Switches", "count"),
        ("failed", "Failed", "count"),
        ("mean_s", "Mean time", "seconds"),
    )
    key, title = ("os", "By direction") if place else ("node", "By node")
    return Table(key=key, title=title, heading=heading, columns=columns, bar="switches", rows=rows)
