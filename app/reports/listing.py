"""The jobs behind a figure, those that weigh most in it first."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, case, func, literal, literal_column, or_, select

from app.accounting.models import ledger
from app.accounting.usage import LONGEST_DAY
from app.identity import accounts as account_service
from app.identity.caller import Caller
from app.identity.models import accounts, users
from app.inventory import site
from app.jobs.models import attempts, jobs
from app.platform.arithmetic import Seconds
from app.platform.bulk import among
from app.platform.database import Tx
from app.platform.errors import Invalid, TooLarge, suggest
from app.platform.recent import recent
from app.platform.schemas import Page, number_cursor
from app.policy.models import emergencies
from app.reports import facts, periods
from app.reports.periods import Period
from app.reports.schemas import About, Behind, JobItem
from app.reports.topics.emergencies import granted_between
from app.reports.topics.requests import BAND_NAMES
from app.scheduling.models import emergency_effects
from app.switching.models import switches

MAX_EXPORTED = 100_000


class Kind(NamedTuple):
    title: str
    order: str
    weight: ColumnElement[Any] | None = None
    """The highest comes first, and a job with none is left out."""
    where: ColumnElement[bool] | None = None


KINDS: Mapping[About, Kind] = {
    "ended": Kind("Jobs that ended", "The latest first", jobs.c.ended_at),
    "use": Kind("Jobs that ran", "Those with the most CPU time in the period first"),
    "gpu_use": Kind("Jobs that held GPUs", "Those with the most GPU time in the period first"),
    "waits": Kind("Jobs by their wait", "The longest wait first", facts.wait_s),
    "time": Kind("Jobs by their time limit", "The least used first", -facts.time_used),
    "memory": Kind("Jobs by their memory", "The least used first", -facts.memory_used),
    "cpu": Kind("Jobs by their use of CPUs", "The least busy first", -facts.cpu_used),
    "timeouts": Kind(
        "Jobs that ran out of time", "The latest first", jobs.c.ended_at, jobs.c.state == "timeout"
    ),
    "quiet_gpus": Kind(
        "Quiet jobs that held GPUs",
        "Those with the most GPU time first",
        attempts.c.gpus * facts.run_s,
        (attempts.c.gpus > 0) & (facts.cpu_used < facts.QUIET_CPU),
    ),
    "switches": Kind("Jobs that nodes switched their OS for", "The latest first", jobs.c.id),
    "preempted": Kind(
        "Jobs that were preempted",
        "Those that lost the most first",
        func.coalesce(facts.lost_cpu_s, 0),
        facts.preemptions > 0,
    ),
    "served": Kind("Jobs that ran under an emergency's grant", "The latest first", jobs.c.id),
    "made_way": Kind("Jobs that made way for an emergency", "The latest first", jobs.c.id),
    "estimates": Kind(
        "Jobs that had an estimated start", "The largest error first", func.abs(facts.late_s)
    ),
}
_ITEMS = select(
    *jobs.c["id", "label", "name", "partition", "state", "ended_at", "time_limit_s"],
    *(users.c.name.label("user"), accounts.c.name.label("account"), attempts.c.gpus),
    *(
        getattr(facts, name).label(name)
        for name in ("cpus", "wait_s", "run_s", "time_used", "memory_used", "cpu_used", "late_s")
    ),
    *(facts.preemptions.label("preemptions"), facts.lost_cpu_s.label("lost_cpu_seconds")),
).select_from(
    facts.WITH_LAST_RUN.join(users, users.c.id == jobs.c.user_id).join(
        accounts, accounts.c.id == jobs.c.account_id
    )
)


def describe(behind: Behind) -> str:
    below = " and the accounts below it" if behind.below else ""
    parts = (
        behind.account and f"in {behind.account}{below}",
        behind.partition and f"in partition {behind.partition}",
        behind.size and f"with {facts.SIZES[behind.size]}",
        behind.gpu_type and f"of type {behind.gpu_type}",
        behind.band is not None and f"having used {BAND_NAMES[behind.band]} of it",
    )
    return ", ".join([KINDS[behind.about].title, *filter(None, parts)])  # type: ignore[list-item]


def list_jobs(
    tx: Tx, caller: Caller, asked: Period, behind: Behind, limit: int, cursor: str | None = None
) -> Page[JobItem]:
    """The caller's own, and those of the accounts that they run."""
    start = number_cursor(cursor) if cursor else 0
    period, _ = periods.with_before(asked, site.today(tx))
    ranked = _ranked(tx, caller, period, behind).offset(start).limit(limit + 1)
    whose = None if caller.sees_all_usage else caller.id
    key = ("behind", whose, period, repr(behind), start, limit)
    rows = recent(tx, key, lambda its: its.run(ranked).all())
    shown = {row.id: row._asdict() for row in rows[:limit]}
    for row in tx.run_among(_ITEMS.where(among(jobs.c.id)), shown):
        shown[row.id] |= row._asdict()
    items = [JobItem.model_validate(each) for each in shown.values()]
    return Page(items=items, next=str(start + limit) if rows[limit:] else None)


