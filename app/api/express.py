"""A short cut for the busiest requests: `POST /jobs`, and agents' watches and reports.

FastAPI's middleware, routing and dependencies cost as much as such a request's own work. This
takes a small, well-formed one straight to the same schema and the same batch. Anything that it
does not recognise, or cannot read, goes on to the ordinary route, which says what is wrong.
"""

import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from app import protocol
from app.api import access, agents, jobs
from app.api.large_bodies import SMALL_BYTES, again
from app.api.routes import PREFIX
from app.jobs.schemas import JobRequest
from app.platform.database import OUTAGES
from app.platform.errors import Refusal
from app.web import problems, slurm
from app.web.context import Context, Unverified

_WATCH, _ORDERS = TypeAdapter(protocol.Watch), TypeAdapter(protocol.Orders)
_REPORT: TypeAdapter[protocol.Report] = TypeAdapter(agents.Facts)

log = logging.getLogger(__name__)


class _Lane(NamedTuple):
    read: Callable[[Request, Any], Any]
    """Takes the body's plain values."""
    answer: Callable[[Context, str, Any], Awaitable[Response]]
    """Takes the token, and what `read` made."""


def _read_job(request: Request, plain: Any) -> tuple[JobRequest, str | None]:
    return JobRequest.model_validate(plain), jobs.idempotency_key(request)


async def _submit(context: Context, secret: str, read: tuple[JobRequest, str | None]) -> Response:
    return jobs.created(await slurm.submit(context, Unverified(secret, *read)))


async def _watch(context: Context, secret: str, asked: protocol.Watch) -> Response:
    agent = await access.agent_with(secret, context.find_agent_in_turn)
    orders = await agents.watch(asked, agent, context)
    return Response(_ORDERS.dump_json(orders), media_type="application/json")


async def _report(context: Context, secret: str, facts: protocol.Report) -> Response:
    await agents.report(facts, await access.agent_with(secret, context.find_agent_in_turn), context)
    return Response(status_code=204)


_LANES = {
    PREFIX + jobs.router.prefix: _Lane(_read_job, _submit),
    protocol.WATCH_PATH: _Lane(lambda _, plain: _WATCH.validate_python(plain), _watch),
    protocol.REPORT_PATH: _Lane(lambda _, plain: _REPORT.validate_python(plain), _report),
}


class ExpressLane:
    def __init__(self, app: ASGIApp, context: Callable[[], Context]) -> None:
        self._app = app
        self._context = context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        lane = _LANES.get(scope.get("path", ""))
        if lane is None or scope.get("method") != "POST" or scope["query_string"]:
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        length = request.headers.get("content-length", "")
        plain = request.headers.get("content-type") == "application/json" and length.isdecimal()
        if not plain or int(length) > SMALL_BYTES or not (secret := access.secret_of(request)):
            return await self._app(scope, receive, send)
        try:
            body = await request.body()
        except ClientDisconnect:
            return None
        try:
            asked = lane.read(request, json.loads(body))
        except (ValueError, RecursionError, Refusal):
            return await self._app(scope, again(body, receive), send)
        try:
            response = await lane.answer(self._context(), secret, asked)
        except Exception as error:
            if not isinstance(error, (Refusal, *OUTAGES)):
                log.exception("A request to %s failed.", scope["path"])
            response = problems.problem_response(problems.as_refusal(error))
        return await response(scope, receive, send)
