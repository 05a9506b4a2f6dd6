"""Makes the report of a period, and says which periods have jobs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import timedelta

from app.formats.measures import hours, percent
from app.formats.units import plural
from app.identity.caller import Caller
from app.inventory import site
from app.platform.database import Tx
from app.platform.errors import Forbidden
from app.platform.recent import recent
from app.reports import capacity, periods, rollups, sums
from app.reports.evidence import Evidence, Side
from app.reports.periods import DAY, Period
from app.reports.schemas import Report, Span, Stretch, Topic, TopicKey, Totals
from app.reports.topics import (
    emergencies,
    estimates,
    gpus,
    preemptions,
    requests,
    revenue,
    shares,
    storage,
    switches,
    utilisation,
    waits,
)

_WRITERS: Mapping[TopicKey, tuple[str, Callable[[Evidence], Topic]]] = {
    "utilisation": ("Utilisation", utilisation.write),
    "waits": ("Waits", waits.write),
    "shares": ("Share against use", shares.write),
    "requests": ("Requested against used", requests.write),
    "gpus": ("Idle GPUs", gpus.write),
    "switches": ("OS switches", switches.write),
    "preemptions": ("Preemptions", preemptions.write),
    "emergencies": ("Emergencies", emergencies.write),
    "estimates": ("Start estimates", estimates.write),
    "storage": ("Storage", storage.write),
    "revenue": ("Revenue", revenue.write),
}
TITLES = {key: title for key, (title, _) in _WRITERS.items()}
_GAP = timedelta(days=45)
"""With no job for so long, one stretch of history ends."""


def topics_for(caller: Caller, asked: Collection[TopicKey] = ()) -> list[TopicKey]:
    """Everyone sees each account's totals. Money is for the committee."""
    if "revenue" in asked and not caller.sees_all_usage:
        raise Forbidden("Only the committee or an admin may see revenue.")
    allowed = [key for key in _WRITERS if key != "revenue" or caller.sees_all_usage]
    return [key for key in allowed if not asked or key in asked]


def make(tx: Tx, caller: Caller, asked: Period, topics: Collection[TopicKey] = ()) -> Report:
    """Give it a snapshot. With no topic named, it has all that the caller may see."""
    keys, here = topics_for(caller, topics), site.get_site(tx)
    period, before = periods.with_before(asked, site.today(tx))
    seen = Evidence(tx, Side(tx, period), Side(tx, before))
    totals, earlier = _totals(seen.now), _totals(seen.before)
    return Report(
        site=here.name,
        timezone=here.timezone,
        currency=here.currency,
        demo=here.demo,
        made_at=tx.now,
        period=Span(name=period.name, start=period.first, end=period.end),
        before=Span(name=before.name, start=before.first, end=before.end),
        findings=list(_findings(totals, earlier, before)),
        totals=totals,
        totals_before=earlier,
        topics=[_tidied(_WRITERS[key][1](seen)) for key in keys],
    )


def shown(tx: Tx, caller: Caller, asked: Period, topics: Collection[TopicKey] = ()) -> Report:
    """On a large site, perhaps one that was made a few seconds ago."""
    keys = topics_for(caller, topics)
    return recent(tx, ("report", asked, *keys), lambda its: make(its, caller, asked, keys))


def stretches(tx: Tx) -> list[Stretch]:
    """Of days with jobs, the latest first. What came before the site's nodes stands apart."""
    since, today = capacity.known_since(tx), site.today(tx)
    own_from = since.astimezone(site.zone(tx)).date() if since else today + DAY
    found: list[Period] = []
    for day in reversed([day for day in rollups.days_with_jobs(tx) if day <= today]):
        latest = found[-1] if found else None
        if (
            latest
            and latest.first - day <= _GAP
            and (latest.end - day).days <= periods.MAX_DAYS
            and (day < own_from) == (latest.first < own_from)
        ):
            found[-1] = Period(day, latest.end)
        else:
            found.append(periods.of_day(day))
    return [
        Stretch(name=each.name, start=each.first, end=each.end, imported=each.first < own_from)
        for each in found
    ]


def _totals(side: Side) -> Totals:
    whole = sums.total(side.by("account").values())
    return Totals(
        jobs=int(whole.get("jobs", 0)),
        imported_jobs=int(whole.get("imported", 0)),
        **{name: round(whole.get(name, 0), 3) for name in sums.USE},
    )


def _findings(now: Totals, earlier: Totals, before: Period) -> Iterator[str]:
    if not (now.jobs or now.cpu_seconds):
        yield "No job ran in this period."
        return
    gpu_time = f" and {hours(now.gpu_seconds, 'GPU')}" if now.gpu_seconds else ""
    used = f"{hours(now.cpu_seconds, 'CPU')}{gpu_time}"
    yield f"Labs used {used}, and {plural(now.jobs, 'job')} ended."
    if not earlier.cpu_seconds:
        yield f"No job ran in the period before, {before.name}, so there is nothing to compare."
    else:
        times = now.cpu_seconds / earlier.cpu_seconds
        if times >= 2:
            change = f"{times:,.1f} times as much CPU time as"
        elif abs(times - 1) < 0.01:
            change = "about as much CPU time as"
        else:
            change = f"{percent(abs(times - 1))} {'more' if times > 1 else 'less'} CPU time than"
        yield f"That is {change} in the period before, {before.name}."
    if now.imported_jobs:
        part = "All" if now.imported_jobs == now.jobs else f"{now.imported_jobs:,}"
        yield f"{part} of the jobs came from imported history."


def _tidied(topic: Topic) -> Topic:
    """Without the figures, columns and tables that have nothing in them."""
    topic.title = TITLES[topic.key]
    topic.figures = [each for each in topic.figures if each.value is not None]
    topic.tables = [table for table in topic.tables if table.rows]
    for table in topic.tables:
        known = {
            key for row in table.rows for key, value in row.values.items() if value is not None
        }
        table.columns = [column for column in table.columns if column.key in known]
    return topic
