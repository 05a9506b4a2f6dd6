"""The demo, as `scripts/run` starts it."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from benchmarks.figures import Figure
from tests.support.live import LiveSite

JOBS = 50
IDLE_S = 60
SETTLE_S = 5  # a job's supervisor waits a little for another job before it exits


@contextmanager
def _demo() -> Iterator[LiveSite]:
    with tempfile.TemporaryDirectory() as folder, closing(LiveSite(folder, demo=True)) as site:
        yield site


def submit_to_start() -> Iterator[Figure]:
    """From just before the request until the script's first command reads the same clock."""
    delays_ms = []
    with _demo() as site:
        for _ in range(JOBS):
            time.sleep(0.3)  # the node is idle, and so is the server
            sent = time.time()
            job = site.admin.submit("#!/bin/bash\ndate +%s.%N")
            time.sleep(0.2)  # polling sooner would compete with the start for a core
            assert site.admin.wait(job)["state"] == "completed"
            delays_ms.append((float(site.admin.output(job)) - sent) * 1000)
    yield Figure("Submit to start, median", statistics.median(delays_ms), "ms", at_most=150)
    slow_ms = statistics.quantiles(delays_ms, n=20)[-1]
    yield Figure("Submit to start, 95th percentile", slow_ms, "ms")


def idle_cost() -> Iterator[Figure]:
    """Of all its processes, after one real job and each page have been served."""
    with _demo() as site:
        site.admin.wait(site.admin.submit())
        site.http.post(site.links()["Researcher"])
        for page in ("/", "/jobs", "/jobs/1", "/jobs/new", "/partitions", "/nodes", "/usage"):
            site.http.get(page).raise_for_status()
        time.sleep(SETTLE_S)
        processes = site.processes()

        def cpu_s() -> float:
            return float(sum(sum(process.cpu_times()[:2]) for process in processes))

        before = cpu_s()
        time.sleep(IDLE_S)
        share = (cpu_s() - before) / IDLE_S * 100
        memory_mb = sum(process.memory_info().rss for process in processes) / 1e6
    yield Figure("Idle CPU of the whole demo", share, "% of core", at_most=5)
    yield Figure(f"Resident memory, {len(processes)} processes", memory_mb, "MB", at_most=400)
