"""The Celery application: `celery -A workers worker` and `celery -A workers beat`."""

import sys
import traceback
from functools import cache
from importlib import import_module

from celery import Celery, signals

from app.platform import collector
from app.platform.broker import CELERY_SETTINGS, MESSAGE_LIFE_S
from app.platform.errors import StartupError
from app.platform.logs import configure_logging
from app.platform.runtime import Runtime, open_runtime
from app.platform.settings import load_settings
from app.platform.wakeups import SWEEP, task_name

try:
    settings = load_settings()
except StartupError as error:
    sys.exit(f"fairgate: {error}")

app = Celery("fairgate", broker=settings.broker_url, include=["workers.pulses"])
app.conf.update(
    CELERY_SETTINGS,
    # Threads share the scheduler's state, which forked children would each have to rebuild.
    worker_pool="threads",
    worker_concurrency=30,
    # With a limit, a worker that reaches it sleeps for up to two seconds before it looks again.
    worker_prefetch_multiplier=0,
    worker_enable_remote_control=False,
    # Beat has nothing to remember, and the default's file does not survive `kill -9`.
    beat_scheduler="celery.beat:Scheduler",
    beat_schedule={
        SWEEP: {
            "task": task_name(SWEEP),
            "schedule": settings.pulse_s,
            "options": {"expires": MESSAGE_LIFE_S},
        }
    },
)


@cache
def runtime() -> Runtime:
    return open_runtime(settings)


@signals.import_modules.connect
def _check_at_start(**_: object) -> None:
    configure_logging(settings)  # Celery may warn before it sets up logging
    try:
        database = runtime().database
        if not settings.embedded:  # `fairgate up` has checked, and Alembic is large
            from app.platform.migrate import check_current

            check_current(database)
    except StartupError as error:
        sys.exit(f"fairgate: {error}")
    database.close()  # so that a pool that forks shares no connection


@signals.worker_init.connect
def _load_tasks(**_: object) -> None:
    """Not by Celery's `include`, with which beat would load them too."""
    try:
        import_module("workers.tasks")
    except Exception:  # which Celery would only log, and go on with no tasks
        sys.exit(traceback.format_exc())


@signals.worker_ready.connect
def _tune_collector(**_: object) -> None:
    collector.settle()


@signals.heartbeat_sent.connect
def _show_pulse(**_: object) -> None:
    """For a health check. A worker's heartbeats stop while it has lost the broker."""
    if settings.pulse_file:
        settings.pulse_file.touch()


@signals.beat_init.connect
def _pulse_with_each_message(**_: object) -> None:
    signals.after_task_publish.connect(_show_pulse)


@signals.setup_logging.connect
def _log_as_the_api_does(**_: object) -> None:
    configure_logging(settings)
