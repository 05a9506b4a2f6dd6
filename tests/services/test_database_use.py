"""The schema that migrations build, and how many queries the work takes."""

from contextlib import closing, suppress
from datetime import datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import event, text
from sqlalchemy.exc import StatementError

from app.jobs.models import jobs
from app.platform import counters
from app.platform.database import Database, Sequel
from app.platform.wakeups import DirectWaker
from app.protocol import Report, Watch
from app.site.schema import full_metadata
from app.web import revocation

LISTS = ("/jobs", "/nodes", "/partitions", "/users", "/accounts", "/audit", "/usage?group_by=user")


def queries(cluster, work, *args):
    statements = []

    def note(_connection, _cursor, statement, *_):
        statements.append(statement)

    event.listen(cluster.database.engine, "before_cursor_execute", note)
    try:
        work(*args)
    finally:
        event.remove(cluster.database.engine, "before_cursor_execute", note)
    return len(statements)


def test_the_migrated_schema_is_that_of_the_models(cluster):
    with cluster.database.read() as tx:
        assert compare_metadata(MigrationContext.configure(tx.connection()), full_metadata()) == []


def test_a_longer_list_takes_no_more_queries(cluster, admin, monkeypatch):
    monkeypatch.setattr(revocation, "TRUSTED_FOR_S", 3600)  # or a slow answer rechecks its token

    def grow(numbers):
        for n in numbers:
            admin.post("/nodes", names=f"n{n}", cpus=1, memory_mb=1, mock=True)
            admin.post("/partitions", name=f"p{n}", nodes=f"n{n}")
            admin.post("/accounts", name=f"a{n}")
            admin.post("/users", name=f"u{n}", accounts=[f"a{n}"])
            cluster.as_user(f"u{n}").submit(partition=f"p{n}", array="1-3", time_limit_s=60)
        cluster.settle()
        cluster.advance(61)
        return {path: queries(cluster, admin.call, "GET", path) for path in LISTS}

    short = grow([0])
    assert grow(range(1, 8)) == short
    assert max(short.values()) <= 12


def test_many_agents_with_no_news_take_no_more_queries_than_one(cluster, admin):
    names = [f"n{number}" for number in range(9)]
    admin.post("/nodes", names="n[0-8]", cpus=1, memory_mb=1)
    tokens = [admin.post("/agents", nodes=name)["token"] for name in names]
    context = cluster.app.state.context
    agents = context._find_agents(tokens)
    assert [agent.name for agent in agents] == names
    first = context._answer_watches([(agent, Watch()) for agent in agents])
    assert [each.census.nodes[0].name for each in first] == names
    again = [(a, Watch(e.epoch, e.revision)) for a, e in zip(agents, first, strict=True)]
    beats = [(agent, Report("boot")) for agent in agents]
    for work, asked in (
        (context._find_agents, tokens),
        (context._answer_watches, again),
        (context._report, beats),
    ):
        assert queries(cluster, work, asked) == queries(cluster, work, asked[:1])


def test_waiting_for_many_jobs_takes_no_more_queries_than_waiting_for_one(cluster, owner):
    owner.submit(array="1-50", hold=True)
    cluster.schedule()

    def wait_for(count):
        owner.submit(dependency="afterok" + "".join(f":1_{n + 1}" for n in range(count)))
        cluster.schedule()

    wait_for(1)
    assert queries(cluster, wait_for, 50) == queries(cluster, wait_for, 1)


@pytest.mark.long
def test_a_sites_own_postgres_options_add_to_the_built_in_ones(postgres):
    url = postgres.url("postgres") + "?options=-c%20random_page_cost%3D3"
    with closing(Database(url, DirectWaker())) as database, database.read() as tx:
        names = ("random_page_cost", "idle_in_transaction_session_timeout")
        assert [tx.run(text(f"SHOW {name}")).scalar() for name in names] == ["3", "2min"]


def test_a_time_without_an_offset_is_not_stored(cluster, owner):
    first, second = owner.submit()["id"], owner.submit()["id"]
    times = {first: {"not_before": None}, second: {"not_before": datetime(2030, 1, 1)}}  # noqa: DTZ001
    with pytest.raises((ValueError, StatementError)), cluster.database.write() as tx:
        tx.update_all(jobs, times)


def test_a_write_that_follows_a_snapshot_sees_what_came_between_and_is_all_or_nothing(cluster):
    database = cluster.database

    def take(after=None, **options):
        with database.write(sequel=after and Sequel(after, "any"), **options) as tx:
            return counters.take(tx, "tried").start

    with database.read() as snapshot:
        assert (counters.current(snapshot, "tried"), take(), take(snapshot)) == (0, 1, 2)
    with database.read() as snapshot:
        assert (counters.current(snapshot, "tried"), take(snapshot, rehearsal=True)) == (2, 3)
    with (
        database.read() as snapshot,
        suppress(KeyError),
        database.write(sequel=Sequel(snapshot, "any")) as tx,
    ):
        counters.take(tx, "tried")
        raise KeyError
    assert take() == 3
