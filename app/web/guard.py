"""Checks and headers that hold for every request."""

import logging
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app import protocol
from app.platform.errors import Invalid, Refusal
from app.web.problems import MAX_BODY_BYTES, problem_response, too_large

MAX_URL_BYTES = 8192

log = logging.getLogger("app.requests")

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
]


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        caching = b"no-cache" if scope["path"].startswith("/static/") else b"no-store"
        began = time.perf_counter()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                _log_request(scope, message["status"], time.perf_counter() - began)
                headers = message["headers"]
                if message["status"] == 204:  # FastAPI calls even an empty answer JSON
                    headers = [header for header in headers if header[0] != b"content-type"]
                message["headers"] = [*headers, *_HEADERS, (b"cache-control", caching)]
            await send(message)

        refusal = _refusal(scope)
        app = problem_response(refusal) if refusal else self._app
        return await app(scope, receive, send_with_headers)


def _log_request(scope: Scope, status: int, seconds: float) -> None:
    path = scope["path"]
    # Agents' exchanges would drown the rest.
    routine = path.startswith(protocol.PREFIX) and status < 400
    if log.isEnabledFor(level := logging.DEBUG if routine else logging.INFO):
        fields = {
            "method": scope["method"],
            "path": "/sign-in/…" if path.startswith("/sign-in/") else path[:200],  # a secret
            "status": status,
            "duration_ms": round(seconds * 1000, 1),
            "client": (scope.get("client") or [None])[0],
        }
        log.log(level, "request", extra={"fields": fields})


def _refusal(scope: Scope) -> Refusal | None:
    length = Headers(scope=scope).get("content-length", "")
    if length.isdecimal() and (len(length) > 18 or int(length) > MAX_BODY_BYTES):
        return too_large()
    if len(scope["path"]) + len(scope["query_string"]) > MAX_URL_BYTES:
        return Invalid(f"An address may be at most {MAX_URL_BYTES:,} bytes long.")
    if "\0" in scope["path"] or b"%00" in scope["query_string"]:  # PostgreSQL cannot compare it
        return Invalid("An address cannot hold a NUL character.")
    return None
