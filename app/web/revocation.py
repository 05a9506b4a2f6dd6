"""Ends a request whose credential is withdrawn while it waits, uploads or downloads."""

import time
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.platform.errors import Unauthenticated
from app.web.problems import problem_response

TRUSTED_FOR_S = 0.1
"""Longer than an ordinary request takes, so that one is checked only once."""

_KEY = "still_allowed"


def recheck_with(request: Request, still_allowed: Callable[[], Awaitable[object]]) -> None:
    request.scope.setdefault("state", {})[_KEY] = still_allowed


async def serve(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """A write is stopped only while its body arrives. Later it has happened, and is answered."""
    if scope["type"] != "http":
        return await app(scope, receive, send)
    state = scope.setdefault("state", {})
    reading = scope["method"] == "GET"
    checked_at = time.monotonic()
    started = ended = False

    async def check() -> None:
        nonlocal checked_at, ended
        if _KEY in state and not ended and time.monotonic() - checked_at >= TRUSTED_FOR_S:
            ended = not await state[_KEY]()
            checked_at = time.monotonic()
        if ended:
            raise _refusal()

    async def checked_receive() -> Message:
        message = await receive()
        if message["type"] == "http.request":
            await check()
        return message

    async def checked_send(message: Message) -> None:
        nonlocal started, reading
        if reading or ended:
            await check()
        if not started:
            started = True
            # An event stream checks for itself, and says why it ends.
            kind = dict(message.get("headers", ())).get(b"content-type", b"")
            reading = reading and not kind.startswith(b"text/event-stream")
        await send(message)

    try:
        await app(scope, receive if reading else checked_receive, checked_send)
    except Exception:
        if not ended:
            raise
    # An answer that has begun is left unfinished, so that nobody takes it for whole.
    if ended and not started:
        await problem_response(_refusal())(scope, receive, send)
    return None


def _refusal() -> Unauthenticated:
    return Unauthenticated("Your access ended while this request was open.")