def all_jobs(tx: Tx, caller: Caller, asked: Period, behind: Behind) -> list[JobItem]:
    period, _ = periods.with_before(asked, site.today(tx))
    past = _ranked(tx, caller, period, behind).order_by(None).offset(MAX_EXPORTED).limit(1)
    if tx.run(past).first():
        raise TooLarge(f"A file holds at most {MAX_EXPORTED:,} jobs. Choose a shorter period.")
    return list_jobs(tx, caller, asked, behind, MAX_EXPORTED).items


def _ranked(tx: Tx, caller: Caller, period: Period, behind: Behind) -> Select[*tuple[Any, ...]]:
    start, end = period.bounds(site.zone(tx))
    kind, by_use = KINDS[behind.about], behind.about in ("use", "gpu_use")
    of = ledger.c if by_use else jobs.c
    where = [*_narrowing(behind, by_use=by_use)]
    if not caller.sees_all_usage:
        runs = account_service.run_by(tx, caller.id)
        where.append(or_(of.user_id == caller.id, of.account_id.in_(runs)))
    if behind.account:
        top = account_service.named_in(tx, behind.account, "account").id
        ids = account_service.below(tx, top) if behind.below else [top]
        where.append((of.account_id + 0).in_(ids))  # the period is the better index
    if behind.partition:
        # A job that names several is summed under the first.
        first_of = of.partition.startswith(f"{behind.partition},", autoescape=True)
        where.append(or_(of.partition == behind.partition, first_of))
    if by_use:
        first = case((of.started_at < start, literal(start, of.day.type)), else_=of.started_at)
        last = case((of.ended_at > end, literal(end, of.day.type)), else_=of.ended_at)
        seconds = Seconds(first, last) * of.sign
        cpu_s = func.sum(seconds * of.millicpus * 0.001).label("cpu_seconds")
        gpu_s = func.sum(seconds * of.gpus).label("gpu_seconds")
        where += [of.day > start - LONGEST_DAY, of.day < end, of.kind == "use"]
        where += [of.ended_at > start, of.started_at < end]
        weight = cpu_s if behind.about == "use" else gpu_s
        # The sum keeps the planner from reading the whole ledger in the order of its jobs.
        job_id = (of.job_id + literal_column("0")).label("id")
        used = select(job_id, cpu_s, gpu_s).where(*where).group_by(job_id.element)
        return used.having(weight > 0).order_by(weight.desc(), job_id)
    if behind.about == "switches":
        ended = switches.c.ended_at
        began = (ended >= start, ended < end, switches.c.began_at.is_not(None))
        where.append(of.id.in_(select(switches.c.job_id).where(*began)))
    elif behind.about in ("served", "made_way"):
        table = (attempts if behind.about == "served" else emergency_effects).alias().c
        granted = select(emergencies.c.id).where(*granted_between(start, end))
        where.append(of.id.in_(select(table.job_id).where(table.emergency_id.in_(granted))))
    else:
        where += [of.ended_at >= start, of.ended_at < end]
    assert kind.weight is not None
    where += [kind.weight.is_not(None), *([] if kind.where is None else [kind.where])]
    query = select(of.id).select_from(facts.WITH_LAST_RUN).where(*where)
    return query.order_by(kind.weight.desc(), of.id)


def _narrowing(behind: Behind, *, by_use: bool) -> Iterator[ColumnElement[bool]]:
    if behind.gpu_type:
        yield (ledger if by_use else attempts).c.gpu_type == behind.gpu_type
    if behind.size:
        if by_use:
            raise Invalid("Use is not listed by size. Leave the size out.", field="size")
        if behind.size not in facts.SIZES:
            message = f"There is no size {behind.size}.{suggest(behind.size, facts.SIZES)}"
            raise Invalid(message, field="size")
        yield facts.size == behind.size
    if behind.band is not None:
        if behind.about not in ("time", "memory"):
            raise Invalid("A band goes only with about=time or about=memory.", field="band")
        part = facts.time_used if behind.about == "time" else facts.memory_used
        low, high = (None, *facts.BANDS, None)[behind.band : behind.band + 2]
        yield from ([part >= low] if low else []) + ([part < high] if high else [])
