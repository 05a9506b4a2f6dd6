"""Real processes under load. After each fault, `Load.check` holds the site to its promises."""

from contextlib import ExitStack, closing, contextmanager

import psutil
import pytest
import redis

from app.platform.database import Database
from app.platform.wakeups import DirectWaker
from tests.faults.load import SITE, Load
from tests.faults.stack import PATIENCE_S, Stack, end_supervisors
from tests.support.disks import Disk
from tests.support.live import LiveSite
from tests.support.production import COMMANDS
from tests.support.waiting import until

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

# The short silence makes sweeps frequent. The long grace keeps a slow restart from costing a job.
SETTINGS = {"node_silence_s": 6, "node_grace_s": 3600}


def kill_the_api(stack, load):
    stack.services["api"].kill()
    load.wait_for_failures()
    stack.services["api"].start()


def killing(name):
    def fault(stack, load):
        stack.services[name].kill(tree=False)
        load.wait_for_jobs()
        stack.services[name].start()

    return fault


def kill_redis(stack, load):
    stack.redis.kill()
    load.wait_for_jobs()
    stack.redis.start()


def flush_redis(stack, load):
    for _ in range(4):
        stack.redis.flush()
        load.wait_for_jobs(3)


def run_two_schedulers(stack, load):
    def consumers():
        return sum(client["cmd"] == "brpop" for client in broker.client_list())

    with redis.Redis.from_url(stack.redis.url) as broker:
        stack.site.add("second scheduler", COMMANDS["scheduler"].split())
        try:
            until(lambda: consumers() == 3, "both schedulers to listen", PATIENCE_S)
            load.wait_for_jobs(60)
        finally:
            stack.services.pop("second scheduler").kill()


def fill_the_data_disk(stack, load):
    """It holds the output, and SQLite's database."""
    with full(stack.data_disk):
        if stack.postgres:
            wait_for_complaint(stack.services["api"], "No space left")
            load.wait_for_jobs()
        else:
            load.wait_for_failures()


def fill_the_agent_s_disk(stack, load):
    def complaints():
        stack.agent_disk.fill()  # again, as each job that ends gives some back
        return stack.services["real"].log.count("No space left")

    with full(stack.agent_disk):
        goal = complaints() + 2
        until(lambda: complaints() >= goal, "the agent to run out of room", PATIENCE_S)
        load.wait_for_jobs()


def kill_postgres(stack, load):
    stack.postgres.kill()
    load.wait_for_failures()
    stack.postgres.start()


def fill_the_postgres_disk(stack, load):
    with full(stack.postgres_disk):
        load.wait_for_failures()
    # With no room for its log PostgreSQL stops, perhaps only now. Its service manager starts it.
    stack.postgres.kill()
    stack.postgres.start()


FAULTS = {
    "kill the api": kill_the_api,
    "kill the scheduler": killing("scheduler"),
    "kill the worker": killing("worker"),
    "run two schedulers": run_two_schedulers,
    "fill the data disk": fill_the_data_disk,
}
# These strike nothing that has SQLite's file open, so they run on one database.
POSTGRES_FAULTS = {
    "kill beat": killing("beat"),
    "kill the real agent": killing("real"),
    "kill the mock agent": killing("mock"),
    "kill redis": kill_redis,
    "flush redis": flush_redis,
    "fill the agent's disk": fill_the_agent_s_disk,
    "kill postgres": kill_postgres,
    "fill the postgres disk": fill_the_postgres_disk,
}


@contextmanager
def full(disk):
    try:
        disk.fill()
        yield
    finally:
        disk.free()


def wait_for_complaint(service, words):
    before = service.log.count(words)
    until(lambda: service.log.count(words) > before, f"a log to say {words}", PATIENCE_S)


@contextmanager
def running(backend, folder):
    with Stack() as stack:
        stack.start(backend, folder, SITE.format(local="false"), **SETTINGS)
        stack.site.add_agent("mock", "m[1-4]", "--mock")
        stack.add_real_agent("real", "r1")
        stack.wait_for_nodes()
        yield stack


class TestOnSqlite:
    @pytest.fixture(scope="class")
    @staticmethod
    def stack(tmp_path_factory):
        with running("sqlite", tmp_path_factory.mktemp("stack")) as stack:
            yield stack

    @pytest.mark.parametrize("fault", FAULTS)
    def test_nothing_is_lost_or_done_twice(self, stack, fault):
        endure(stack, fault)


class TestOnPostgres:
    @pytest.fixture(scope="class")
    @staticmethod
    def stack(tmp_path_factory):
        with running("postgresql", tmp_path_factory.mktemp("stack")) as stack:
            yield stack

    @pytest.mark.parametrize("fault", FAULTS | POSTGRES_FAULTS)
    def test_nothing_is_lost_or_done_twice(self, stack, fault):
        endure(stack, fault)


def endure(stack, fault):
    with Load(stack.admin, stack.database, stack.folder) as load:
        load.wait_for_jobs()
        (FAULTS | POSTGRES_FAULTS)[fault](stack, load)
        load.wait_for_jobs()
    jobs = load.check()
    if fault != "kill the real agent":  # which may catch an attempt just before its start
        assert {job["attempt_count"] for job in jobs} == {1}
    stack.wait_for_sweeps()
    stack.site.wait_until_healthy()


def test_the_embedded_deployment_keeps_them_too(tmp_path):
    settings = {f"FAIRGATE_{name.upper()}": str(value) for name, value in SETTINGS.items()}
    with ExitStack() as cleanup:
        disk = cleanup.enter_context(closing(Disk(32)))
        (tmp_path / "data").symlink_to(disk.path)
        cleanup.callback(end_supervisors, disk.path)
        site = LiveSite(tmp_path, site=SITE.format(local="true"), settings=settings)
        cleanup.callback(site.close)
        database = Database(f"sqlite:///{disk.path / 'fairgate.db'}", DirectWaker())
        cleanup.callback(database.close)
        with Load(site.admin, database, tmp_path) as load:
            for child in psutil.Process(site.process.pid).children():
                load.wait_for_jobs()
                child.kill()
            load.wait_for_jobs()
            with full(disk):
                load.wait_for_failures()
            load.wait_for_jobs()
        load.check()
