"""Waits for a job through the server. The shims use it, so it loads no library."""

import time
from collections.abc import Callable
from math import inf

from app.client.connection import Body

OUTAGE_S = 120  # a job outlives a restart of the server, and so should whoever waits for it

ASK_FOR_S = 50  # under the minute after which many proxies give up
RETRY_FOR_S = ASK_FOR_S + OUTAGE_S
_LONGEST_PAUSE_S = 2


def wait(ask: Callable[[Body], Body], until: str = "ended", timeout_s: float = inf) -> Body:
    """The last answer of `GET /jobs/{id}/wait`, which `ask` calls with a query."""
    deadline = time.monotonic() + timeout_s
    while True:
        asked_at = time.monotonic()
        left_s = min(max(deadline - asked_at, 0), ASK_FOR_S)
        answer = ask({"until": until, "timeout_s": round(left_s, 3)})
        if answer["reached"] or time.monotonic() >= deadline:
            return answer
        # A server that is full answers early.
        time.sleep(max(min(asked_at + _LONGEST_PAUSE_S, deadline) - time.monotonic(), 0))
