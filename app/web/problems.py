"""Turns whatever a request raised into a refusal, and a refusal into an RFC 9457 document."""

import logging
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from app.platform.database import OUTAGES
from app.platform.errors import Invalid, Refusal, Throttled, TooLarge, Unavailable, first_line
from app.platform.schemas import invalid

MAX_BODY_BYTES = 8 << 20

log = logging.getLogger(__name__)


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = None
    """The field of the request that is at fault, where one is."""


def too_large() -> TooLarge:
    return TooLarge(f"A request may be at most {MAX_BODY_BYTES >> 20} MiB.")


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestValidationError):
        return _malformed(error)
    if isinstance(error, HTTPException):
        if error.status_code == TooLarge.status:
            return too_large()
        missing = error.status_code == HTTPStatus.NOT_FOUND
        return _with_status(
            error.status_code, "There is nothing here." if missing else error.detail
        )
    if isinstance(error, OUTAGES):
        cause = first_line(error)
        log.error("Storage failed: %s", cause)
        full = "disk is full" in cause or "No space left" in cause
        what = "disk is full" if full else "storage is not answering"
        return Unavailable(f"The server's {what}. Try again shortly.")
    return _with_status(500, "Something went wrong in the server. Its log has the details.")


def headers_for(refusal: Refusal) -> dict[str, str]:
    return {"Retry-After": str(refusal.retry_after_s)} if isinstance(refusal, Throttled) else {}


def problem_response(refusal: Refusal) -> JSONResponse:
    problem = Problem(
        title=refusal.title,
        status=refusal.status,
        detail=refusal.message.encode(errors="replace").decode(),
        field=refusal.field and refusal.field.encode(errors="replace").decode(),
    )
    challenge = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else {}
    return JSONResponse(
        problem.model_dump(exclude_none=True),
        refusal.status,
        headers_for(refusal) | challenge,
        media_type="application/problem+json",
    )


def _with_status(status: int, message: str) -> Refusal:
    refusal = Refusal(message)
    refusal.status, refusal.title = status, HTTPStatus(status).phrase
    return refusal


def _malformed(error: RequestValidationError) -> Invalid:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return Invalid(f"The body is not JSON: {first['ctx']['error']}, at byte {first['loc'][1]}.")
    if tuple(first["loc"]) == ("body",) and first["type"] != "value_error":
        return Invalid(
            "Send a JSON object, with the header Content-Type: application/json. "
            "An empty one, {}, is answered with the fields that it needs."
        )
    return invalid({**each, "loc": each["loc"][1:]} for each in error.errors())
