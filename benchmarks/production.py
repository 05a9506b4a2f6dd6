"""The production processes and a mock agent, on each database with every commit flushed to disk."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from sqlalchemy import func, select

from app.jobs.models import jobs
from benchmarks.clients import submit_all
from benchmarks.figures import Figure
from tests.support.production import Production
from tests.support.servers import Postgres, Redis
from tests.support.waiting import until

DATABASES = ("SQLite", "PostgreSQL")
NODES = 1000
JOBS = 10_000
CLIENTS = 16
SCRIPT = "#!/bin/bash\n#SBATCH --job-name=work --time=1:00:00 -c 1 --mem=1G\n./work {turn}\n"
NAMED_SCRIPT = SCRIPT.replace("=work", "=work-{turn}")
SITE = f"""
[[nodes]]
names = "n[1-{NODES}]"
cpus = 10
memory = "64G"
mock = true

[[partitions]]
name = "main"
nodes = "n[1-{NODES}]"
"""


@contextmanager
def initialised(database: str, site_file: str) -> Iterator[Production]:
    """Still to be started."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        url = None
        if database == "PostgreSQL":
            url = stack.enter_context(closing(Postgres(durable=True))).new_database()
        broker = stack.enter_context(closing(Redis()))
        site = stack.enter_context(closing(Production(folder, url, broker.url)))
        site.init(site_file)
        yield site


@contextmanager
def _site(database: str) -> Iterator[Production]:
    with initialised(database, SITE) as site:
        site.start()
        site.add_agent("mock", f"n[1-{NODES}]", "--mock")
        until(lambda: site.admin.get("/partitions/main")["usable_node_count"] == NODES)
        site.admin.wait(site.admin.submit())  # every process has now loaded what it needs
        yield site
        site.check_invariants()


def _wait_until_running(site: Production, count: int) -> None:
    """Reads the table, since listing 10,000 jobs over REST would itself be the load."""
    running = select(func.count()).where(jobs.c.state == "running")
    deadline = time.monotonic() + 300
    with site.database() as database:
        while time.monotonic() < deadline:
            with database.read() as tx:
                if tx.run(running).scalar() == count:
                    return
            time.sleep(0.1)
    raise TimeoutError(f"{count} jobs were not all running in time")


def submission_rate() -> Iterator[Figure]:
    """Single jobs, each with its own script and Idempotency-Key, while the scheduler runs.

    The first 10,000 are started as they arrive, on the same cores. They fill the nodes, so the
    next 10,000 only join the queue. Last, on a new site, each job has a name of its own too.
    """
    for database in DATABASES:
        with _site(database) as site:
            starting_s = submit_all(site.url, site.admin.token, SCRIPT, JOBS, CLIENTS)
            _wait_until_running(site, JOBS)
            queueing_s = submit_all(site.url, site.admin.token, SCRIPT, JOBS, CLIENTS)
        with _site(database) as site:
            named_s = submit_all(site.url, site.admin.token, NAMED_SCRIPT, JOBS, CLIENTS)
        for doing, seconds in (
            ("queue", queueing_s),
            ("start at once", starting_s),
            ("start, named apart", named_s),
        ):
            what = f"{database}: submissions from {CLIENTS} clients, of jobs that {doing}"
            yield Figure(what, JOBS / seconds, "a second", at_least=500)
