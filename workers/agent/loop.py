"""Carries the core's requests over HTTP.

Only the main thread touches the core and the runner. Each kind of request has a thread of its
own, so that neither a long poll nor an upload delays a report.
"""

import logging
import math
import random
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from queue import SimpleQueue
from typing import Generic, TypeVar

from app.protocol import MachineFact, printable
from workers.agent.boot import Bootloader
from workers.agent.booting import MachineBoots
from workers.agent.client import Client, OutageError
from workers.agent.core import Core, Request, Ticket
from workers.agent.health import Health
from workers.agent.mock import MockBoots, MockRunner
from workers.agent.runner import Runner
from workers.agent.wakeups import Wakeups

FIRST_BACKOFF_S = 0.05
MAX_BACKOFF_S = 2.0
MIN_EMPTY_WATCH_S = 0.05
BURST_REPORT_S = 0.15
"""The least time between reports of many jobs. The server takes as long for one as for ten."""
MAX_SLEEP_S = 60.0
FAREWELL_S = 2.0

log = logging.getLogger(__name__)
Answer = TypeVar("Answer")


class _OutageLog:
    """Logs an outage once, however many kinds of request it hits."""

    def __init__(self) -> None:
        self._failing: set[str] = set()

    def failed(self, name: str, error: OutageError) -> None:
        if not self._failing:
            log.warning("A %s failed: %s. Jobs carry on, and the agent keeps trying.", name, error)
        self._failing.add(name)

    def succeeded(self, name: str) -> None:
        if self._failing == {name}:
            log.info("The server is answering again.")
        self._failing.discard(name)


class _Channel(Generic[Request, Answer]):
    """Sends one request at a time, and backs off after a failure."""

    def __init__(
        self, name: str, call: Callable[[Request], Answer], wakeups: Wakeups, outages: _OutageLog
    ) -> None:
        self._name = name
        self._call = call
        self._wakeups = wakeups
        self._outages = outages
        self._requests: SimpleQueue[Request] = SimpleQueue()
        self._answers: SimpleQueue[Answer | Exception] = SimpleQueue()
        self._in_flight: Ticket[Request] | None = None
        self._backoff_s = 0.0
        self.sent_at = 0.0
        self.paused_until = 0.0
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def is_ready(self, now: float) -> bool:
        return self._in_flight is None and now >= self.paused_until

    def wake_at(self, now: float) -> float:
        return self.paused_until if self.paused_until > now else math.inf

    def send(self, ticket: Ticket[Request] | None, now: float) -> None:
        if ticket is not None:
            self._in_flight, self.sent_at = ticket, now
            self._requests.put(ticket.request)

    def receive(self, now: float) -> tuple[Ticket[Request], Answer] | None:
        if self._in_flight is None or self._answers.empty():
            return None
        ticket, self._in_flight = self._in_flight, None
        answer = self._answers.get()
        if isinstance(answer, OutageError):
            self._back_off(answer, now)
            return None
        if isinstance(answer, Exception):
            raise answer
        self._backoff_s = 0.0
        self._outages.succeeded(self._name)
        return ticket, answer

    def _back_off(self, error: OutageError, now: float) -> None:
        # A lone failure is usually a kept-alive connection that the server had just closed.
        if self._backoff_s:
            self._outages.failed(self._name, error)
        # Jitter keeps a cluster's agents from returning all at once.
        self.paused_until = now + self._backoff_s * random.uniform(0.5, 1.0)
        self._backoff_s = min(MAX_BACKOFF_S, self._backoff_s * 2 or FIRST_BACKOFF_S)

    def _serve(self) -> None:
        while True:
            try:
                self._answers.put(self._call(self._requests.get()))
            except Exception as error:
                self._answers.put(error)
            self._wakeups.wake()


class Loop:
    def __init__(
        self,
        runner: Runner,
        client: Client,
        wakeups: Wakeups,
        bootloader: Bootloader | None = None,
        machine: MachineFact | None = None,
        health: Health | None = None,
    ) -> None:
        self._wakeups, self._machine, self._health = wakeups, machine, health
        boots = MockBoots() if isinstance(runner, MockRunner) else MachineBoots(runner, bootloader)
        self._core = Core(runner, time.monotonic(), boots)
        if machine:
            self._core.describe_machine(machine)
        outages = _OutageLog()
        self._watches = _Channel("watch for orders", client.watch, wakeups, outages)
        self._reports = _Channel("report", client.report, wakeups, outages)
        self._uploads = _Channel("transfer of output", client.upload, wakeups, outages)
        if (fd := runner.wake_fd()) is not None:
            wakeups.wake_on(fd)

    def run(self) -> None:
        """Serve until a signal comes."""
        while not (self._wakeups.leave or self._wakeups.interrupted):
            self._wakeups.wait(self._turn() - time.monotonic())

    def shut_down(self, kill_grace_s: float) -> None:
        """End every job and try briefly to say so. The next agent reports what this one cannot."""
        self._core.shut_down()
        deadline = time.monotonic() + kill_grace_s + FAREWELL_S
        while not self._wakeups.leave:
            wake_at = self._turn()
            now = time.monotonic()
            if not self._core.is_running_anything():
                deadline = min(deadline, now + FAREWELL_S)
            if self._core.is_idle() or now >= deadline:
                return
            self._wakeups.wait(min(wake_at, deadline) - now)

    def _turn(self) -> float:
        """Do all that can be done now, and say when there will be more."""
        self._take_answers()
        self._core.poll(time.monotonic())
        now = time.monotonic()
        if self._uploads.is_ready(now):
            self._uploads.send(self._core.next_upload(), now)
        if self._reports.is_ready(now):
            self._reports.send(self._core.next_report(now), now)
        if self._watches.is_ready(now):
            self._watches.send(self._core.next_watch(), now)
        return min(
            now + MAX_SLEEP_S,
            self._core.wake_at(),
            self._core.heartbeat_at if self._reports.is_ready(now) else math.inf,
            self._uploads.wake_at(now),
            self._reports.wake_at(now),
            self._watches.wake_at(now),
        )

    def _take_answers(self) -> None:
        now = time.monotonic()
        while self._machine and self._health and not self._health.verdicts.empty():
            fault = self._health.verdicts.get()
            self._core.describe_machine(
                replace(self._machine, health_fault=fault and printable(fault))
            )
        if watched := self._watches.receive(now):
            ticket, orders = watched
            self._core.accept_orders(ticket, orders, now)
            if not orders.has_news:
                # A server that is closing down answers at once, with nothing.
                self._watches.paused_until = self._watches.sent_at + MIN_EMPTY_WATCH_S
        if reported := self._reports.receive(now):
            self._core.acknowledge(reported[0], now)
            if len(reported[0].request.attempts) > 1:
                self._reports.paused_until = self._reports.sent_at + BURST_REPORT_S
        if uploaded := self._uploads.receive(now):
            self._core.accept_receipt(*uploaded)
