"""A request's dealings with the agent that opens a user's folders."""

import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from anyio import CancelScope, to_thread
from starlette.concurrency import iterate_in_threadpool

from app import protocol
from app.files import orders
from app.files.folders import Place
from app.platform.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    TooLarge,
    Unavailable,
)
from app.protocol import FileAnswer
from app.web.context import Context
from app.web.polling import long_poll

WAIT_S = 50.0  # within the minute that proxies commonly allow
_RENEW_S = 60.0
_SILENT = "The agent that serves people's folders did not answer in time. Try again."


class WholeHome(NotFound):
    """A job's folder is its owner's home, which is not offered as its results."""


_REFUSALS = {
    "missing": NotFound,
    "denied": Forbidden,
    "conflict": Conflict,
    "too_large": TooLarge,
    "invalid": Invalid,
    "home": WholeHome,
}


@dataclass
class Relay:
    """An order that has been answered. It must be closed."""

    context: Context
    key: str
    answer: FileAnswer

    async def pieces(self, size_bytes: int) -> AsyncIterator[bytes]:
        blobs, renewed_at = self.context.blobs, time.monotonic()
        topic = orders.order_topic(self.key)
        for number in range(-(-size_bytes // protocol.PIECE_BYTES)):
            key = orders.piece_key(self.key, number)
            size = await long_poll(self.context, topic, partial(self._size_of, key), bool, WAIT_S)
            if not size:
                raise Unavailable(_SILENT)
            async for part in iterate_in_threadpool(blobs.read(key, 0, size)):
                yield part
            renew = time.monotonic() > renewed_at + _RENEW_S
            renewed_at = time.monotonic() if renew else renewed_at
            await to_thread.run_sync(self._pass_on, number, renew)

    async def close(self) -> None:
        def close() -> None:
            with self.context.database.write() as tx:
                orders.close(tx, self.key)
            self.context.blobs.delete_under(orders.pieces_key(self.key))

        with CancelScope(shield=True):
            await to_thread.run_sync(close)

    def latest_answer(self) -> FileAnswer | None:
        with self.context.database.read() as tx:
            row = orders.find(tx, self.key)
        if row is None:
            raise Unavailable(_SILENT)
        answer = protocol.decode(FileAnswer, row.answer) if row.answer else None
        if answer and answer.error:
            raise _REFUSALS[answer.cause](answer.error, field="path")
        return answer

    def _size_of(self, key: str) -> int:
        if not (size := self.context.blobs.size(key)):
            self.latest_answer()  # which raises if the agent has given up
        return size

    def _pass_on(self, number: int, renew: bool) -> None:
        for each in (number, number - 1):  # the one before may have come twice
            self.context.blobs.delete(orders.piece_key(self.key, each))
        self.context.database.waker.send({orders.order_topic(self.key)})
        if renew:
            with self.context.database.write() as tx:
                orders.renew(tx, self.key)


async def begin(
    context: Context, place: Place, kind: str, path: str, data: bytes | None = None, **more: Any
) -> Relay:
    relay = Relay(context, orders.new_key(), FileAnswer())

    def order() -> None:
        if data is not None:
            context.blobs.put(orders.piece_key(relay.key, 0), data)
        with context.database.write() as tx:
            orders.place(tx, relay.key, place, kind, path, **more)

    try:
        await to_thread.run_sync(order)
        topic = orders.order_topic(relay.key)
        if not (answer := await long_poll(context, topic, relay.latest_answer, bool, WAIT_S)):
            raise Unavailable(_SILENT)
    except BaseException:
        await relay.close()
        raise
    relay.answer = answer
    return relay


async def ask(
    context: Context, place: Place, kind: str, path: str, data: bytes | None = None, **more: Any
) -> FileAnswer:
    """For an order that sends no bytes back."""
    relay = await begin(context, place, kind, path, data, **more)
    await relay.close()
    return relay.answer
