import os
import shutil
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
from app.platform.database import Database  # noqa: E402
from app.platform.migrate import migrate  # noqa: E402
from app.platform.wakeups import DirectWaker  # noqa: E402
from tests.support import invariants, shortcuts  # noqa: E402
from tests.support.cluster import SITE, Cluster  # noqa: E402
from tests.support.live import BACKENDS  # noqa: E402
from tests.support.servers import Postgres  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run the long tests, and fail on a skip")


def pytest_configure():
    # A run started in the background ignores Ctrl-C, and so would every command that it tests.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


def pytest_collection_finish():
    collector.settle()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--all"):
        report.outcome = "failed"
        report.longrepr = f"--all allows no skip, and this test {report.longrepr[2]}"
    return report


def _migrated(url):
    with closing(Database(url, DirectWaker())) as database:
        migrate(database)
    return url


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
def postgres_template(postgres):
    return _migrated(postgres.new_database()).rpartition("/")[2]


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "fairgate.db"
    _migrated(f"sqlite:///{path}")
    return path


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def make_cluster(request, backend, tmp_path):
    """Makes clusters on either database. Each has its invariants checked when the test ends."""
    numbers = count()

    def check(cluster):
        cluster.schedule()
        invariants.check_invariants(cluster.database)
        invariants.check_rebuilt_equals_incremental(cluster.database, cluster.scheduler)

    def make(site=SITE, *, demo=False):
        folder = tmp_path / f"cluster{next(numbers)}"
        folder.mkdir()
        if backend == "sqlite":
            url = f"sqlite:///{shutil.copy(request.getfixturevalue('sqlite_template'), folder)}"
        else:
            server = request.getfixturevalue("postgres")
            url = server.new_database(request.getfixturevalue("postgres_template"))
            stack.callback(server.drop_database, url)
        cluster = stack.enter_context(closing(Cluster(url, folder, site, demo=demo)))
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
