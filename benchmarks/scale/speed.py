"""How fast the large site takes on jobs, refills a slot, and answers."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import median

from app import protocol
from app.inventory.models import node_periods
from benchmarks.figures import Figure
from benchmarks.scale import tour
from benchmarks.scale.layout import Size
from benchmarks.scale.refills import Refills
from benchmarks.scale.site import LargeSite, large_site
from benchmarks.scale.tour import percentile
from benchmarks.scale.visitors import BROWSERS, Visitor, open_browsers

_ANSWER_MS, _REFILL_S = 200, 2
_WATCH_S = 15
_SETTLING_S = 10


def measure(
    sizes: Sequence[Size], databases: Sequence[str], keep: Path | None, agent_for_each: bool = False
) -> Iterator[Figure]:
    for database in databases:
        for size in sizes:
            with large_site(size, database, keep) as site:
                site.start(agent_for_each=agent_for_each)
                for figure in _with_a_crowd(site) if agent_for_each else _figures(site):
                    yield replace(figure, what=f"{database}, {size.name}: {figure.what}")


def _with_a_crowd(site: LargeSite) -> Iterator[Figure]:
    time.sleep(_SETTLING_S)
    before_s, changes = site.cpu_s(), site.count(node_periods)
    time.sleep(protocol.MAX_WAIT_S)
    idle = (site.cpu_s() - before_s) / protocol.MAX_WAIT_S
    yield Figure("the server side's CPU with no jobs", idle * 100, "% of a core")
    yield from _figures(site, touring=False)
    changes = site.count(node_periods) - changes
    yield Figure("times that a node went down or up", changes, "", at_most=1)


def _figures(site: LargeSite, *, touring: bool = True) -> Iterator[Figure]:
    size = site.size
    with site.watching_memory() as taking_on_mb:
        began = time.perf_counter()
        site.fill()
        took_s = time.perf_counter() - began
    yield Figure(f"{size.nodes:,} nodes take on {size.running:,} jobs", took_s, "s", at_most=60)
    yield Figure("peak memory meanwhile", max(taking_on_mb), "MB", at_most=2000)
    with site.watching_memory() as sizes_mb:
        site.queue_more()
        time.sleep(_SETTLING_S)  # for the notifications of all those starts
        refills = Refills(site)
        with refills.going_on() as alone_s:
            time.sleep(_WATCH_S)
        yield from _refills("refill", alone_s)
        yield from _beside_browsers(site, refills)
        if touring:
            with refills.going_on():
                stops = list(tour.walk(site))
            yield from _answers(stops)
            yield from _why(site)
    yield Figure("peak memory from then on", max(sizes_mb), "MB", at_most=2000)


def _refills(what: str, delays_s: Sequence[float]) -> Iterator[Figure]:
    yield Figure(f"{what}, median", median(delays_s) * 1000, "ms")
    slowest = f"{what}, slowest of {len(delays_s)}"
    yield Figure(slowest, max(delays_s) * 1000, "ms", at_most=_REFILL_S * 1000)


def _beside_browsers(site: LargeSite, refills: Refills) -> Iterator[Figure]:
    with open_browsers(site) as seen:
        time.sleep(_SETTLING_S)
        before = len(seen.answers_s)
        with refills.going_on() as delays_s:
            time.sleep(_WATCH_S)
    yield from _refills(f"refill beside {BROWSERS} browsers", delays_s)
    slow_ms = percentile(seen.answers_s[before:], 95) * 1000
    yield Figure("their refreshes, 95th percentile", slow_ms, "ms", at_most=_ANSWER_MS)
    yield Figure("time between a page's refreshes, median", median(seen.intervals_s[before:]), "s")


def _answers(stops: Sequence[tour.Stop]) -> Iterator[Figure]:
    count = len(stops)
    yield Figure(f"of {count} addresses, the median 95th percentile", _ms(stops, 50), "ms")
    quick = [each for each in stops if each.slow_s * 1000 < _ANSWER_MS]
    yield Figure(
        f"those whose 95th percentile is under {_ANSWER_MS} ms", len(quick), "", None, count
    )
    for each in sorted(stops, key=lambda each: -each.slow_s)[: count - len(quick) + 3]:
        yield Figure(f"  {each.address}", each.slow_s * 1000, "ms", at_most=_ANSWER_MS)
    cold = [each for each in stops if max(each.first_s) * 1000 >= _ANSWER_MS]
    yield Figure(f"those with a first answer over {_ANSWER_MS} ms", len(cold), "")
    for each in sorted(cold, key=lambda each: -max(each.first_s)):
        yield Figure(f"  {each.address}", max(each.first_s) * 1000, "ms")


def _ms(stops: Sequence[tour.Stop], rank: int) -> float:
    return percentile([each.slow_s for each in stops], rank) * 1000


def _why(site: LargeSite) -> Iterator[Figure]:
    name, subjects = next(iter(tour.roles(site).items()))
    with closing(Visitor(site, name)) as visitor:
        stop = tour.visit("why", [(visitor, f"/api/v1/jobs/{subjects['pending']}/why")])
    yield Figure("a job's place in line and advice, at first", stop.first_s[0], "s")
    yield Figure("the same, from then on", stop.slow_s, "s")
