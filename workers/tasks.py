"""The Celery tasks. Each looks in the database for work, so one run serves any number of calls."""

import logging
import threading
import time
from collections.abc import Callable
from functools import cache, lru_cache

from app.accounting import task as accounting
from app.billing import task as billing
from app.directory import task as directory
from app.files import task as files
from app.identity import passwords, tokens
from app.inventory import slurm_link
from app.jobs import steps
from app.notifications import task as notifications
from app.operations import queue as operations
from app.platform.database import OUTAGES
from app.platform.errors import first_line
from app.platform.wakeups import (
    BILL,
    BULK,
    CHARGE,
    DIRECTORY,
    FILES,
    MIRROR,
    NOTIFY,
    ORDER,
    POWER,
    READ,
    RETENTION,
    SCHEDULE,
    STEER,
    STORAGE,
    SWEEP,
    SWITCH,
    task_name,
)
from app.retention import task as retention
from app.scheduling import silence
from app.scheduling.scheduler import Scheduler
from app.site import demo, steering
from app.slurm import mirror, orders
from app.slurm.commands import Commands
from app.storage import task as storage
from app.switching import records as switches
from app.switching import task as switching
from workers import bulk, pulses
from workers.celery import app, runtime, settings

# A pass, and the agents' exchanges that follow it, cost about the same for one job as for fifty.
# So in a burst the next pass waits for more to do. A lone job never waits.
_PAUSES_S = ((100, 0.3), (4, 0.1))
"""After a pass that saw at least so many changes."""
_OUTLOOK_S = 2.0
_SCORING_SHARE = 0.02
"""The most of its time that a process spends on scores. A sweep makes up for a skipped run."""
_score_at = 0.0
_BOOKS_EVERY_S = 60
_books_at = 0.0

log = logging.getLogger(__name__)


@cache
def _scheduler() -> Scheduler:
    return Scheduler(runtime().database)


def _task(topic: str) -> Callable[[Callable[[], None]], None]:
    """Registers work that a process runs one at a time, with at most one more run waiting."""
    running, waiting = threading.Lock(), threading.Lock()

    def register(work: Callable[[], None]) -> None:
        @app.task(name=task_name(topic))
        def run() -> None:
            pulses.show_task(topic)
            if not waiting.acquire(blocking=False):
                return
            with running:
                waiting.release()
                runtime().database.waker.task_started(topic)
                try:
                    work()
                except OUTAGES as error:  # the next sweep asks again
                    log.warning("The %s task cannot use the database: %s", topic, first_line(error))

    return register


@_task(SCHEDULE)
def schedule() -> None:
    scheduler = _scheduler()
    # In a burst the outlook is out of date as soon as it is made, so it is made only now and then.
    hurried = scheduler.changes_seen >= _PAUSES_S[-1][0] and scheduler.outlook_age_s < _OUTLOOK_S
    resting = time.time() < scheduler.outlook_due_at  # the next sweep comes back for it
    wake_at = scheduler.run_pass(with_outlook=not (hurried or resting))
    if hurried and not resting:
        runtime().database.waker.send({SCHEDULE})
    if wake_at and wake_at - time.time() < 2 * settings.pulse_s:
        _set_alarm(SCHEDULE, wake_at)
    seen = scheduler.changes_seen
    if pause_s := next((pause_s for changes, pause_s in _PAUSES_S if seen >= changes), 0):
        time.sleep(pause_s)


@_task(CHARGE)
def charge() -> None:
    global _score_at
    accounting.charge(runtime().database)
    if (began := time.monotonic()) >= _score_at:
        accounting.score(runtime().database)
        _score_at = began + (time.monotonic() - began) / _SCORING_SHARE


@_task(SWITCH)
def switch() -> None:
    switching.advance(runtime().database)


@_task(POWER)
def cycle_power() -> None:
    switching.cycle_power(runtime().database)


@_task(STORAGE)
def read_storage() -> None:
    storage.run(runtime().database)


@_task(BILL)
def bill() -> None:
    billing.run(runtime().database)


@_task(STEER)
def steer() -> None:
    steering.run(runtime())


@_task(BULK)
def start_long_work() -> None:
    with runtime().database.read() as tx:
        if operations.unattended(tx):
            bulk.start_one(settings)


@_task(NOTIFY)
def notify() -> None:
    notifications.run(runtime())


@_task(DIRECTORY)
def follow_directory() -> None:
    directory.run(runtime())


@_task(FILES)
def tend_files() -> None:
    files.run(runtime())


@_task(RETENTION)
def remove_what_is_old() -> None:
    retention.run(runtime())


@_task(MIRROR)
def follow_slurm() -> None:
    if (pause_s := mirror.run(runtime().database, Commands(), settings)) is not None:
        _set_alarm(MIRROR, time.time() + pause_s)


@_task(ORDER)
def act_in_slurm() -> None:
    orders.carry_out(runtime().database, Commands())


@_task(READ)
def copy_slurm_output() -> None:
    orders.copy_output(runtime(), Commands())


@_task(SWEEP)
def sweep() -> None:
    """Does what only time calls for, and what a lost wake-up left undone."""
    global _books_at
    runtime().database.waker.send({SCHEDULE, CHARGE, NOTIFY})
    if time.monotonic() >= _books_at:
        _books_at = time.monotonic() + _BOOKS_EVERY_S
        # BULK has no work then, but gives its queue a pulse.
        runtime().database.waker.send({STORAGE, BILL, STEER, DIRECTORY, FILES, RETENTION, BULK})
    with runtime().database.write() as tx:
        silence.sweep(tx, settings)
        tokens.forget_expired(tx)
        passwords.forget_old_tries(tx)
        unwanted = steps.sweep(tx)
    for blob in unwanted:
        runtime().blobs.delete(blob)
    with runtime().database.read() as tx:
        due = demo.top_up_is_due(tx)
        if operations.unattended(tx):
            runtime().database.waker.send({BULK})
        if switches.any_live(tx):
            runtime().database.waker.send({SWITCH})
        if slurm_link.find(tx):
            runtime().database.waker.send(
                {MIRROR, ORDER, READ} if orders.any_open(tx) else {MIRROR}
            )
    if due:
        with runtime().database.write() as tx:
            demo.top_up(tx)


@lru_cache(maxsize=4)  # every pass names the same moment until it comes
def _set_alarm(topic: str, moment: float) -> None:
    timer = threading.Timer(moment - time.time() + 0.01, runtime().database.waker.send, [{topic}])
    timer.daemon = True
    timer.start()
