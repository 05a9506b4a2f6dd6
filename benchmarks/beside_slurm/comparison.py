"""The work that both products do, and how their figures compare."""

import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.beside_slurm.fairgate import fairgate
from benchmarks.beside_slurm.side import PAGE, PARTITIONS, Job, Side, Sizes, Submit, User
from benchmarks.beside_slurm.slurm import slurm
from benchmarks.figures import Figure
from tests.support.unix_users import unix_user
from tests.support.waiting import until

SLURM = "Slurm"
SIDES = (SLURM, "SQLite", "PostgreSQL")
ROWS = ("start", "jobs", "submit", "page")

_LAST_ROUND_ONLY = ("start", "page")
_LOOK_EVERY_S = 0.1
_PAGE_ROUNDS = 7
_SETTLE_S = 3


class Measure(NamedTuple):
    what: str
    unit: str
    """Fewer `ms` are better, and more of anything else."""
    lead: int
    """How many times as fast as Slurm's best way Fairgate is meant to be."""


_START = Measure("submit to start, median", "ms", 3)
_JOBS = Measure("real jobs, end to end", "a second", 2)
_SUBMIT = Measure("submissions", "a second", 2)
_PAGES = {by: Measure(f"first page by {by}, median", "ms", 20) for by in ("partition", "user")}

Result = tuple[Measure, str, float]
"""With the way in which the work was asked for, if there are several."""
Open = Callable[[], AbstractContextManager[Side]]


def compare(
    rows: Collection[str] = ROWS, sides: Collection[str] = SIDES, sizes: Sizes | None = None
) -> Iterator[Figure]:
    sizes, slurms = sizes or Sizes(), dict[Measure, float]()
    with ExitStack() as stack:
        homes = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        homes.chmod(0o755)
        users = [stack.enter_context(unix_user(homes, prefix)) for prefix in ("fga", "fgb")]
        starts: dict[str, Open] = {
            name: partial(slurm if name == SLURM else partial(fairgate, name), users, sizes)
            for name in SIDES
            if name in sides
        }
        found: dict[tuple[Measure, str, str], list[float]] = defaultdict(list)
        for name, (measure, way, value) in _results(starts, rows, users, sizes):
            found[measure, name, way].append(value)
    for (measure, name, way), values in sorted(found.items(), key=lambda each: each[0][0].what):
        value, what = median(values), f"{name}: {measure.what}{way and f', by {way}'}"
        each_round = f" ({', '.join(f'{each:.0f}' for each in values)})" if values[1:] else ""
        yield Figure(what + each_round, value, measure.unit)
        speed = 1 / value if measure.unit == "ms" else value
        if name == SLURM:
            slurms[measure] = max(speed, slurms.get(measure, 0))
        elif measure in slurms:
            lead = speed / slurms[measure]
            yield Figure("  As fast as Slurm", lead, "times", at_least=measure.lead)


def _results(
    starts: Mapping[str, Open], rows: Collection[str], users: Sequence[User], sizes: Sizes
) -> Iterator[tuple[str, Result]]:
    """A rate is taken in seconds, and the machine's speed drifts, so the sides take turns for some
    rounds. Each turn has a new site: the jobs that Slurm keeps in memory would slow it."""
    for work, kinds in (_real_jobs, {"start", "jobs"}), (_queue_up, {"submit", "page"}):
        for left in reversed(range(sizes.rounds)):
            due = kinds.intersection(rows).difference(_LAST_ROUND_ONLY if left else ())
            for name, start in starts.items() if due else ():
                with start() as side:
                    yield from ((name, each) for each in work(side, due, users, sizes))


def _real_jobs(
    side: Side, rows: Collection[str], users: Sequence[User], sizes: Sizes
) -> Iterator[Result]:
    _run_to_the_end(side, side.ways["REST"], [Job(users[0], "true")] * sizes.nodes)
    for way, submit in side.ways.items() if "start" in rows else ():
        delays_s = [_start_delay_s(side, submit, users[0]) for _ in range(sizes.starts)]
        yield _START, way, median(delays_s) * 1000
    for way, submit in side.ways.items() if "jobs" in rows else ():
        jobs = [Job(users[0], "true")] * sizes.jobs
        yield _JOBS, way, len(jobs) / _run_to_the_end(side, submit, jobs)


def _queue_up(
    side: Side, rows: Collection[str], users: Sequence[User], sizes: Sizes
) -> Iterator[Result]:
    yield _SUBMIT, "", _submission_rate(side, users[0], sizes)
    if "page" in rows:
        yield from _first_pages(side, users, sizes)


def _start_delay_s(side: Side, submit: Submit, user: User) -> float:
    """From just before the request until the script's first command reads the same clock."""
    note = Path(user.pw_dir, "started")
    note.unlink(missing_ok=True)
    time.sleep(random.uniform(0.1, 0.5))  # so as not to fall into step with a timer
    sent = time.time()
    submit([Job(user, f"date +%s.%N > {note}")])
    started = float(until(lambda: note.exists() and note.read_text()))
    until(side.is_idle)
    return started - sent


def _run_to_the_end(side: Side, submit: Submit, jobs: Sequence[Job]) -> float:
    """The seconds from the first submission until the queue is seen to be empty."""
    began = time.perf_counter()
    ids = submit(jobs)
    while not side.is_idle():
        time.sleep(_LOOK_EVERY_S)
    seconds = time.perf_counter() - began
    _check(len(side.ids("completed").intersection(ids)) == len(jobs), "Not every job completed.")
    return seconds


def _submission_rate(side: Side, user: User, sizes: Sizes) -> float:
    submit = side.ways["REST"]
    blockers = set(submit([Job(user, "sleep 3600", cpus=sizes.node_cpus)] * sizes.nodes))
    until(lambda: side.ids("running") == blockers, "every node to be full")
    jobs = [Job(user, f"./work {turn}") for turn in range(sizes.submissions)]
    began = time.perf_counter()
    ids = submit(jobs)
    rate = len(ids) / (time.perf_counter() - began)
    _check(len(side.ids("pending").intersection(ids)) == len(ids), "Not every job is waiting.")
    return rate


def _first_pages(side: Side, users: Sequence[User], sizes: Sizes) -> Iterator[Result]:
    # Of the rest, one in ten is the second user's, and another is for the second partition.
    rest = [
        Job(users[turn % 10 == 0], f"./work {turn}", PARTITIONS[turn % 10 == 5])
        for turn in range(sizes.waiting - sizes.submissions)
    ]
    ids = side.fill(rest)
    _check(len(set(ids)) == len(rest), "Two jobs got one id.")
    time.sleep(_SETTLE_S)
    for field, value, own in (
        ("partition", PARTITIONS[1], ids[5::10]),
        ("user", users[1].pw_name, ids[::10]),
    ):
        newest, times_s = sorted(own, reverse=True)[:PAGE], []
        for _ in range(_PAGE_ROUNDS):
            began = time.perf_counter()
            page = side.first_page(field, value)
            times_s.append(time.perf_counter() - began)
            _check(page == newest, f"The page by {field} has the wrong jobs.")
        yield _PAGES[field], "", median(times_s) * 1000


def _check(holds: bool, fault: str) -> None:
    if not holds:
        raise RuntimeError(fault)
