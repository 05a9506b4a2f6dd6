"""Checks who sends a large body before any of it is read.

FastAPI reads and parses a route's JSON first, and only then runs the dependencies that would turn
a stranger away. The routes still make their own checks. Pages need none of this but to sign in,
because they read a form in a dependency, after the session.
"""

from anyio import to_thread
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app import protocol
from app.api import access, steps
from app.api.routes import PREFIX
from app.platform.database import OUTAGES
from app.platform.errors import Refusal, TooLarge
from app.web import problems
from app.web.context import context_of

SMALL_BYTES = 64 << 10
"""The most that is read from someone who is not yet known."""

_SIGN_IN = (f"{PREFIX}/sign-in", "/sign-in")
_STEPS = protocol.STEP_PATH.removesuffix("{key}")


class CredentialsFirst:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and _may_be_large(request := Request(scope, receive)):
            try:
                if scope["path"].startswith(_SIGN_IN):
                    receive = again(await _small_body(request), receive)
                else:
                    await _check_sender(request)
            except ClientDisconnect:
                return None
            except (Refusal, *OUTAGES) as error:
                refusal = problems.problem_response(problems.as_refusal(error))
                return await refusal(scope, receive, send)
        return await self._app(scope, receive, send)


def _may_be_large(request: Request) -> bool:
    length = request.headers.get("content-length", "0")
    is_small = length.isdecimal() and int(length) <= SMALL_BYTES
    return not is_small or "transfer-encoding" in request.headers


async def _check_sender(request: Request) -> None:
    path = request.scope["path"]
    if path.startswith(_STEPS):
        await to_thread.run_sync(steps.attempt_of, request, context_of(request).database)
    elif path.startswith(protocol.PREFIX):
        await access.enrolled(request)
    elif path.startswith(PREFIX):
        await access.caller_of(request)


async def _small_body(request: Request) -> bytes:
    body = bytearray()
    async for piece in request.stream():
        if len(body) + len(piece) > SMALL_BYTES:
            raise TooLarge(f"A request to sign in may be at most {SMALL_BYTES >> 10} KiB.")
        body += piece
    return bytes(body)


def again(body: bytes, receive: Receive) -> Receive:
    """Hands on a body that has been read already."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again
