"""The Celery tasks. Each looks in the database for work, so one run serves any number of calls."""

import threading
import time
from functools import cache

from app.accounting import charging
from app.identity import passwords, tokens
from app.platform.runtime import Runtime, open_runtime
from app.platform.settings import Settings
from app.platform.wakeups import CHARGE, SCHEDULE
from app.scheduling import silence
from app.scheduling.scheduler import Scheduler
from workers.celery import app

SWEEP = "sweep"


class _Process:
    """What a worker process keeps between tasks."""

    def __init__(self) -> None:
        self.runtime: Runtime = open_runtime(Settings())
        self.scheduler = Scheduler(self.runtime.database)
        self._alarm: float | None = None

    def pass_at(self, moment: float) -> None:
        """Sets an alarm for a pass that is due before the next sweep."""
        delay_s = moment - time.time()
        if moment != self._alarm and delay_s < 2 * self.runtime.settings.pulse_s:
            self._alarm = moment
            timer = threading.Timer(delay_s + 0.01, self.runtime.database.waker.send, [{SCHEDULE}])
            timer.daemon = True
            timer.start()


@cache
def process() -> _Process:
    return _Process()


@app.task(name=f"fairgate.{SCHEDULE}")
def schedule() -> None:
    if wake_at := process().scheduler.run_pass():
        process().pass_at(wake_at)


@app.task(name=f"fairgate.{CHARGE}")
def charge() -> None:
    database = process().runtime.database
    while True:
        with database.write() as tx:
            if charging.charge_batch(tx) < charging.BATCH:
                return


@app.task(name=f"fairgate.{SWEEP}")
def sweep() -> None:
    """Does what only time calls for, and what a lost wake-up left undone."""
    runtime = process().runtime
    runtime.database.waker.send({SCHEDULE, CHARGE})
    with runtime.database.write() as tx:
        silence.sweep(tx, runtime.settings)
        tokens.forget_expired(tx)
        passwords.forget_old_tries(tx)
