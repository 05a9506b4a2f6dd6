import os
import signal
import sys
from contextlib import ExitStack, closing
from itertools import count

import pytest

# The tests start hundreds of processes, each of which would otherwise compile what it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
pytest.register_assert_rewrite("tests.support")

from app.platform import collector  # noqa: E402
from tests.support import invariants, public_data, sharing, shortcuts  # noqa: E402
from tests.support.cluster import SITE, Cluster  # noqa: E402
from tests.support.databases import PostgresTemplates, SqliteTemplates  # noqa: E402
from tests.support.live import BACKENDS  # noqa: E402
from tests.support.servers import Postgres  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run the long tests, and fail on a skip")


def pytest_configure():
    # A run started in the background ignores Ctrl-C, and so would every command that it tests.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    shared_out = hasattr(config, "workerinput")
    if shared_out:
        sharing.group(items)  # before xdist reads the marks
    yield
    if shared_out:
        sharing.put_slow_first(items)  # after pytest has ordered them by fixture


def pytest_xdist_make_scheduler(config, log):
    return sharing.FromBothEnds(config, log) if config.getoption("dist") == "loadgroup" else None


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    if hasattr(item.config, "workerinput"):  # where the tests that share one come together
        sharing.end_finished_sites(item, nextitem)


def pytest_collection_finish():
    collector.settle()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    strict = item.config.getoption("--all")
    if report.skipped and strict and public_data.ABSENT not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"--all allows no skip, and this test {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _shortcuts():
    with pytest.MonkeyPatch.context() as patch:
        shortcuts.take(patch)
        yield


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def sqlite_templates(tmp_path_factory):
    return SqliteTemplates(tmp_path_factory.mktemp("templates"))


@pytest.fixture(scope="session")
def postgresql_templates(postgres, tmp_path_factory):
    with closing(PostgresTemplates(postgres, tmp_path_factory.mktemp("templates"))) as templates:
        yield templates


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def make_cluster(request, backend, tmp_path):
    """Makes clusters on either database. Each has its invariants checked when the test ends."""
    numbers = count()
    templates = request.getfixturevalue(f"{backend}_templates")

    def check(cluster):
        cluster.schedule()
        invariants.check_invariants(cluster.database)
        invariants.check_rebuilt_equals_incremental(cluster.database, cluster.scheduler)

    def make(site=SITE, *, demo=False, clock=None):
        number = next(numbers)
        folder = tmp_path / f"cluster{number}"
        folder.mkdir()
        # Only the first, so that two clusters never share a secret.
        ready = (site, demo, clock, number) == (SITE, False, None, 0)
        url = stack.enter_context(templates.copy("site" if ready else "empty", folder))
        if ready:
            cluster = Cluster(url, folder, None, like=templates.cluster)
        else:
            cluster = Cluster(url, folder, site, demo=demo, clock=clock)
        stack.enter_context(closing(cluster))
        stack.callback(check, cluster)
        return cluster

    with ExitStack() as stack:
        yield make


@pytest.fixture
def cluster(make_cluster):
    return make_cluster()


@pytest.fixture
def admin(cluster):
    return cluster.as_user("admin")


@pytest.fixture
def owner(cluster):
    return cluster.as_user("owner")
