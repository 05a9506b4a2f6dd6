"""The API process: REST, the pages and the agents' exchanges in one stateless application."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import uvicorn
from anyio import to_thread
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from app import protocol
from app.api import routes as api
from app.pages import routes as pages
from app.platform.errors import Refusal
from app.platform.resources import STATIC
from app.platform.runtime import Runtime
from app.scheduling import silence
from app.web import problems
from app.web.context import Context
from app.web.guard import Guard

log = logging.getLogger(__name__)

_FOR_PROGRAMS = ("/api/", protocol.PREFIX, "/healthz")


def create_app(runtime: Runtime) -> FastAPI:
    app = FastAPI(
        title="Fairgate",
        version=version("fairgate"),
        openapi_url=f"{api.PREFIX}/openapi.json",
        docs_url=None,  # both reference pages load their scripts from another host
        redoc_url=None,
        max_body_size=problems.MAX_BODY_BYTES,
        lifespan=_lifespan,
    )
    app.state.context = Context(runtime)
    app.include_router(api.router)
    app.include_router(pages.router)
    app.mount("/static", StaticFiles(directory=STATIC), name="static")
    for kind in (Refusal, RequestValidationError, HTTPException, *problems.OUTAGES, Exception):
        app.add_exception_handler(kind, _refuse)
    return app


class Server(uvicorn.Server):
    def __init__(self, runtime: Runtime) -> None:
        app = create_app(runtime)
        self._context: Context = app.state.context
        config = uvicorn.Config(
            Guard(app),
            log_config=None,
            access_log=False,  # sign-in links are secrets in paths
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=5,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._context.listeners.close()
        await super().shutdown(sockets)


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
    pulse = asyncio.create_task(_show_listening(context))
    yield
    pulse.cancel()


async def _show_listening(context: Context) -> None:
    def record() -> None:
        with context.database.write() as tx:
            silence.record_listening(tx, context.settings)

    while True:
        try:
            await to_thread.run_sync(record)
        except problems.OUTAGES as error:
            log.warning("Cannot write to the database: %s", str(error).partition("\n")[0])
        await asyncio.sleep(context.settings.pulse_s)
