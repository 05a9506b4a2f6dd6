"""The API process: REST, the pages and the agents' exchanges in one stateless application."""

import asyncio
import logging
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from types import FrameType
from typing import Any

from anyio import to_thread
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from app import protocol
from app.api import routes as api
from app.api.express import ExpressLane
from app.api.large_bodies import CredentialsFirst
from app.api.openapi import document
from app.pages import routes as pages
from app.platform import collector, open_files
from app.platform.database import OUTAGES
from app.platform.errors import Refusal, StartupError, first_line
from app.platform.logs import configure_logging
from app.platform.resources import STATIC
from app.platform.runtime import Runtime, open_runtime
from app.platform.settings import load_settings
from app.scheduling import silence
from app.web import problems, revocation
from app.web.context import Context
from app.web.guard import Guard

log = logging.getLogger(__name__)

_FOR_PROGRAMS = ("/api/", protocol.PREFIX, "/healthz", "/livez", "/readyz", "/metrics")


class _Application(FastAPI):
    _describing = threading.Lock()

    def openapi(self) -> dict[str, Any]:
        with self._describing:
            self.openapi_schema = self.openapi_schema or document.build(self)
        return self.openapi_schema


def _send_document(request: Request) -> Response:
    """On a thread, unlike FastAPI's own, since the first call takes a second or two."""
    return JSONResponse(request.app.openapi())


def create_app(runtime: Runtime) -> FastAPI:
    app = _Application(
        title="Fairgate",
        version=version("fairgate"),
        openapi_url=None,  # and so neither of its reference pages, which load from another host
        max_body_size=problems.MAX_BODY_BYTES,
        lifespan=_lifespan,
    )
    app.state.context = Context(runtime)
    app.add_middleware(CredentialsFirst)
    api.add_routes(app)
    app.add_route(f"{api.PREFIX}/openapi.json", _send_document, include_in_schema=False)
    pages.add_routes(app)
    app.mount("/static", StaticFiles(directory=STATIC), name="static")
    for kind in (Refusal, RequestValidationError, HTTPException, *OUTAGES, Exception):
        app.add_exception_handler(kind, _refuse)
    return app


def served(app: FastAPI) -> Guard:
    """The application as the network sees it."""
    return Guard(ExpressLane(partial(revocation.serve, app), lambda: app.state.context))


def application() -> Guard:
    """What uvicorn calls, once in each API process."""
    try:
        settings = load_settings()
        configure_logging(settings)
        open_files.allow_all()
        return served(create_app(open_runtime(settings)))
    except StartupError as error:
        sys.exit(f"fairgate: {error}")


def _refuse(request: Request, error: Exception) -> Response:
    refusal = problems.as_refusal(error)
    if request.url.path.startswith(_FOR_PROGRAMS):
        return problems.problem_response(refusal)
    return pages.refusal_page(request, refusal)


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    context: Context = app.state.context
    loop = asyncio.get_running_loop()

    def deliver(topic: str) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(context.listeners.notify, topic)

    context.database.waker.subscribe(deliver)
    _on_terminate(lambda: loop.call_soon_threadsafe(context.listeners.close))
    collector.settle()
    pulse = asyncio.create_task(_show_listening(context))
    yield
    pulse.cancel()


def _on_terminate(action: Callable[[], object]) -> None:
    """uvicorn waits for open requests before it ends the lifespan, too late to end a long poll."""
    if threading.current_thread() is not threading.main_thread():
        return
    uvicorns = {each: signal.getsignal(each) for each in (signal.SIGTERM, signal.SIGINT)}

    def handle(number: int, frame: FrameType | None) -> None:
        if callable(theirs := uvicorns[signal.Signals(number)]):
            theirs(number, frame)
        action()

    for number, handler in uvicorns.items():
        if callable(handler):
            signal.signal(number, handle)


async def _show_listening(context: Context) -> None:
    def record() -> None:
        with context.database.write() as tx:
            silence.record_listening(tx, context.settings)

    while True:
        try:
            await to_thread.run_sync(record)
        except OUTAGES as error:
            log.warning("Cannot write to the database: %s", first_line(error))
        except Exception:  # without this pulse, no silent node is ever given up
            log.exception("Cannot record that the API is listening.")
        await asyncio.sleep(context.settings.pulse_s)
