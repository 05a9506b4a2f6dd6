from typing import Annotated

from fastapi import APIRouter, Path, Query, Request

from app.api.access import Cursor, Limit, Who
from app.directory import signing_in
from app.identity import accounts, passwords, tokens, users
from app.identity.schemas import (
    AccountChange,
    AccountSpec,
    AccountView,
    IssuedToken,
    NewToken,
    NewUser,
    PasswordChange,
    PasswordSignIn,
    SignInLink,
    TokenView,
    UserChange,
    UserView,
)
from app.platform.schemas import DEFAULT_LIMIT, Page, slice_page
from app.platform.tables import MAX_ID
from app.web.context import Db, base_url, client_address

router = APIRouter(tags=["people"])
public = APIRouter(tags=["people"])


@public.post("/sign-in", status_code=201)
def sign_in(asked: PasswordSignIn, request: Request, db: Db) -> IssuedToken:
    """Trades a name and password, local or LDAP, for a new API token."""
    caller = signing_in.by_password(db, asked.name, asked.password, client_address(request))
    with db.write() as tx:
        return tokens.create_api_token(tx, caller, NewToken(name=asked.token_name or "API token"))


@router.get("/me")
def get_me(caller: Who, db: Db) -> UserView:
    """The user whose token this is."""
    with db.read() as tx:
        return users.get_user(tx, caller, caller.name)


@router.get("/users")
def list_users(
    caller: Who,
    db: Db,
    search: Annotated[str, Query(max_length=200)] = "",
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[UserView]:
    """`search` is any part of a name, full name, e-mail address or Unix name."""
    with db.read() as tx:
        return users.list_users(tx, caller, limit, cursor, search)


@router.post("/users", status_code=201)
def create_user(new: NewUser, caller: Who, db: Db) -> UserView:
    """Without a `password`, the user needs a sign-in link."""
    caller.require_admin("create users")
    hashed = None if new.password is None else passwords.hash_password(new.password)
    with db.write() as tx:
        return users.create_user(tx, caller, new, new.accounts, hashed)


@router.get("/users/{name}")
def get_user(name: str, caller: Who, db: Db) -> UserView:
    """Yourself or, for an admin, anyone."""
    with db.read() as tx:
        return users.get_user(tx, caller, name)


@router.patch("/users/{name}")
def change_user(name: str, change: UserChange, caller: Who, db: Db) -> UserView:
    """Users may change their own `full_name`, `email` and `default_account`."""
    with db.write() as tx:
        return users.change_user(tx, caller, name, change)


@router.put("/users/{name}/password", status_code=204)
def set_password(name: str, change: PasswordChange, caller: Who, request: Request, db: Db) -> None:
    """Also signs the user out of every browser."""
    passwords.set_password(db, caller, name, change, client_address(request))


@router.post("/users/{name}/sign-in-link", status_code=201)
def create_sign_in_link(name: str, caller: Who, request: Request, db: Db) -> SignInLink:
    """Good once, for a day. Opening it spends nothing; the button on its page does."""
    with db.write() as tx:
        return tokens.create_link(tx, caller, name, base_url(request))


@router.get("/tokens")
def list_tokens(
    caller: Who, db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[TokenView]:
    """Your own, without their secrets."""
    with db.read() as tx:
        return slice_page(tokens.list_api_tokens(tx, caller), limit, cursor)


@router.post("/tokens", status_code=201)
def create_token(caller: Who, db: Db, new: NewToken | None = None) -> IssuedToken:
    """Needs a token of full scope, which the new one cannot outlive."""
    with db.write() as tx:
        return tokens.create_api_token(tx, caller, new or NewToken())


@router.delete("/tokens/{id}", status_code=204)
def revoke_token(id: Annotated[int, Path(ge=1, le=MAX_ID)], caller: Who, db: Db) -> None:
    """A token of any scope may revoke itself."""
    with db.write() as tx:
        tokens.revoke_api_token(tx, caller, id)


@router.get("/accounts")
def list_accounts(db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None) -> Page[AccountView]:
    """Every account, with its members and PIs."""
    with db.read() as tx:
        return slice_page(accounts.list_accounts(tx), limit, cursor)


@router.post("/accounts", status_code=201)
def create_account(spec: AccountSpec, caller: Who, db: Db) -> AccountView:
    """A PI may add one under an account that they run."""
    with db.write() as tx:
        return accounts.create_account(tx, caller, spec)


@router.get("/accounts/{name}")
def get_account(name: str, db: Db) -> AccountView:
    """One account, with its members and PIs."""
    with db.read() as tx:
        return accounts.get_account(tx, name)


@router.patch("/accounts/{name}")
def change_account(name: str, change: AccountChange, caller: Who, db: Db) -> AccountView:
    """Fields that are left out stay as they are."""
    with db.write() as tx:
        return accounts.change_account(tx, caller, name, change)
