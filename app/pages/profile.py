"""A user's own default account, password and API tokens."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from app.identity import passwords, scopes, tokens, users
from app.identity.caller import Caller
from app.identity.schemas import IssuedToken, NewToken, PasswordChange, UserChange
from app.pages import access
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import link, redirect, render
from app.platform.database import Database
from app.platform.tables import MAX_ID
from app.web.context import Db, base_url, client_address

router = APIRouter(prefix="/profile")


@router.get("")
def show_profile(request: Request, caller: Who, db: Db) -> Response:
    return _page(request, caller, db, Form())


@router.post("/account")
def choose_account(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    with form.checking("default_account"), db.write() as tx:
        change = UserChange(default_account=form["default_account"] or None)
        users.change_user(tx, caller, caller.name, change)
        return redirect(link("/profile", done="account"))
    return _page(request, caller, db, form)


@router.post("/password")
def set_password(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    with form.checking("password", "current_password"):
        current = form["current_password"] or None
        change = PasswordChange(password=form["password"], current_password=current)
        passwords.set_password(db, caller, caller.name, change, client_address(request))
        response = redirect(link("/profile", done="password"))
        with db.write() as tx:  # this browser's session has just ended with the rest
            access.start_session(request, tx, caller, response)
        return response
    return _page(request, caller, db, form)


@router.post("/tokens")
def create_token(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    """Answers with the page, since a redirect could only carry the secret in its address."""
    with form.checking("name", "scope", "expires_in_s"):
        asked = NewToken.model_validate(form.filled("name", "scope", "expires_in_s"))
        with db.write() as tx:
            issued = tokens.create_api_token(tx, caller, asked)
        return _page(request, caller, db, Form(), issued)
    return _page(request, caller, db, form)


@router.post("/tokens/{id}/revoke")
def revoke_token(id: Annotated[int, Path(ge=1, le=MAX_ID)], caller: Who, db: Db) -> Response:
    with db.write() as tx:
        tokens.revoke_api_token(tx, caller, id)
    return redirect(link("/profile", done="revoked"))


def _page(
    request: Request, caller: Caller, db: Database, form: Form, issued: IssuedToken | None = None
) -> Response:
    with db.read() as tx:
        me = users.get_user(tx, caller, caller.name)
        form.values.setdefault("default_account", me.default_account or "")
        form.values.setdefault("scope", "full")
        return render(
            request,
            tx,
            "profile.html",
            form,
            me=me,
            tokens=tokens.list_api_tokens(tx, caller),
            issued=issued,
            meanings=scopes.MEANINGS,
            base_url=base_url(request).rstrip("/"),
            min_password_length=passwords.MIN_LENGTH,
        )
