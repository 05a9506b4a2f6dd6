"""An HTTP client that calls an application in this process.

Starlette's TestClient starts an event loop and its threads for each request. Here all requests
share one loop, as they do in a server, and each crosses to it once.
"""

import asyncio
import atexit
import sys
import threading
from contextlib import ExitStack
from importlib.util import find_spec

import httpx2
from anyio.from_thread import start_blocking_portal

_starting = threading.Lock()
_portals = []

if not find_spec("sniffio"):
    sys.modules["sniffio"] = None  # or the transport searches the path for it at every request


def client_of(app):
    """It follows no redirect, and raises what the application raises."""
    return httpx2.Client(transport=_Transport(app), base_url="http://testserver", trust_env=False)


def deliver_wakeups(waker, listeners):
    """As a server's lifespan does, which is not run here."""
    loop = _portal().call(asyncio.get_running_loop)
    waker.subscribe(lambda topic: loop.call_soon_threadsafe(listeners.notify, topic))


class _Transport(httpx2.BaseTransport):
    def __init__(self, app):
        self._asgi = httpx2.ASGITransport(app, client=("testclient", 50000))

    def handle_request(self, request):
        request.read()
        return _portal().call(self._exchange, request)

    async def _exchange(self, request):
        answer = await self._asgi.handle_async_request(request)
        body = httpx2.ByteStream(b"".join([part async for part in answer.stream]))
        return httpx2.Response(answer.status_code, headers=answer.headers, stream=body)


def _portal():
    with _starting:
        if not _portals:
            stack = ExitStack()
            _portals.append(stack.enter_context(start_blocking_portal()))
            atexit.register(stack.close)
        return _portals[0]
