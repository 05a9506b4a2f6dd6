"""The embedded Celery worker, with its own beat.

Without a Redis, its broker is in its own memory, and is fed from the wake-up pipe.
"""

import threading
import time

from celery.worker import WorkController

from app.platform.broker import QUEUES
from app.platform.logs import configure_logging
from app.platform.wakeups import SWEEP, PipeWaker, task_name
from workers import pulses
from workers.celery import app, runtime, settings
from workers.embedded.lifeline import follow_runner


def _beat() -> None:
    while True:
        runtime().database.waker.send({SWEEP})
        pulses.show_beat()
        time.sleep(settings.pulse_s)


def _call(topic: str) -> None:
    app.tasks[task_name(topic)].delay()


def main() -> None:
    follow_runner()
    configure_logging(settings)
    waker = runtime().database.waker
    if isinstance(waker, PipeWaker):
        app.conf.update(
            broker_url="memory://localhost", broker_transport_options={"polling_interval": 0.01}
        )
    worker = WorkController(
        app=app,
        queues=list(QUEUES),
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    if isinstance(waker, PipeWaker):
        waker.feed_tasks(_call)
    threading.Thread(target=_beat, name="beat", daemon=True).start()
    worker.start()


if __name__ == "__main__":
    main()
