"""Wake-ups through Redis: Celery messages for the workers, and a channel for API processes."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import redis
from celery import Celery
from kombu import Queue
from kombu.transport.redis import Channel

from app.platform.errors import StartupError, first_line
from app.platform.wakeups import BULK, EVERYTHING, SCHEDULE, SLURM_TOPICS, TASK_TOPICS, task_name

log = logging.getLogger(__name__)

_CHANNEL = "fairgate:wake"
_TIMEOUT_S = 3
_RETRY_S = 0.5
_BURST_PAUSE_S = 0.1
_QUEUED_FOR_S = 2
MESSAGE_LIFE_S = 60
"""Of a task's message. After a long outage a worker has no use for the pile of them."""

QUEUES = ("schedule", "io", "bulk", "slurm")
_ROUTES = {SCHEDULE: "schedule", BULK: "bulk", **dict.fromkeys(SLURM_TOPICS, "slurm")}

CELERY_SETTINGS: dict[str, Any] = {
    "task_queues": [Queue(name, routing_key=name) for name in QUEUES],
    "task_routes": {task_name(topic): {"queue": queue} for topic, queue in _ROUTES.items()},
    "task_default_queue": "io",
    # A task only says "look now". What it finds and what it does are in the database.
    "task_ignore_result": True,
    "task_publish_retry": False,
    "broker_connection_max_retries": None,
    "broker_transport_options": {
        "socket_connect_timeout": _TIMEOUT_S,
        # Or a publish waits for ever on a Redis that has gone without closing the connection.
        "socket_timeout": _TIMEOUT_S,
        "socket_keepalive": True,
        # So there is no visibility timeout, and a long task's message is never delivered again.
        "ack_emulation": False,
        "health_check_interval": 10,
    },
}

# No message is worth putting back, and kombu 5.7 kills a worker that tries to while Redis is down.
Channel.do_restore = False


class RedisWaker:
    """Sends from a thread of its own, so that a slow or absent Redis delays no request."""

    def __init__(self, url: str) -> None:
        self._redis = redis.Redis.from_url(
            url,
            socket_connect_timeout=_TIMEOUT_S,
            socket_timeout=_TIMEOUT_S,
            health_check_interval=10,
            retry=None,
        )
        self._celery = Celery("fairgate", broker=url, set_as_current=False)
        self._celery.conf.update(CELERY_SETTINGS)
        self._pending: set[str] = set()
        self._changed = threading.Condition()
        self._sender: threading.Thread | None = None

    def check(self) -> None:
        try:
            self._redis.ping()
        except redis.RedisError as error:
            raise StartupError(
                f"Cannot reach Redis: {first_line(error)}. Check FAIRGATE_BROKER_URL."
            ) from None

    def send(self, topics: Collection[str]) -> None:
        with self._changed:
            self._pending.update(topics)
            self._changed.notify()
            if self._sender is None or not self._sender.is_alive():  # a fork keeps no threads
                self._sender = threading.Thread(target=self._keep_sending, daemon=True)
                self._sender.start()

    def task_started(self, topic: str) -> None:
        with suppress(redis.RedisError):  # the mark then expires by itself
            self._redis.delete(_queued_mark(topic))

    def subscribe(self, deliver: Callable[[str], None]) -> None:
        threading.Thread(target=self._keep_listening, args=[deliver], daemon=True).start()

    def _keep_sending(self) -> None:
        failing = False
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending)
                topics, self._pending = self._pending, set()
            try:
                self._publish(topics)
                failing = False
            except Exception as error:  # kombu wraps some of Redis's errors, and not others
                if not failing:
                    log.warning("Cannot reach Redis, and will keep trying: %s", first_line(error))
                failing = True
                time.sleep(_RETRY_S)
                self.send(topics)

    def _publish(self, topics: set[str]) -> None:
        if signals := topics - TASK_TOPICS:
            self._redis.publish(_CHANNEL, " ".join(signals))
        in_a_burst = False
        for topic in topics & TASK_TOPICS:
            # One waiting call is enough: it will see all that was committed before it starts.
            if self._redis.set(_queued_mark(topic), 1, nx=True, ex=_QUEUED_FOR_S):
                self._celery.send_task(task_name(topic), expires=MESSAGE_LIFE_S)
            elif topic == SCHEDULE:
                in_a_burst = True
        if in_a_burst:  # the scheduler is behind, so asking at every commit would be wasted
            time.sleep(_BURST_PAUSE_S)

    def _keep_listening(self, deliver: Callable[[str], None]) -> None:
        while True:
            with suppress(redis.RedisError, OSError), self._redis.pubsub() as channel:
                channel.subscribe(_CHANNEL)
                while True:
                    match channel.get_message(timeout=10):
                        case {"type": "subscribe"}:  # anything may have been missed until now
                            deliver(EVERYTHING)
                        case {"type": "message", "data": bytes(data)}:
                            for topic in data.decode(errors="replace").split():
                                deliver(topic)
            time.sleep(_RETRY_S)


def _queued_mark(topic: str) -> str:
    return f"fairgate:queued:{topic}"
