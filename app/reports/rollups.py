"""Keeps each past day's sums, and each month's, and reads any period from them.

A reader never depends on the task being up to date: it sums afresh each day that has changed
since the marks. The marks are ids, which the ledger and the jobs commit in order.
"""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta
from itertools import groupby
from math import isclose
from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    cast,
    delete,
    extract,
    func,
    select,
    union_all,
    update,
)

from app.accounting.models import ledger
from app.billing import months
from app.billing.months import Month
from app.identity import audit
from app.identity.caller import Caller
from app.inventory import site
from app.jobs.models import attempts, job_events, jobs
from app.platform.bulk import among
from app.platform.database import Tx, chunks
from app.platform.errors import Forbidden, Unavailable
from app.platform.recent import recent
from app.platform.tables import MAX_ID
from app.platform.wakeups import STEER
from app.reports import periods, sums
from app.reports.models import REPORTS_LOCK, report_days, report_marks, report_months
from app.reports.periods import DAY, Period
from app.reports.schemas import Verification
from app.reports.sums import Cell, Sums

MAX_UNSUMMED_JOBS = 200_000
"""Of past days, that one reader will sum by itself."""
_SETTLING = timedelta(minutes=10)
"""After a day's end: its running jobs are charged, and what was under way has committed."""
_SLOT_S = 900  # every zone's days begin on a quarter of an hour


class Marks(NamedTuple):
    ledger_id: int
    job_id: int
    event_id: int
    timezone: str


_NOTHING = Marks(0, 0, 0, "")


class Summed(NamedTuple):
    sums: Sums
    daily: dict[date, dict[str, Cell]]
    """By partition. A day with nothing in it may be absent."""


def marks(tx: Tx) -> Marks:
    row = tx.run(select(*report_marks.c[Marks._fields])).first()
    return Marks(*row) if row else _NOTHING


def newest(tx: Tx) -> Marks:
    ids = (select(func.max(table.c.id)).scalar_subquery() for table in (ledger, jobs, job_events))
    ledger_id, job_id, event_id = (each or 0 for each in tx.run(select(*ids)).one())
    return Marks(ledger_id, job_id, event_id, site.zone(tx).key)


def first_open_day(tx: Tx) -> date:
    return (tx.now - _SETTLING).astimezone(site.zone(tx)).date()


def changed_days(tx: Tx) -> set[date]:
    """Since the marks. In another zone than theirs, that is every day with anything in it."""
    seen = marks(tx)
    since = seen if seen.timezone == site.zone(tx).key else _NOTHING
    return tx.once("changed days", lambda: _days_since(tx, since))


