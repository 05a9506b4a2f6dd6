"""Signing in, by password, by single sign-on or by a one-time link, and signing out."""

import re
import secrets
from datetime import timedelta
from urllib.parse import quote, unquote

from fastapi import APIRouter, Request, Response

from app.directory import settings, signing_in
from app.identity import tokens
from app.identity.schemas import PasswordSignIn
from app.pages import access
from app.pages.forms import Form, Posted
from app.pages.rendering import redirect, render
from app.platform.database import Database
from app.platform.errors import NotFound
from app.web.context import Db, base_url, client_address

public = APIRouter()
router = APIRouter()

# There is no session yet to derive a token from, so the form repeats this cookie.
_FORM_COOKIE = "fairgate_sign_in"
_FLOW_COOKIE = "fairgate_oidc"
_FLOW_LIFE = timedelta(minutes=15)
_MAX_KEPT_PATH = 3000  # a cookie holds 4 KB
_CALLBACK = "/sign-in/oidc/callback"
# Browsers read a backslash as a slash and drop tabs, and `//host` is another site.
_LOCAL_PATH = re.compile(r"/(?!/)[^\\\s\x00-\x1f\x7f]{0,4000}")


@public.get("/sign-in")
def show_sign_in(request: Request, db: Db, next: str = "") -> Response:
    with db.read() as tx:
        if access.find_visitor(request, tx):
            return redirect(local_path(next))
    return _password_page(request, db, Form({"next": next}))


@public.post("/sign-in")
def sign_in(request: Request, db: Db, form: Posted) -> Response:
    with form.checking("name", "password"):
        access.require_token(form["csrf_token"], request.cookies.get(_FORM_COOKIE, ""))
        asked = PasswordSignIn(name=form["name"].strip(), password=form["password"])
        caller = signing_in.by_password(db, asked.name, asked.password, client_address(request))
        response = redirect(local_path(form["next"]))
        with db.write() as tx:
            access.start_session(request, tx, caller, response)
        return response
    return _password_page(request, db, form)


@public.get("/sign-in/oidc/start")
def start_oidc(request: Request, db: Db, next: str = "") -> Response:
    form = Form({"next": next})
    with form.checking():
        flow, wanted = secrets.token_urlsafe(32), quote(local_path(next), safe="")
        response = redirect(signing_in.start_oidc(db, flow, callback_url(request)))
        kept = f"{flow}.{wanted if len(wanted) <= _MAX_KEPT_PATH else ''}"
        access.set_cookie(request, response, _FLOW_COOKIE, kept, _FLOW_LIFE)
        return response
    return _password_page(request, db, form)


@public.get(_CALLBACK)
def finish_oidc(
    request: Request, db: Db, state: str = "", code: str = "", error: str = ""
) -> Response:
    flow, _, wanted = request.cookies.get(_FLOW_COOKIE, "").partition(".")
    form = Form({"next": unquote(wanted)})
    with form.checking():
        back = callback_url(request)
        caller, life = signing_in.finish_oidc(db, flow, back, state=state, code=code, error=error)
        response = redirect(local_path(form["next"]))
        with db.write() as tx:
            access.start_session(request, tx, caller, response, life)
        access.set_cookie(request, response, _FLOW_COOKIE, "", timedelta())
        return response
    return _password_page(request, db, form)


def callback_url(request: Request) -> str:
    return base_url(request).rstrip("/") + _CALLBACK


@public.get("/sign-in/{secret}")
def show_link(secret: str, request: Request, db: Db) -> Response:
    """Spends nothing, because mail scanners and chat previews open links too."""
    with db.read() as tx:
        holder = tokens.holder(tx, secret, "link")
        refusal = None if holder else NotFound("This link was used already, or has expired.")
        return render(request, tx, "sign_in_link.html", refusal=refusal, holder=holder)


@public.post("/sign-in/{secret}")
def spend_link(secret: str, request: Request, db: Db) -> Response:
    form = Form()
    response = redirect("/")
    with form.checking(), db.write() as tx:
        access.start_session(request, tx, tokens.spend_link(tx, secret), response)
        return response
    with db.read() as tx:
        return render(request, tx, "sign_in_link.html", form, holder=None)


@router.post("/sign-out")
def sign_out(request: Request, db: Db) -> Response:
    response = redirect("/sign-in")
    with db.write() as tx:
        access.end_session(request, tx, response)
    return response


def _password_page(request: Request, db: Database, form: Form) -> Response:
    token = request.cookies.get(_FORM_COOKIE) or secrets.token_urlsafe(32)
    with db.read() as tx:
        response = render(
            request, tx, "sign_in.html", form, form_token=token, ways=settings.read(tx)
        )
    access.set_cookie(request, response, _FORM_COOKIE, token)
    return response


def local_path(path: str) -> str:
    return path if _LOCAL_PATH.fullmatch(path) else "/"
