"""Reads the jobs that a trial replays."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from fractions import Fraction
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select, true

from app.engine.model import Owner, Shape, Throttle
from app.formats.workload import UNLIMITED, TraceJob
from app.identity.models import accounts, users
from app.inventory import site
from app.jobs import lookup
from app.jobs.models import IMPORTED_SOURCES, attempts, jobs, submissions
from app.platform.database import Tx
from app.platform.errors import Invalid
from app.platform.recent import recent
from app.trials.schemas import USUAL_DAYS, NewTrial

MAX_JOBS = 500_000
MAX_DAYS = 3660

_DAY = timedelta(days=1)
_RAN = jobs.c.started_at.is_not(None) & jobs.c.ended_at.is_not(None)
_JOBS = (
    select(
        *jobs.c["eligible_at", "not_before", "started_at", "ended_at", "time_limit_s"],
        *jobs.c["shape_key", "submission_id"],
        submissions.c.throttle,
        users.c.name,
        accounts.c.name,
        jobs.c.qos,
        jobs.c.partition,
        *attempts.c["millicpus", "node_count", "gpus", "gpu_type", "memory_mb"],
    )
    .select_from(jobs)
    .join(users, users.c.id == jobs.c.user_id)
    .join(accounts, accounts.c.id == jobs.c.account_id)
    .join(attempts, attempts.c.id == jobs.c.attempt_id)
    .outerjoin(submissions, submissions.c.id == jobs.c.submission_id)
    .where(_RAN)
    .order_by(jobs.c.id)
)


class Period(NamedTuple):
    first_day: date
    last_day: date
    zone: tzinfo

    @property
    def days(self) -> int:
        return (self.last_day - self.first_day).days + 1

    @property
    def bounds(self) -> tuple[datetime, datetime]:
        start, end = self.first_day, self.last_day + _DAY
        return datetime.combine(start, time(), self.zone), datetime.combine(end, time(), self.zone)

    @property
    def months(self) -> Fraction:
        return Fraction(self.days * 48, 1461)

    @property
    def end_s(self) -> float:
        return self.bounds[1].timestamp()

    def day_of(self, moment_s: float) -> date:
        return datetime.fromtimestamp(moment_s, self.zone).date()


class Past(NamedTuple):
    """One job's last run."""

    arrival_s: float
    """When nothing but the queue held it back."""
    wait_s: float
    run_s: float
    time_limit_s: int | None
    owner: Owner
    held: TraceJob
    """Its partition and size alone."""
    shape: Shape | None = None
    """What it asked for, if it is one of the site's own."""
    throttle: Throttle | None = None


@dataclass(frozen=True)
class Survey:
    """Of the jobs that a trial would replay."""

    period: Period
    partitions: Counter[str]
    unfinished: int
    """Those that never started or have not ended."""


class Stock(NamedTuple):
    """The finished jobs of one origin."""

    imported: bool
    jobs: int
    first_day: date
    last_day: date
    partitions: set[str]


def period_of(asked: NewTrial, latest: date, zone: tzinfo) -> Period:
    last = asked.last_day or max(latest, asked.first_day or latest)
    period = Period(asked.first_day or last - (USUAL_DAYS - 1) * _DAY, last, zone)
    if period.days < 1:
        raise Invalid("The period ends before it starts.", field="last_day")
    if period.days > MAX_DAYS:
        raise Invalid(f"A period may have at most {MAX_DAYS:,} days.", field="first_day")
    return period


def stock(tx: Tx) -> list[Stock]:
    zone, at, origin = site.zone(tx), jobs.c.submitted_at, jobs.c["source", "partition"]
    query = select(*origin, func.count(), func.min(at), func.max(at)).where(_RAN).group_by(*origin)
    rows, found = recent(tx, "stock", lambda its: its.run(query).all()), []
    for imported in (False, True):
        if its := [row for row in rows if (row.source in IMPORTED_SOURCES) == imported]:
            days = [moment.astimezone(zone).date() for row in its for moment in row[3:]]
            names = {_first(row.partition) for row in its}
            found.append(Stock(imported, sum(row[2] for row in its), min(days), max(days), names))
    return found