def _days_since(tx: Tx, seen: Marks) -> set[date]:
    zone = site.zone(tx)
    new = select(*ledger.c["day", "started_at", "ended_at"]).where(ledger.c.id > seen.ledger_id)
    # The limit keeps the planner on the key. Otherwise it walks the whole index of days.
    entries = new.order_by(ledger.c.id).limit(MAX_ID).subquery().c
    spans = select(func.min(entries.started_at), func.max(entries.ended_at)).group_by(entries.day)
    days = {
        day
        for first, last in tx.run(spans)
        for day in Period(first.astimezone(zone).date(), last.astimezone(zone).date() + DAY).days
    }
    ends = [select(jobs.c.ended_at).where(jobs.c.id > seen.job_id)]
    # A job that runs again, such as after a retry, leaves the day on which it had ended.
    # These are read first, since a planner that joined them might go through all the jobs.
    older: set[int] = set()
    for table, mark in ((ledger, seen.ledger_id), (job_events, seen.event_id)):
        touched = select(table.c.job_id).where(table.c.id > mark, table.c.job_id + 0 <= seen.job_id)
        older.update(tx.run(touched).scalars())
    ends.append(select(jobs.c.ended_at).where(among(jobs.c.id)))
    ends.append(select(attempts.c.ended_at).where(among(attempts.c.job_id)))
    ended = union_all(*ends).subquery().c.ended_at
    epoch = extract("epoch", ended)  # SQLite's is whole already, and it may lack `floor`
    whole_s = cast(epoch if tx.on_sqlite else func.floor(epoch), BigInteger)
    slots = select(whole_s // _SLOT_S).where(ended.is_not(None)).distinct()
    return days | {
        datetime.fromtimestamp(slot * _SLOT_S, zone).date()
        for slot in tx.run_among(slots, older).scalars()
        if slot is not None
    }


def take_notice(tx: Tx, seen: Marks, now: Marks, days: set[date]) -> None:
    """Takes the marks, the newest ids and the changed days of one snapshot."""
    tx.lock(REPORTS_LOCK)
    if marks(tx) != seen:
        return  # another worker was quicker
    if seen.timezone != now.timezone:
        _forget(tx)
    for some in chunks(days):
        tx.run(delete(report_days).where(report_days.c.day.in_(some)))
        firsts = {day.replace(day=1) for day in some}
        tx.run(delete(report_months).where(report_months.c.first.in_(firsts)))
        blank = [{"day": day, "summed": False, "brief": {}, "sums": {}} for day in some]
        tx.insert_all(report_days, blank)
    tx.put(report_marks, "id", {"id": 1, **now._asdict()})


def owing(tx: Tx) -> dict[Month, list[date]]:
    """The months with something to sum, the latest first, each with its days that need it."""
    still_open = first_open_day(tx)
    whole = set(tx.run(select(report_months.c.first)).scalars())
    found: dict[Month, list[date]] = {}
    past = select(report_days.c.day, report_days.c.summed).where(report_days.c.day < still_open)
    for day, summed in tx.run(past.order_by(report_days.c.day.desc())):
        month = months.of(day)
        if not summed:
            found.setdefault(month, []).append(day)
        elif month.end <= still_open and month.first not in whole:
            found.setdefault(month, [])
    return found


def keep(tx: Tx, seen: Marks, month: Month, days: dict[date, Sums]) -> None:
    """Takes the marks of the snapshot that was summed. What came after it is noticed later."""
    tx.lock(REPORTS_LOCK)
    if marks(tx) != seen:
        return
    for day, found in days.items():
        values = {"summed": True, "brief": sums.brief(found), "sums": found}
        tx.run(update(report_days).where(report_days.c.day == day), values)
    if month.end <= first_open_day(tx):
        rows = tx.run(select(report_days).where(_within(periods.of_month(month)))).all()
        if all(row.summed for row in rows):
            whole = sums.merged(row.sums for row in rows)
            tx.put(report_months, "first", {"first": month.first, "sums": whole})


def days_with_jobs(tx: Tx) -> list[date]:
    """With one or two beside them, perhaps."""
    changed = recent(tx, "changed days", changed_days)
    return sorted({*tx.run(select(report_days.c.day)).scalars(), *changed})


def have_more_jobs(tx: Tx, days: Iterable[date], than: int) -> bool:
    count, zone = 0, site.zone(tx)
    for day in days:
        start, end = periods.of_day(day).bounds(zone)
        ended = select(func.count()).where(jobs.c.ended_at >= start, jobs.c.ended_at < end)
        if (count := count + tx.run(ended).scalar_one()) > than:
            return True
    return False


def read(tx: Tx, period: Period) -> Summed:
    zone, still_open = site.zone(tx), first_open_day(tx)
    afresh = changed_days(tx) | set(Period(still_open, site.today(tx) + DAY).days)
    afresh, daily = afresh.intersection(period.days), {}
    usable = marks(tx).timezone == zone.key
    rows = select(*report_days.c["day", "summed", "brief"]).where(_within(period))
    for day, summed, brief in tx.run(rows) if usable else ():
        if summed and day not in afresh:
            daily[day] = brief
        else:
            afresh.add(day)
    behind = (day for day in afresh if day < still_open)
    if have_more_jobs(tx, behind, MAX_UNSUMMED_JOBS):
        raise Unavailable(
            f"The jobs of {period.name} are still being added up, as after a large import. "
            "Try again in a few minutes."
        )
    touched = {months.of(day) for day in afresh}
    inside = [
        month.first
        for month in {months.of(day) for day in daily} - touched
        if period.first <= month.first and month.end <= period.end
    ]
    whole = dict(tx.run(select(report_months).where(report_months.c.first.in_(inside))).all())
    loose = [day for day in daily if day.replace(day=1) not in whole]
    parts = [*whole.values()]
    parts += tx.run(select(report_days.c.sums).where(report_days.c.day.in_(loose))).scalars()
    for day in afresh:
        parts.append(sums.of_day(tx, day, zone))
        daily[day] = sums.brief(parts[-1])
    return Summed(sums.merged(parts), daily)


def verify(tx: Tx, caller: Caller) -> Verification:
    """Sums every job again, so give it a snapshot."""
    if not caller.sees_all_usage:
        raise Forbidden("Only an admin or the committee may verify the reports' roll-ups.")
    zone, problems = site.zone(tx), list[str]()
    days = sorted(_days_since(tx, _NOTHING).union(days_with_jobs(tx)))
    for month, its in groupby(days, months.of):
        true = {day: sums.of_day(tx, day, zone) for day in its}
        found = read(tx, periods.of_month(month))
        problems += _differences(month.name, found.sums, sums.merged(true.values()))
        for day, expected in true.items():
            kept = read(tx, periods.of_day(day))
            problems += _differences(str(day), kept.sums, expected)
            charted = {"partition": kept.daily.get(day, {})}
            problems += _differences(str(day), charted, {"partition": sums.brief(expected)})
    return Verification(ok=not problems, days=len(days), problems=problems[:100])


def rebuild(tx: Tx, caller: Caller) -> None:
    caller.require_admin("rebuild the reports' roll-ups")
    tx.lock(REPORTS_LOCK)
    _forget(tx)
    audit.record(tx, caller, "report.rebuild", "reports")
    tx.wake(STEER)


def _differences(when: str, has: Sums, should: Sums) -> Iterator[str]:
    """The first alone."""
    one, other = (
        {(by, name, key): n for by in s for name in s[by] for key, n in s[by][name].items()}
        for s in (has, should)
    )
    for key in sorted(one.keys() | other.keys()):
        kept, true = one.get(key, 0), other.get(key, 0)
        if not isclose(kept, true, rel_tol=1e-9, abs_tol=1e-3):
            yield f"{when} has {kept:g} {key[2]} for {key[0]} {key[1]}, and should have {true:g}."
            return


def _within(period: Period) -> ColumnElement[bool]:
    return (report_days.c.day >= period.first) & (report_days.c.day < period.end)


def _forget(tx: Tx) -> None:
    for table in (report_days, report_months, report_marks):
        tx.run(delete(table))
