"""Who a page request is from, and whether a POST really came from one of our own pages."""

import hmac
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated
from urllib.parse import urlsplit

from anyio import to_thread
from fastapi import Depends, Request, Response

from app.identity import tokens
from app.identity.caller import Caller
from app.pages.forms import Posted
from app.platform.database import Tx
from app.platform.errors import Forbidden, Unauthenticated
from app.web import revocation
from app.web.context import Db, base_url, context_of

SESSION_COOKIE = "fairgate_session"
_SAFE_METHODS = ("GET", "HEAD")


@dataclass(frozen=True)
class Visitor:
    caller: Caller
    csrf_token: str


def find_visitor(request: Request, tx: Tx) -> Visitor | None:
    if not hasattr(request.state, "visitor"):
        secret = request.cookies.get(SESSION_COOKIE, "")
        caller = tokens.holder(tx, secret, "session") if secret else None
        csrf_token = hmac.new(secret.encode(), b"csrf", "sha256").hexdigest()
        request.state.visitor = Visitor(caller, csrf_token) if caller else None
    visitor: Visitor | None = request.state.visitor
    return visitor


def _visitor(request: Request, db: Db) -> Visitor:
    def holder() -> Caller | None:
        with db.read() as tx:
            return tokens.holder(tx, request.cookies[SESSION_COOKIE], "session")

    with db.read() as tx:
        if visitor := find_visitor(request, tx):
            revocation.recheck_with(request, lambda: to_thread.run_sync(holder))
            return visitor
    raise Unauthenticated("Sign in to see this page.")


_Known = Annotated[Visitor, Depends(_visitor)]


async def signed_in(request: Request, visitor: _Known, form: Posted) -> Caller:
    """Guards every page but the sign-in ones. A stranger is refused before the body is read."""
    if request.method not in _SAFE_METHODS:
        require_token(form["csrf_token"], visitor.csrf_token)
    return visitor.caller


Who = Annotated[Caller, Depends(signed_in)]


def require_token(given: str, expected: str) -> None:
    if not expected or not hmac.compare_digest(given.encode(errors="replace"), expected.encode()):
        raise Forbidden("That form was out of date, so nothing was done. Open it again, and retry.")


async def same_origin(request: Request) -> None:
    """Programs send neither header. `same-site` will not do: any port of this host is that."""
    if request.method in _SAFE_METHODS:
        return
    public_url = context_of(request).settings.public_url
    # A proxy may change the scheme, and the Host header too, which `public_url` makes up for.
    ours = {_host(url) for url in (str(request.base_url), public_url) if url}
    origin = request.headers.get("origin")
    fetched_from = request.headers.get("sec-fetch-site", "none")
    if fetched_from not in ("same-origin", "none") or (origin and _host(origin) not in ours):
        raise Forbidden(
            "That form was sent from another site, so nothing was done. "
            "If this server is behind a proxy, its admin must set FAIRGATE_PUBLIC_URL."
        )


def _host(url: str) -> tuple[str | None, int | None] | None:
    try:
        parts = urlsplit(url)
        return parts.hostname, None if parts.port in (80, 443) else parts.port
    except ValueError:
        return None


def start_session(
    request: Request,
    tx: Tx,
    caller: Caller,
    response: Response,
    life: timedelta = tokens.SESSION_LIFE,
) -> None:
    if earlier := request.cookies.get(SESSION_COOKIE):
        tokens.discard(tx, earlier)
    secret = tokens.start_session(tx, caller, life)
    set_cookie(request, response, SESSION_COOKIE, secret, life)


def end_session(request: Request, tx: Tx, response: Response) -> None:
    tokens.discard(tx, request.cookies[SESSION_COOKIE])
    set_cookie(request, response, SESSION_COOKIE, "", timedelta())


def set_cookie(
    request: Request, response: Response, name: str, value: str, life: timedelta | None = None
) -> None:
    response.set_cookie(
        name,
        value,
        max_age=None if life is None else int(life.total_seconds()),
        secure=base_url(request).startswith("https:"),
        httponly=True,
        samesite="lax",
    )
