"""Tells the status page that beat runs, and that each queue has a worker."""

import time
from contextlib import suppress

from celery import signals

from app.platform.broker import CELERY_SETTINGS
from app.platform.database import OUTAGES
from app.platform.wakeups import task_name
from app.status import pulses
from workers.celery import runtime

_due_at: dict[str, float] = {}


def show_task(topic: str) -> None:
    route = CELERY_SETTINGS["task_routes"].get(task_name(topic))
    _show(route["queue"] if route else CELERY_SETTINGS["task_default_queue"])


def show_beat(**_: object) -> None:
    _show(pulses.BEAT)


@signals.beat_init.connect
def _follow_beat(**_: object) -> None:
    signals.after_task_publish.connect(show_beat)


def _show(name: str) -> None:
    if time.monotonic() < _due_at.get(name, 0):
        return
    _due_at[name] = time.monotonic() + pulses.EVERY_S
    with suppress(*OUTAGES), runtime().database.write() as tx:
        pulses.record(tx, name)
