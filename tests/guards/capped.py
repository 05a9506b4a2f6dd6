"""Tries limits in this process, under caps: python -m tests.guards.capped DATABASE FOLDER NAME...

It prints a line of JSON for each. One that runs past its CPU time kills the process.
"""

import json
import resource
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import openpyxl  # noqa: F401  so that no case pays for loading it
import psutil

from app.platform import collector
from tests.guards.fence import fenced
from tests.guards.heavy import HEAVY
from tests.guards.limits import LIMITS
from tests.support.cluster import Cluster

CPU_S = 3
MEMORY_MB = 400


@contextmanager
def capped():
    """On top of what the process has used so far. RLIMIT_CPU is a total, by a count of the
    kernel's that drifts from `process_time` on a busy machine, so time is capped by a timer."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    memory = psutil.Process().memory_info().vms + (MEMORY_MB << 20)
    resource.setrlimit(resource.RLIMIT_AS, (memory, before[1]))
    signal.setitimer(signal.ITIMER_PROF, CPU_S)  # whose signal kills
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, before)


def main():
    url, folder, *names = sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    cluster = Cluster(url, Path(folder), None)
    cluster.as_user("admin").post("/storage/tiers", name="vast")
    cluster.as_user("admin").refused(404, "GET", "/nothing")  # the routes are built on first use
    collector.settle()
    for name in names:
        try:
            attempt = HEAVY.get(name) or LIMITS[name].case(cluster)
            with capped(), fenced(folder):
                answer = {"refusal": attempt()}
        except Exception as error:
            answer = {"fault": f"{error!r:.500}"}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
