"""Groups concurrent callers into one call, so that they share a transaction and its disk flush."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from app.platform.database import OUTAGES

Asked = TypeVar("Asked")
Answer = TypeVar("Answer")

_MOST = 100


class Batcher(Generic[Asked, Answer]):
    """A batch is whoever arrived while the one before ran, so a lone caller waits for nobody.

    Callers that send again as soon as they are answered would split into small batches that take
    turns. With `linger_s`, a batch waits for as many callers as there were a moment ago, until
    none has come for that long: the others may have gone to another process.

    A steady stream of callers would keep it running small batches without a break. `rest_s` says
    how long to pause after one that leaves less than a full batch waiting.
    """

    def __init__(
        self,
        run: Callable[[list[Asked]], Sequence[Answer | Exception]],
        linger_s: float = 0,
        rest_s: Callable[[], float] = lambda: 0,
    ) -> None:
        self._run = run
        self._linger_s = linger_s
        self._rest_s = rest_s
        self._expected = 1
        self._all_here = asyncio.Event()
        self._waiting: list[tuple[Asked, asyncio.Future[Answer]]] = []
        self._draining: asyncio.Task[None] | None = None

    async def __call__(self, asked: Asked) -> Answer:
        future: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append((asked, future))
        if len(self._waiting) >= self._expected:
            self._all_here.set()
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await future

    async def _drain(self) -> None:
        while self._waiting:
            await self._linger()
            batch, self._waiting = self._waiting[:_MOST], self._waiting[_MOST:]
            answers = await asyncio.to_thread(self._answer, [asked for asked, _ in batch])
            self._expected = min(len(batch) + len(self._waiting), _MOST)
            for (_, future), answer in zip(batch, answers, strict=True):
                if future.done():  # its request went away
                    continue
                if isinstance(answer, Exception):
                    future.set_exception(answer)
                else:
                    future.set_result(answer)
            if len(self._waiting) < _MOST and (rest_s := self._rest_s()):
                await asyncio.sleep(rest_s)

    async def _linger(self) -> None:
        count = 0
        while self._linger_s and count < len(self._waiting) < self._expected:
            count, self._all_here = len(self._waiting), asyncio.Event()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._linger_s):
                    await self._all_here.wait()

    def _answer(self, batch: list[Asked]) -> Sequence[Answer | Exception]:
        try:
            return self._run(batch)
        except OUTAGES as error:
            return [error] * len(batch)  # it may have committed, so it must not run again
        except Exception as error:
            if len(batch) == 1:
                return [error]
            return [self._answer([asked])[0] for asked in batch]  # one caller's fault is its own
