"""The site and its finished jobs. The product runs the first day's, and SQL repeats that day."""

import random
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime, timedelta
from itertools import groupby
from typing import Any

from sqlalchemy import ColumnElement, String, Table, cast, func, select, text, true, update
from sqlmodel.sql.sqltypes import UTCDateTime

from app import protocol
from app.accounting import rollups as ledger_rollups
from app.accounting import task as accounting
from app.accounting.models import faded_usage, job_costs, ledger, score_history, usage_days
from app.billing import issuing, months, views
from app.billing import task as billing
from app.engine.fairshare import decay
from app.inventory import agents, site
from app.jobs import attempts as attempt_service
from app.jobs import judging, submitting
from app.jobs.models import allocations, attempts, job_events, jobs, submissions
from app.jobs.schemas import JobRequest
from app.notifications import event_cursor
from app.platform import counters
from app.platform.database import Database, Tx
from app.platform.migrate import migrate
from app.platform.wakeups import DirectWaker
from app.policy import versions
from app.policy.models import policy_versions
from app.reports import rollups, sums
from app.reports import task as reports
from app.retention import settings as retention
from app.retention.models import retention_marks
from app.scheduling import enrolment
from app.scheduling.scheduler import Scheduler
from app.site import setup
from app.site.document import read_site_file
from app.storage import allocations as storage
from app.storage.schemas import NewAllocation
from benchmarks.scale import layout
from benchmarks.scale.layout import Size

DAYS = 250
_ROUNDS = 20
"""In a day, of an hour each."""
_ARRAY_SIZES = (1, 1, 1, 1, 16)
_DAY = timedelta(days=1)
_LONG_TABLES = (submissions, jobs, attempts, allocations, job_events, ledger, job_costs)


class _Clock:
    def __init__(self, now: datetime) -> None:
        self.now = now

    def __call__(self) -> datetime:
        return self.now


def write_site(url: str, size: Size) -> None:
    """Into an empty database. The last of its days is yesterday."""
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    clock = _Clock(first := today - DAYS * _DAY)
    with closing(Database(url, DirectWaker(), clock)) as database:
        migrate(database)
        with database.write() as tx:
            _set_up(tx, size)
        _run_a_day(database, clock, size)
        clock.now = datetime.now(UTC)
        with database.write() as tx, _unchecked(tx):
            _repeat_the_day(tx, first)
        with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as link:
            if database.engine.name == "postgresql":  # as autovacuum would have, over the months
                link.exec_driver_sql("VACUUM ANALYZE")
        _close_the_books(database, first.date())


def _set_up(tx: Tx, size: Size) -> None:
    setup.set_up(tx, read_site_file(size.site_file()))
    admin = setup.caller_named(tx, setup.ADMIN)
    for name, nodes in size.agents.items():
        token = enrolment.enrol(tx, admin, enrolment.Enrolment(name=name, nodes=nodes)).token
        (agent,) = agents.holders(tx, [token])
        assert agent
        epoch = agents.epoch_of(tx, agent)
        agents.mark_up(tx, agent, protocol.Report("mock", epoch, agents.nodes_of(tx, agent)))
    for lab in range(size.labs):
        space = {"account": f"lab{lab}", "tier": "vast", "path": f"/lab{lab}", "size_bytes": 10**13}
        storage.allocate(tx, admin, NewAllocation.model_validate(space))


