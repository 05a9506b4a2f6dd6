"""The embedded Celery worker. Its broker is in its own memory, fed from the wake-up pipe."""

import threading
import time
from typing import Any

from celery import signals
from celery.worker import WorkController

from app.platform.logs import configure_logging
from app.platform.wakeups import follow_pipe
from workers import tasks
from workers.celery import app
from workers.embedded.lifeline import follow_runner


class _Dispatcher:
    """Keeps at most one call of each task waiting: it will see all that happened before it runs."""

    def __init__(self) -> None:
        self._queued: set[str] = set()
        self._lock = threading.Lock()

    def call(self, topic: str) -> None:
        name = f"fairgate.{topic}"
        with self._lock:
            if name in self._queued or name not in app.tasks:
                return
            self._queued.add(name)
        app.tasks[name].delay()

    def on_start(self, task: Any, **_: object) -> None:
        with self._lock:
            self._queued.discard(task.name)


def _beat(dispatcher: _Dispatcher, interval_s: float) -> None:
    while True:
        dispatcher.call(tasks.SWEEP)
        time.sleep(interval_s)


def main() -> None:
    follow_runner()
    configure_logging()
    settings = tasks.process().runtime.settings
    assert settings.wake_pipes, "only the embedded runner starts this process"
    app.conf.update(
        broker_url="memory://localhost",
        broker_transport_options={"polling_interval": 0.01},
        # With a limit, the memory transport sleeps for two seconds whenever it is reached.
        worker_prefetch_multiplier=0,
    )
    dispatcher = _Dispatcher()
    signals.task_prerun.connect(dispatcher.on_start, weak=False)
    worker = WorkController(
        app=app,
        pool_cls="threads",
        concurrency=4,
        queues=["schedule", "io"],
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    follow_pipe(settings.wake_pipes.worker_read, dispatcher.call)
    threading.Thread(target=_beat, args=(dispatcher, settings.pulse_s), daemon=True).start()
    worker.start()


if __name__ == "__main__":
    main()
