"""Wake-ups. One only says "look now": it carries no data, and a periodic sweep covers its loss."""

import asyncio
import os
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Protocol

SCHEDULE = "schedule"
CHARGE = "charge"
SWITCH = "switch"
POWER = "power"
STORAGE = "storage"
BILL = "bill"
STEER = "steer"
BULK = "bulk"
SWEEP = "sweep"
NOTIFY = "notify"
DIRECTORY = "directory"
FILES = "files"
RETENTION = "retention"
MIRROR = "slurm_mirror"
ORDER = "slurm_order"
READ = "slurm_read"
SLURM_TOPICS = frozenset({MIRROR, ORDER, READ})
TASK_TOPICS = SLURM_TOPICS | {
    *(SCHEDULE, CHARGE, SWITCH, POWER, STORAGE, BILL, STEER, BULK, SWEEP),
    *(NOTIFY, DIRECTORY, FILES, RETENTION),
}
"""These start a Celery task. Every other topic ends a long poll in the API."""
EVERYTHING = "*"


def task_name(topic: str) -> str:
    return f"fairgate.{topic}"


def agent_topic(agent_id: int) -> str:
    return f"agent:{agent_id}"


def step_topic(attempt_id: int) -> str:
    return f"steps:{attempt_id}"


class Waker(Protocol):
    def send(self, topics: Collection[str]) -> None:
        """Never blocks for long and never raises."""

    def subscribe(self, deliver: Callable[[str], None]) -> None:
        """From now on, passes the API's topics to `deliver`, from another thread."""

    def task_started(self, topic: str) -> None:
        """A task calls this before it looks: from then on, a wake-up must call it again."""


class DirectWaker:
    """For a process that runs alone: it wakes its own long polls, and starts no task."""

    def __init__(self) -> None:
        self._subscribers: list[Callable[[str], None]] = []

    def send(self, topics: Collection[str]) -> None:
        for deliver in self._subscribers:
            for topic in set(topics) - TASK_TOPICS:
                deliver(topic)

    def subscribe(self, deliver: Callable[[str], None]) -> None:
        self._subscribers.append(deliver)

    def task_started(self, topic: str) -> None:
        pass


class Pipes(NamedTuple):
    """File descriptors. The runner keeps all four open, so either reader can be restarted."""

    worker_read: int
    worker_write: int
    api_read: int
    api_write: int


class PipeWaker:
    """The embedded deployment's: a line down a non-blocking pipe."""

    def __init__(self, pipes: Pipes) -> None:
        self._pipes = pipes
        self._queued: set[str] = set()

    def send(self, topics: Collection[str]) -> None:
        for topic in topics:
            fd = self._pipes.worker_write if topic in TASK_TOPICS else self._pipes.api_write
            with suppress(OSError):  # a full pipe has a reader that is down or far behind
                os.write(fd, f"{topic}\n".encode())

    def subscribe(self, deliver: Callable[[str], None]) -> None:
        _follow(self._pipes.api_read, deliver)

    def feed_tasks(self, call: Callable[[str], None]) -> None:
        """Makes this process the worker. One waiting call of each task is enough."""

        def deliver(topic: str) -> None:
            if topic in TASK_TOPICS and topic not in self._queued:
                self._queued.add(topic)
                call(topic)

        _follow(self._pipes.worker_read, deliver)

    def task_started(self, topic: str) -> None:
        self._queued.discard(topic)


def _follow(fd: int, deliver: Callable[[str], None]) -> None:
    def read() -> None:
        with os.fdopen(fd, encoding="ascii") as lines:
            for line in lines:
                deliver(line.strip())

    threading.Thread(target=read, name="wake-ups", daemon=True).start()


class Listeners:
    """The requests of one API process that are waiting for a topic."""

    def __init__(self) -> None:
        self._events: dict[str, set[asyncio.Event]] = {}
        self.closed = False

    def __len__(self) -> int:
        """The topics."""
        return len(self._events)

    @contextmanager
    def listen(self, topic: str) -> Iterator[asyncio.Event]:
        """Listen before looking, so that a change between the look and the wait is not missed."""
        event = asyncio.Event()
        self._events.setdefault(topic, set()).add(event)
        try:
            yield event
        finally:
            self._events[topic].discard(event)
            if not self._events[topic]:
                del self._events[topic]

    def notify(self, topic: str) -> None:
        for name in self._events if topic == EVERYTHING else [topic]:
            for event in self._events.get(name, ()):
                event.set()

    def close(self) -> None:
        """Ends every wait, so that long polls do not hold up a shutdown."""
        self.closed = True
        self.notify(EVERYTHING)
