"""A request that waits for news, and holds no connection to the database meanwhile."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from anyio import to_thread

from app.web.context import Context

Answer = TypeVar("Answer")

_RECHECK_S = 5.0


async def long_poll(
    context: Context,
    topic: str,
    look: Callable[[], Answer],
    will_do: Callable[[Answer], bool],
    wait_s: float,
    recheck_s: float = _RECHECK_S,
) -> Answer:
    """`recheck_s` is the longest that a lost wake-up can delay the answer."""
    on_a_thread = partial(to_thread.run_sync, look)
    return await await_news(context, topic, on_a_thread, will_do, wait_s, recheck_s)


async def await_news(
    context: Context,
    topic: str,
    look: Callable[[], Awaitable[Answer]],
    will_do: Callable[[Answer], bool],
    wait_s: float,
    recheck_s: float = _RECHECK_S,
) -> Answer:
    clock = asyncio.get_running_loop().time
    deadline = clock() + wait_s
    with context.listeners.listen(topic) as woken:
        while True:
            woken.clear()
            answer = await look()
            if will_do(answer) or clock() >= deadline or context.listeners.closed:
                return answer
            with suppress(TimeoutError):
                async with asyncio.timeout(min(deadline - clock(), recheck_s)):
                    await woken.wait()
