"""Users and the account tree, for admins."""

from collections import defaultdict
from collections.abc import Sequence

from fastapi import APIRouter, Request, Response

from app.identity import accounts, standing, tokens, users
from app.identity.caller import Caller
from app.identity.schemas import AccountChange, AccountView, SignInLink, UserSpec
from app.inventory import site
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import redirect, render
from app.platform.database import Database, Tx
from app.web.context import Db, base_url

router = APIRouter(prefix="/people")

PAGE_SIZE = 100

_USER_FIELDS = ("name", "full_name", "email", "role", "default_account", "unix_name")


@router.get("")
def show_people(request: Request, caller: Who, db: Db) -> Response:
    return _page(request, caller, db)


@router.post("")
def add_user(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    """A new user has no password, so the answer holds the link that lets them in."""
    caller.require_admin("create users")
    with form.checking(*_USER_FIELDS):
        spec = UserSpec.model_validate(form.filled(*_USER_FIELDS))
        with db.write() as tx:
            users.create_user(tx, caller, spec)
            made = tokens.create_link(tx, caller, spec.name, base_url(request))
        return _page(request, caller, db, issued=(spec.name, made))
    return _page(request, caller, db, form)


@router.post("/{name}/sign-in-link")
def create_link(name: str, request: Request, caller: Who, db: Db) -> Response:
    with db.write() as tx:
        made = tokens.create_link(tx, caller, name, base_url(request))
    return _page(request, caller, db, issued=(name, made))


@router.post("/standing")
def set_standing(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    """Suspends an account or lets it run again, and sets or clears its expiry."""
    caller.require_admin("change accounts")
    with form.checking("expires_at"), db.write() as tx:
        typed = form["expires_at"].strip()
        expires_at = site.read_moment(tx, typed, "expires_at") if typed else None
        change = AccountChange(suspended=bool(form["suspended"]), expires_at=expires_at)
        accounts.change_account(tx, caller, form["account"], change)
        return redirect("/people#accounts")
    return _page(request, caller, db, form)


def _standing_form(tx: Tx, name: str) -> Form:
    account = accounts.get_account(tx, name)
    at = account.expires_at and account.expires_at.astimezone(site.zone(tx))
    expiry = f"{at:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00") if at else ""
    return Form({"account": name, "suspended": "1" * account.suspended, "expires_at": expiry})


def _page(
    request: Request,
    caller: Caller,
    db: Database,
    form: Form | None = None,
    issued: tuple[str, SignInLink] | None = None,
) -> Response:
    with db.read() as tx:
        search = request.query_params.get("search", "").strip()[:200]
        page = users.list_users(tx, caller, PAGE_SIZE, request.query_params.get("cursor"), search)
        tree = _in_tree_order(accounts.list_accounts(tx))
        if form is None and (name := request.query_params.get("account")):
            form = _standing_form(tx, name)
        return render(
            request,
            tx,
            "people.html",
            form,
            page=page,
            tree=tree,
            standings=standing.load(tx),
            issued=issued,
        )


def _in_tree_order(listed: Sequence[AccountView]) -> list[tuple[int, AccountView]]:
    """Each account after its parent, with its depth."""
    children = defaultdict(list)
    for account in reversed(listed):
        children[account.parent].append(account)
    ordered = []
    stack = [(0, account) for account in children[None]]
    while stack:
        depth, account = stack.pop()
        ordered.append((depth, account))
        stack += [(depth + 1, child) for child in children[account.name]]
    return ordered
