"""Gathers the pages."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from app.platform.errors import Refusal

router = APIRouter(include_in_schema=False)


def refusal_page(request: Request, refusal: Refusal) -> Response:
    return PlainTextResponse(refusal.message, refusal.status)
