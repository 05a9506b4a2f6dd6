"""Closes a month for a large site that charges for everything."""

import random
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import UTC, date, datetime, timedelta
from typing import Any

from sqlalchemy import select, text

from app.accounting import charging
from app.billing import exports, fees, issuing, months, task, views
from app.billing.months import Month
from app.formats.sizes import TB
from app.identity.caller import OPERATOR
from app.identity.models import accounts, memberships, users
from app.jobs.models import OWN_SOURCE, attempts, jobs
from app.platform import counters
from app.platform.database import Database, Tx
from app.platform.migrate import migrate
from app.platform.wakeups import DirectWaker
from app.site import setup
from app.site.document import read_site_file
from app.storage import layout, paths, readings
from app.storage.models import storage_allocations, storage_readings
from benchmarks.figures import Figure, timed_s
from benchmarks.production import DATABASES
from tests.support.servers import Postgres

LABS, MEMBERS, JOBS = 1000, 5, 20_000
MONTH = Month(2026, 3)
_FIRST_READ = date(2025, 4, 1)
_SITE = """
[[accounts]]
name = "lab0"
members = ["admin"]

[[storage_tiers]]
name = "vast"
price_per_tb_month = "5.00"
charge = "used"

[policy.prices]
cpu_hour = "0.01"
memory_gb_hour = "0.001"
gpu_hour = "0.50"
lab_month = "100"
user_month = "10"
"""


def close_month() -> Iterator[Figure]:
    """In this process, as the task and the API would."""
    for name in DATABASES:
        with ExitStack() as stack:
            url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/fairgate.db"
            if name == "PostgreSQL":
                url = stack.enter_context(closing(Postgres(durable=True))).new_database()
            yield from _measure(name, stack.enter_context(closing(Database(url, DirectWaker()))))


def _measure(name: str, database: Database) -> Iterator[Figure]:
    database.clock = lambda: datetime(*MONTH, 1, tzinfo=UTC)
    migrate(database)
    with database.write() as tx:
        setup.set_up(tx, read_site_file(_SITE), demo=False)
        _write_labs(tx)
    database.clock = lambda: datetime(*MONTH.plus(1), 1, tzinfo=UTC)
    with database.write() as tx:
        _write_storage(tx)
        _write_jobs(tx)
        if not tx.on_sqlite:
            tx.run(text("ANALYZE"))  # as autovacuum would have, over a year

    def issue() -> None:
        with database.read() as tx:
            review = views.month_view(tx, OPERATOR, MONTH).review or ""
        with database.write() as tx:
            assert len(issuing.issue_month(tx, OPERATOR, MONTH, review)) == LABS

    def export() -> None:
        with database.read() as tx:
            exports.export(views.invoices_of_month(tx, OPERATOR, MONTH), "xlsx", "lines")

    def correct_a_reading() -> None:
        with database.write() as tx:
            readings.record(tx, "vast", {("/vast/1", MONTH.first): 0}, "file")
        task.run(database)

    drafting_s, issuing_s = timed_s(lambda: task.run(database)), timed_s(issue)
    what = f"{name}: draft and issue a month for {LABS:,} labs"
    yield Figure(what, drafting_s + issuing_s, "s", at_most=30)
    yield Figure(f"{name}: of which reviewing and issuing", issuing_s, "s")
    yield Figure(f"{name}: the month's workbook", timed_s(export), "s")
    yield Figure(
        f"{name}: check every invoice after a late reading", timed_s(correct_a_reading), "s"
    )
    idle_ms = min(timed_s(lambda: task.run(database)) for _ in range(5)) * 1000
    yield Figure(f"{name}: the task with nothing to do", idle_ms, "ms")


def _write_labs(tx: Tx) -> None:
    made: dict[str, Any] = {"created_at": tx.now}
    tx.insert_all(accounts, [made | {"name": f"lab{n}", "shares": 1} for n in range(1, LABS)])
    tx.insert_all(users, [made | {"name": f"u{n}"} for n in range(LABS * MEMBERS)])
    labs = tx.run(select(accounts.c.id)).scalars().all()
    people = tx.run(select(users.c.id).where(users.c.name.startswith("u"))).scalars()
    joined = [{"account_id": labs[n % LABS], "user_id": each} for n, each in enumerate(people)]
    tx.insert_all(memberships, joined)
    counters.outdate(tx, "accounts")
    fees.record_seats(tx)


def _write_storage(tx: Tx) -> None:
    """Every lab's use differs on every day, which is the slowest case."""
    chance, labs = random.Random(1), tx.run(select(accounts.c.id)).scalars().all()
    ids = paths.ensure(tx, "vast", [f"/vast/{each}" for each in labs])
    held = {
        "starts_on": _FIRST_READ,
        "size_bytes": 50 * TB,
        "recorded_by": "",
        "recorded_at": tx.now,
    }
    tx.insert_all(
        storage_allocations, [held | {"path_id": ids[f"/vast/{n}"], "account_id": n} for n in labs]
    )
    layout.changed(tx)
    for day in months.days_from(_FIRST_READ, MONTH.end):
        read = {"day": day, "source": "file"}
        rows = [
            read | {"path_id": n, "used_bytes": chance.randrange(50 * TB)} for n in ids.values()
        ]
        tx.insert_all(storage_readings, rows)


def _write_jobs(tx: Tx) -> None:
    chance, people = random.Random(1), tx.run(select(*memberships.c["account_id", "user_id"])).all()
    step = timedelta(days=MONTH.days - 1) / JOBS
    made = [
        _finished_job(chance, number, tx.now - number * step, *chance.choice(people))
        for number in range(1, JOBS + 1)
    ]
    tx.insert_all(jobs, [job for job, _ in made])
    tx.insert_all(attempts, [attempt | {"mock": False} for _, attempt in made])
    while charging.charge_batch(tx):
        pass


def _finished_job(
    chance: random.Random, number: int, end: datetime, account_id: int, user_id: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    start = end - timedelta(seconds=chance.expovariate(1 / 3600))
    gpus = chance.choice((0, 0, 1, 4))
    shared: dict[str, Any] = {"id": number, "user_id": user_id, "account_id": account_id}
    shared |= {"partition": "gpu" if gpus else "cpu", "qos": "normal"}
    shared |= {"started_at": start, "ended_at": end}
    job: dict[str, Any] = {"label": str(number), "source": OWN_SOURCE, "name": "work"}
    job |= {"state": "completed", "nice": 0, "awaits_dependency": False, "attempt_id": number}
    job |= {"attempt_count": 1, "submitted_at": start, "eligible_at": start}
    attempt: dict[str, Any] = {
        "job_id": number,
        "number": 1,
        "revision": 0,
        "live": False,
        "mock": True,
    }
    attempt |= {"millicpus": chance.choice((1000, 4000, 32000)), "memory_mb": 8192, "gpus": gpus}
    attempt |= {"gpu_type": "a100" if gpus else None, "assigned_at": start, "unsettled": True}
    return shared | job, shared | attempt | {"outcome": "exited"}
