"""A runner that only lets time pass, so that one agent can stand for thousands of nodes."""

import heapq
import math
from dataclasses import dataclass

from app.protocol import AttemptFact, NodeFact, Order, Outcome, Usage
from workers.agent.runner import Observation


@dataclass(frozen=True, slots=True)
class _Running:
    started_at: float
    usage: Usage


class MockRunner:
    """Completes each attempt when its requested time has passed. Does no I/O."""

    # Simulated nodes do not reboot when their agent restarts.
    boot_id = "mock"

    def __init__(self) -> None:
        self._running: dict[int, _Running] = {}
        self._ends: list[tuple[float, int]] = []
        self._news: list[Observation] = []

    def recover(self, now: float) -> list[int]:
        return []

    def os_of(self, node: NodeFact) -> str:
        return node.os

    def start(self, order: Order, now: float) -> None:
        launch = order.launch
        elapsed_s = order.elapsed_s or 0.0
        started_at = now - elapsed_s
        usage = Usage(100.0, launch.millicpus, launch.memory_mb, launch.memory_mb)
        self._running[order.attempt_id] = _Running(started_at, usage)
        heapq.heappush(self._ends, (started_at + (launch.requested_time_s or 0), order.attempt_id))
        self._news.append(Observation(AttemptFact(order.attempt_id, elapsed_s, usage=usage), now))

    def resume(self, order: Order, now: float) -> bool:
        self.start(order, now)
        return True

    def set_time_limit(self, attempt_id: int, time_limit_s: int | None) -> None:
        """The requested time is how long the simulated work takes, which no limit changes."""

    def stop(self, attempt_id: int, now: float) -> None:
        self._end(attempt_id, "stopped", None, now)
        # Stopped attempts stay in the heap until they outnumber the others.
        if len(self._ends) > 2 * len(self._running):
            self._ends = [end for end in self._ends if end[1] in self._running]
            heapq.heapify(self._ends)

    def shut_down(self) -> None:
        """The next agent resumes these attempts from the server's orders."""

    def forget(self, attempt_id: int) -> None:
        """Nothing is kept of an attempt that has ended."""

    def poll(self, now: float) -> list[Observation]:
        while self._ends and self._ends[0][0] <= now:
            self._end(heapq.heappop(self._ends)[1], "exited", 0, now)
        news, self._news = self._news, []
        return news

    def read_output(self, attempt_id: int, offset: int, limit_bytes: int) -> bytes:
        return b""

    def wake_at(self) -> float:
        if self._news:
            return self._news[0].at
        return self._ends[0][0] if self._ends else math.inf

    def wake_fd(self) -> None:
        return None

    def _end(self, attempt_id: int, outcome: Outcome, exit_code: int | None, now: float) -> None:
        if running := self._running.pop(attempt_id, None):
            elapsed_s = now - running.started_at
            fact = AttemptFact(
                attempt_id, elapsed_s, outcome, exit_code=exit_code, usage=running.usage
            )
            self._news.append(Observation(fact, now))
