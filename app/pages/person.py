"""One user, for an admin: their details, how they sign in, and whether they may."""

from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from app.directory import people, settings
from app.directory.schemas import NewLink, Provider
from app.identity import accounts, users
from app.identity.caller import Caller
from app.identity.schemas import UserChange, UserView
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import link, redirect, render
from app.platform.database import Database
from app.web.context import Db

router = APIRouter(prefix="/people/users/{name}")

_FIELDS = ("full_name", "email", "role", "default_account", "unix_name")
_CLEARED = {"full_name": "", "role": "researcher"}


@router.get("")
def show_person(name: str, request: Request, caller: Who, db: Db) -> Response:
    return _page(name, request, caller, db, Form())


@router.post("")
def change_person(name: str, request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("change users here")
    with form.checking(*_FIELDS), db.write() as tx:
        shown = _shown(users.get_user(tx, caller, name))
        typed = {key: form[key].strip() for key in _FIELDS if key in form.values}
        changed: dict[str, Any] = {
            key: text or _CLEARED.get(key) for key, text in typed.items() if text != shown[key]
        }
        if changed:
            users.change_user(tx, caller, name, UserChange(**changed))
        return _done(name, "saved")
    return _page(name, request, caller, db, form)


@router.post("/identities/{provider}")
def link_person(
    name: str, provider: Provider, request: Request, caller: Who, db: Db, form: Posted
) -> Response:
    caller.require_admin("link users")
    field = f"{provider}_subject"
    with form.checking(aliases={"subject": field}), db.write() as tx:
        people.link_user(tx, caller, name, provider, NewLink(subject=form[field].strip() or None))
        return _done(name, "linked")
    return _page(name, request, caller, db, form)


@router.post("/identities/{provider}/unlink")
def unlink_person(name: str, provider: Provider, caller: Who, db: Db) -> Response:
    with db.write() as tx:
        people.unlink_user(tx, caller, name, provider)
    return _done(name, "unlinked")


@router.post("/{step}")
def set_access(
    name: str, step: Literal["disable", "enable"], request: Request, caller: Who, db: Db
) -> Response:
    caller.require_admin("disable and enable users")
    form = Form()
    with form.checking(), db.write() as tx:
        users.change_user(tx, caller, name, UserChange(disabled=step == "disable"))
        return _done(name, f"{step}d")
    return _page(name, request, caller, db, form)


def _done(name: str, what: str) -> Response:
    return redirect(link(f"/people/users/{name}", done=what))


def _shown(user: UserView) -> dict[str, str]:
    return {key: getattr(user, key) or "" for key in _FIELDS}


def _page(name: str, request: Request, caller: Caller, db: Database, form: Form) -> Response:
    caller.require_admin("see users here")
    with db.read() as tx:
        user = users.get_user(tx, caller, name)
        form.values = _shown(user) | form.values
        linked = {each.provider: each for each in people.list_links(tx, caller, name)}
        spec = settings.read(tx)
        return render(
            request,
            tx,
            "person.html",
            form,
            user=user,
            role_is_mapped=users.require(tx, name).role_by_hand is not None,
            labs=[each.name for each in accounts.list_accounts(tx) if not each.closed],
            linked=linked,
            providers=[each for each in ("oidc", "ldap") if spec.provider(each) or each in linked],
        )
