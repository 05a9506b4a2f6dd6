"""A short cut for the busiest request: a small, well-formed `POST /jobs`.

FastAPI's middleware, routing and dependencies cost as much as storing the job does. This takes
such a request straight to the same schema and the same batch. Anything that it does not
recognise, or cannot read, goes on to the ordinary route, which says what is wrong.
"""

import json
import logging
from collections.abc import Callable

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api import access, jobs
from app.api.large_bodies import SMALL_BYTES, again
from app.api.routes import PREFIX
from app.jobs.schemas import JobRequest
from app.platform.database import OUTAGES
from app.platform.errors import Refusal
from app.web import problems, slurm
from app.web.context import Context, Unverified

_PATH = PREFIX + jobs.router.prefix

log = logging.getLogger(__name__)


class ExpressLane:
    def __init__(self, app: ASGIApp, context: Callable[[], Context]) -> None:
        self._app = app
        self._context = context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != _PATH or scope.get("method") != "POST" or scope["query_string"]:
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
            asked = JobRequest.model_validate(json.loads(body))
            submit = Unverified(secret, asked, jobs.idempotency_key(request))
        except (ValueError, RecursionError, Refusal):
            return await self._app(scope, again(body, receive), send)
        try:
            response = jobs.created(await slurm.submit(self._context(), submit))
        except Exception as error:
            if not isinstance(error, (Refusal, *OUTAGES)):
                log.exception("A submission failed.")
            response = problems.problem_response(problems.as_refusal(error))
        return await response(scope, receive, send)
