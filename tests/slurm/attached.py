"""A server in this process, attached to a real Slurm and under the real clock.

Orders are carried out in the background, as a request waits for them. The mirror runs only when a
test asks.
"""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from app.inventory import slurm_link
from app.slurm import mirror, orders
from app.slurm.commands import Commands
from tests.support.cluster import START
from tests.support.waiting import until

SITE = """
[slurm]
discover = true
allow = ["jobs", "policy", "nodes"]
"""


class RealClock:
    def __init__(self):
        self.ahead = timedelta()

    def __call__(self):
        return datetime.now(UTC) + self.ahead

    @property
    def seconds(self):
        return (self() - START).total_seconds()


class Counted(Commands):
    def __init__(self, environment):
        super().__init__(environment)
        self.calls = []

    def run(self, *command, **options):
        self.calls.append(command)
        return super().run(*command, **options)


class Attached:
    def __init__(self, cluster, slurm):
        self.cluster, self.slurm, self.database = cluster, slurm, cluster.database
        self.commands = Counted(slurm.environment)
        self.settings = cluster.settings.model_copy(
            update={"slurm_history_days": 0, "slurm_poll_s": 3600}
        )
        self._closed, self._turn = threading.Event(), threading.Lock()
        self._worker = threading.Thread(target=self._work)
        self.cycle()
        self.admin, self.alice, self.bob = map(cluster.as_user, ("admin", slurm.alice, slurm.bob))
        self._worker.start()

    def cycle(self, *, settings=False):
        if settings:
            with self.database.write() as tx:
                slurm_link.note(tx, settings_at=None)
        mirror.Cycle(self.database, self.commands, self.settings).run()
        self.cluster.settle()

    def until(self, condition, what="the mirror", timeout_s=90):
        return until(lambda: self.cycle() or condition(), what, timeout_s)

    def job(self, reference):
        """By Slurm's id, or an earlier view of it."""
        is_view = isinstance(reference, dict)
        return self.admin.job(reference["label"] if is_view else f"slurm:{reference}")

    def reaches(self, reference, state):
        label = reference["label"] if isinstance(reference, dict) else f"slurm:{reference}"

        def arrived():
            job = self.admin.send("GET", f"/jobs/{label}").json()
            return job if job.get("state") == state else None

        return self.until(arrived, f"{label} to be {state}")

    def carry_out(self):
        orders.carry_out(self.database, self.commands)

    @contextmanager
    def without_worker(self):
        with self._turn:
            yield

    def close(self):
        self._closed.set()
        self._worker.join()

    def _work(self):
        while not self._closed.wait(0.03):
            with self._turn:
                with self.database.read() as tx:
                    due = orders.any_open(tx)
                if due:
                    self.carry_out()
                    orders.copy_output(self.cluster.runtime, self.commands)


def number(job):
    return int(job["label"].partition(":")[2].partition("_")[0])