def survey(tx: Tx, asked: NewTrial) -> Survey:
    zone, at = site.zone(tx), jobs.c.submitted_at
    latest = tx.run(select(func.max(at)).where(_whose(asked), _RAN)).scalar()
    if latest is None:
        kind = "imported job" if asked.history == "imported" else "finished job"
        message = f"There is no {kind} to replay. Import some history, or let jobs run first."
        raise Invalid(message, field="history")
    period = period_of(asked, latest.astimezone(zone).date(), zone)
    chosen = _chosen(asked, period)
    query = select(jobs.c.partition, func.count(), func.min(at), func.max(at))
    rows = tx.run(query.where(*chosen, _RAN).group_by(jobs.c.partition)).all()
    if not rows:
        raise Invalid(
            f"No job that was submitted from {period.first_day} to {period.last_day} has run. "
            f"The latest is from {latest.astimezone(zone).date()}.",
            field="first_day",
        )
    partitions: Counter[str] = Counter()
    for listed, count, *_ in rows:
        partitions[_first(listed)] += count
    if (ran := partitions.total()) > MAX_JOBS:
        message = f"The period has {ran:,} jobs, and the most is {MAX_JOBS:,}. Shorten it."
        raise Invalid(message, field="first_day")
    # Amounts for a month would be too low if empty days at either end counted.
    days = [moment.astimezone(zone).date() for row in rows for moment in row[2:]]
    unfinished = tx.run(select(func.count()).where(*chosen, ~_RAN)).scalar_one()
    return Survey(Period(min(days), max(days), zone), partitions, unfinished)


def read(tx: Tx, asked: NewTrial, found: Survey, progress: Callable[[float], object]) -> list[Past]:
    pasts, count = [], found.partitions.total()
    for past in _jobs(tx, _chosen(asked, found.period)):
        pasts.append(past)
        progress(len(pasts) / count)
    return pasts


def _first(partitions: str) -> str:
    """Of those that a job waited in, where its record does not say in which it ran."""
    return partitions.partition(",")[0].strip() or "imported"


def _chosen(asked: NewTrial, period: Period) -> tuple[ColumnElement[bool], ...]:
    start, end = period.bounds
    return _whose(asked), jobs.c.submitted_at >= start, jobs.c.submitted_at < end


def _whose(asked: NewTrial) -> ColumnElement[bool]:
    own = jobs.c.source.not_in(IMPORTED_SOURCES)
    return {"all": true(), "own": own, "imported": ~own}[asked.history]


def _jobs(tx: Tx, chosen: tuple[ColumnElement[bool], ...]) -> Iterator[Past]:
    keys = select(jobs.c.shape_key).where(*chosen, jobs.c.shape_key.is_not(None)).distinct()
    shapes = lookup.shapes_by_key(tx, tx.run(keys).scalars().all())
    owners: dict[Owner, Owner] = {}
    sizes: dict[TraceJob, TraceJob] = {}
    for row in tx.run(_JOBS.where(*chosen)):
        eligible, not_before, started, ended, limit_s, key, array_id, throttle = row[:8]
        partition, millicpus, nodes, gpus, gpu_type, memory_mb = row[11:]
        owner, shape = Owner(*row[8:11]), shapes.get(key)
        start_s = started.timestamp()
        arrival_s = min(max(eligible, not_before or eligible).timestamp(), start_s)
        # A run of no time would start and end within one pass.
        run_s = max(ended.timestamp() - start_s, 1)
        if not nodes and shape and shape.max_nodes == shape.min_nodes:
            nodes = shape.min_nodes
        size = (nodes or 0, gpus, gpu_type or "", memory_mb)
        held = TraceJob(0, 0, 1, UNLIMITED, millicpus, "", "", _first(partition), "", *size)
        yield Past(
            arrival_s,
            start_s - arrival_s,
            min(run_s, limit_s or run_s),
            limit_s,
            owners.setdefault(owner, owner),
            sizes.setdefault(held, held),
            shape,
            Throttle(array_id, throttle) if throttle else None,
        )