def _run_a_day(database: Database, clock: _Clock, size: Size) -> None:
    chance, scheduler, users = random.Random(1), Scheduler(database), size.users
    heavy = users[: (1 + layout.PROJECTS) * layout.MEMBERS]
    sizes = _ARRAY_SIZES * (size.finished // (DAYS * _ROUNDS * sum(_ARRAY_SIZES)))
    for _ in range(_ROUNDS):
        with database.write() as tx:
            asked = []
            for tasks in sizes:
                owner = setup.caller_named(
                    tx, chance.choice(heavy if chance.random() < 0.3 else users)
                )
                fields = layout.request(chance.randrange(10_000))
                fields |= {"array": f"1-{tasks}"} if tasks > 1 else {}
                asked.append(judging.Submit(owner, JobRequest(**fields)))
            submitting.store(tx, [(each, judging.judge(tx, each)) for each in asked])
        clock.now += timedelta(seconds=chance.uniform(1, 120))
        scheduler.run_pass(with_outlook=False)
        with database.write() as tx:
            placed = tx.run(select(attempts).where(attempts.c.live)).all()
            facts = [(row.agent_id, protocol.AttemptFact(row.id, 0.0)) for row in placed]
            attempt_service.record_facts(tx, facts)
        assert len(placed) == sum(sizes)
        clock.now += timedelta(hours=1)
        with database.write() as tx:
            attempt_service.record_facts(tx, [(r.agent_id, _end(chance, r.id)) for r in placed])
        accounting.charge(database)
        accounting.score(database)
    scheduler.run_pass()


def _end(chance: random.Random, attempt_id: int) -> protocol.AttemptFact:
    busy, peak_mb = chance.random(), chance.randrange(100, 4000)
    return protocol.AttemptFact(
        attempt_id,
        chance.uniform(60, 3500),
        "exited",
        exit_code=int(chance.random() < 0.08),
        usage=protocol.Usage(100 * busy, int(4000 * busy), peak_mb, peak_mb),
    )


@contextmanager
def _unchecked(tx: Tx) -> Iterator[None]:
    """Indexes are quicker to make at the end, and copies need no check of their foreign keys."""
    link, indexes = tx.connection(), [index for table in _LONG_TABLES for index in table.indexes]
    if not tx.on_sqlite:
        tx.run(text("SET LOCAL session_replication_role = replica"))
        tx.run(text("SET LOCAL maintenance_work_mem = '256MB'"))
    for index in indexes:
        index.drop(link)
    yield
    for index in indexes:
        index.create(link)


def _repeat_the_day(tx: Tx, first: datetime) -> None:
    daily = counters.current(tx, "job")
    events, entries = (tx.run(select(func.max(t.c.id))).scalar_one() for t in (job_events, ledger))
    for day in range(1, DAYS):

        def ids(table: Table, *names: str, by: int = day * daily) -> dict[str, Any]:
            return {name: table.c[name] + by for name in names}

        job = ids(jobs, "id", "submission_id", "attempt_id")
        task = func.coalesce("_" + cast(jobs.c.array_index, String), "")
        job["label"] = cast(job["submission_id"], String) + task
        stretch = {"stretch": ledger_rollups.stretch_of(first + day * _DAY)}
        kept = true() if DAYS - day <= 35 else score_history.c.daily
        for table, original, moved in (
            (submissions, submissions.c.id <= daily, ids(submissions, "id")),
            (jobs, jobs.c.id <= daily, job),
            (attempts, attempts.c.id <= daily, ids(attempts, "id", "job_id")),
            (allocations, allocations.c.attempt_id <= daily, ids(allocations, "attempt_id")),
            (job_events, job_events.c.id <= events, ids(job_events, "job_id")),
            (ledger, ledger.c.id <= entries, ids(ledger, "job_id", "attempt_id")),
            (job_costs, job_costs.c.job_id <= daily, ids(job_costs, "job_id") | stretch),
            (usage_days, usage_days.c.day == first, {}),
            (score_history, (score_history.c.at < first + _DAY) & kept, {}),
        ):
            _copy(tx, table, original, day, moved)
    for name in ("job", "attempt"):
        counters.take(tx, name, daily * (DAYS - 1))
    day_s, half_life_s = _DAY.total_seconds(), versions.in_force(tx).policy.fairshare.half_life_s
    copies = sum(decay.faded(1, day * day_s, half_life_s) for day in range(DAYS))
    later = faded_usage.c.as_of + (DAYS - 1) * day_s
    tx.run(
        update(faded_usage).values(as_of=later, billing_units=faded_usage.c.billing_units * copies)
    )


def _copy(
    tx: Tx, table: Table, original: ColumnElement[bool], days: int, moved: Mapping[str, Any]
) -> None:
    def later(column: ColumnElement[Any]) -> ColumnElement[Any]:
        if tx.on_sqlite:  # where a time is text, and its functions drop the microseconds
            return func.date(column, f"+{days} days").concat(func.substr(column, 11))
        return column + days * _DAY

    columns = {
        each.name: later(each) if isinstance(each.type, UTCDateTime) else each
        for each in table.columns
        if each.name != "id"
    } | {name: cast(value, table.c[name].type) for name, value in moved.items()}
    rows = select(*columns.values()).where(original).order_by(*table.primary_key)
    tx.run(table.insert().from_select(list(columns), rows))


def _close_the_books(database: Database, first: date) -> None:
    """Every day has the first one's sums. Invoicing began last month."""
    days = [first + day * _DAY for day in range(DAYS)]
    with database.write() as tx:
        event_cursor.skip_to_end(tx)
        for kind in ("output", "samples"):  # a simulated job leaves neither
            past = tx.now - timedelta(days=getattr(retention.read(tx), f"{kind}_days"))
            tx.insert_all(retention_marks, [{"kind": kind, "ended_at": past, "job_id": 0}])
        rollups.take_notice(tx, rollups.marks(tx), rollups.newest(tx), set(days))
        summed = sums.of_day(tx, first, UTC)
        for month, its in groupby(days, months.of):
            rollups.keep(tx, rollups.marks(tx), month, dict.fromkeys(its, summed))
        last = months.of(site.today(tx)).plus(-1)
        tx.run(update(policy_versions).values(since=months.bounds(tx, last)[0]))
        counters.outdate(tx, "policy")
    billing.run(database)
    with database.write() as tx:
        admin = setup.caller_named(tx, setup.ADMIN)
        issuing.issue_month(tx, admin, last, views.month_view(tx, admin, last).review or "")
    reports.tick(database)
