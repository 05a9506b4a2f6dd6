"""Thousands of mock agents in one process, each with its own token and connections.

Each is the agent's own core, driven as `workers/agent/loop.py` drives it, but by coroutines.
Run as `python -m benchmarks.scale.crowd URL FILE`, where the file has a token on each line.
"""

import asyncio
import gc
import json
import math
import random
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

import uvloop

from app import protocol
from app.platform import open_files
from workers.agent.core import Core
from workers.agent.loop import BURST_REPORT_S, MAX_BACKOFF_S, MIN_EMPTY_WATCH_S
from workers.agent.mock import MockBoots, MockRunner
from workers.agent.runner import Observation
from workers.agent.supervised.runner import FIRST_SAMPLE_S, SAMPLE_EVERY_S

_ARRIVING_S = 10
_PROCESSES = [
    protocol.ProcessFact(n + 1, n, "running", 1.0, 100, "./work --case 1") for n in range(3)
]
_FAILURES = (OSError, asyncio.IncompleteReadError)


class _Measuring(MockRunner):
    """Reads its jobs as often as a real runner does, and finds three processes in each."""

    def __init__(self) -> None:
        super().__init__()
        self._sample_at = math.inf
        self._gpus: dict[int, list[protocol.GpuReading]] = {}

    def start(self, order: protocol.Order, now: float) -> None:
        super().start(order, now)
        held = order.launch.gpu_indexes
        self._gpus[order.attempt_id] = [protocol.GpuReading(each, 90, 1000) for each in held]
        self._sample_at = min(self._sample_at, now + FIRST_SAMPLE_S)

    def poll(self, now: float) -> list[Observation]:
        news = super().poll(now)
        if now >= self._sample_at:
            self._sample_at = now + SAMPLE_EVERY_S
            for key, each in self._running.items():
                ran_s = now - each.started_at
                reading = protocol.Reading(ran_s, ran_s, 300, self._gpus[key], _PROCESSES)
                fact = protocol.AttemptFact(key, ran_s, usage=each.usage, reading=reading)
                news.append(Observation(fact, now))
        return news

    def wake_at(self) -> float:
        return min(super().wake_at(), self._sample_at)


class _Link:
    """One kept-alive connection, for one kind of request."""

    def __init__(self, address: str, token: str, path: str) -> None:
        self._host, _, self._port = address.partition(":")
        self._head = (
            f"POST {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n"
            "Content-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        ).encode()
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def post(self, message: Any) -> bytes | None:
        """Nothing if it failed, and then only after a pause."""
        body = json.dumps(protocol.encode(message)).encode()
        try:
            self._streams = self._streams or await asyncio.open_connection(self._host, self._port)
            reader, writer = self._streams
            writer.write(self._head % len(body) + body)
            head = await reader.readuntil(b"\r\n\r\n")
            length = head.partition(b"content-length: ")[2].partition(b"\r")[0]
            answer = await reader.readexactly(int(length or 0))
            if head.startswith(b"HTTP/1.1 20"):
                return answer
            print(answer.decode(), flush=True)
        except _FAILURES as error:
            print(repr(error), flush=True)
        if self._streams:
            self._streams[1].close()
        self._streams = None
        await asyncio.sleep(MAX_BACKOFF_S * random.uniform(0.5, 1))
        return None


class _Agent:
    def __init__(self, address: str, token: str) -> None:
        self._core = Core(_Measuring(), monotonic(), MockBoots())
        self._watches = _Link(address, token, protocol.WATCH_PATH)
        self._reports = _Link(address, token, protocol.REPORT_PATH)
        self._has_orders = asyncio.Event()

    async def run(self) -> None:
        await asyncio.sleep(random.uniform(0, _ARRIVING_S))
        await asyncio.gather(self._watch(), self._report())

    async def _watch(self) -> None:
        while ticket := self._core.next_watch():
            if answer := await self._watches.post(ticket.request):
                orders = protocol.decode(protocol.Orders, json.loads(answer))
                self._core.accept_orders(ticket, orders, monotonic())
                if orders.has_news:
                    self._has_orders.set()
                else:
                    await asyncio.sleep(MIN_EMPTY_WATCH_S)

    async def _report(self) -> None:
        core = self._core
        while True:
            self._has_orders.clear()
            core.poll(now := monotonic())
            if (ticket := core.next_report(now)) is None:
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(core.wake_at(), core.heartbeat_at) - now):
                        await self._has_orders.wait()
            elif await self._reports.post(ticket.request) is not None:
                core.acknowledge(ticket, monotonic())
                if len(ticket.request.attempts) > 1:
                    await asyncio.sleep(now + BURST_REPORT_S - monotonic())


async def _serve(address: str, tokens: Iterable[str]) -> None:
    await asyncio.gather(*(_Agent(address, token).run() for token in tokens))


if __name__ == "__main__":
    gc.disable()  # its pauses would bring the agents into step, as separate machines are not
    open_files.allow_all()
    uvloop.run(_serve(sys.argv[1].removeprefix("http://"), Path(sys.argv[2]).read_text().split()))
