"""Users and their roles."""

from collections.abc import Sequence

from sqlalchemy import delete, func, or_, select, update
from sqlmodel import select as select_model

from app.identity import accounts as account_service
from app.identity import audit
from app.identity.caller import RANKS, Caller
from app.identity.models import User, accounts, identities, memberships, tokens, users
from app.identity.schemas import UserChange, UserSpec, UserView
from app.platform import counters
from app.platform.database import Record, Tx, chunks
from app.platform.errors import Conflict, Forbidden, Invalid, NotFound
from app.platform.schemas import Page, page_of

_OWN_FIELDS = {"full_name", "email", "default_account"}


def find(tx: Tx, name: str) -> User | None:
    return tx.exec(select_model(User).where(User.name == name)).first()


def require(tx: Tx, name: str) -> User:
    if user := find(tx, name):
        return user
    raise NotFound(f"There is no user {name}.")


def list_users(
    tx: Tx, caller: Caller, limit: int, cursor: str | None = None, search: str = ""
) -> Page[UserView]:
    caller.require_admin("list users")
    query = select(users).order_by(users.c.name).limit(limit + 1)
    if search:
        columns = users.c["name", "full_name", "email", "unix_name"]
        query = query.where(or_(*(each.icontains(search, autoescape=True) for each in columns)))
    if cursor:
        query = query.where(users.c.name > cursor)
    rows, following = page_of(tx.run(query).all(), limit, lambda row: row.name)
    return Page(items=_views(tx, rows), next=following)


def get_user(tx: Tx, caller: Caller, name: str) -> UserView:
    if name != caller.name:
        caller.require_admin("see another user's details")
    for view in _views(tx, tx.run(select(users).where(users.c.name == name)).all()):
        return view
    raise NotFound(f"There is no user {name}.")


def create_user(
    tx: Tx,
    caller: Caller,
    spec: UserSpec,
    account_names: Sequence[str] = (),
    password_hash: str | None = None,
) -> UserView:
    caller.require_admin("create users")
    if password_hash:
        caller.require_lasting("set passwords")
    tx.lock("identity")
    if find(tx, spec.name):
        raise Conflict(f"There is already a user {spec.name}.", field="name")
    fields = spec.model_dump(include=set(UserSpec.model_fields))
    user = User(**fields, password_hash=password_hash, created_at=tx.now)
    tx.add(user)
    tx.flush()
    for name in account_names:
        account_service.join(tx, account_service.named_in(tx, name, "accounts").id, user.id)
    _set_default_account(tx, caller, user, spec.default_account)
    audit.record(tx, caller, "user.create", spec.name, **fields, accounts=list(account_names))
    return get_user(tx, caller, spec.name)


def change_user(tx: Tx, caller: Caller, name: str, change: UserChange) -> UserView:
    given = change.model_dump(exclude_unset=True)
    if name != caller.name:
        caller.require_admin("change another user")
    elif not caller.is_admin and (reserved := sorted(given.keys() - _OWN_FIELDS)):
        raise Forbidden(f"Only an admin may change {reserved[0]}.", field=reserved[0])
    tx.lock("identity")
    user = require(tx, name)
    was_admin = user.role == "admin" and not user.disabled
    if RANKS.index(given.get("role", user.role)) > RANKS.index(user.role):
        caller.require_lasting("raise a user's role")
    if user.disabled and given.get("disabled") is False:
        caller.require_lasting("enable a user")
        # Or their long absence would disable them again.
        tx.run(update(identities).filter_by(user_id=user.id, provider="oidc").values(seen_at=None))
    if given.get("role", user.role) != user.role:
        user.role_by_hand = None
    if "disabled" in given:  # an admin's word stands, whatever the directory says later
        tx.run(update(identities).filter_by(user_id=user.id).values(gone=False))
    for field, value in given.items():
        if field == "default_account":
            _set_default_account(tx, caller, user, value)
        else:
            setattr(user, field, value)
    if was_admin and not count_admins(tx):
        raise Conflict(f"{name} is the only admin. Make someone else an admin first.")
    if user.disabled:
        disable(tx, user)
    audit.record(tx, caller, "user.change", name, **given)
    return get_user(tx, caller, name)


def disable(tx: Tx, user: User) -> None:
    """Their credentials go too, so that enabling the user again does not revive a stolen one."""
    user.disabled = True
    tx.run(delete(tokens).where(tokens.c.user_id == user.id))


def count_admins(tx: Tx) -> int:
    query = select(func.count()).where(users.c.role == "admin", ~users.c.disabled)
    return int(tx.run(query).scalar_one())


def _set_default_account(tx: Tx, caller: Caller, user: User, name: str | None) -> None:
    counters.outdate(tx, "accounts")
    if name is None:
        user.default_account_id = None
        return
    account = account_service.named_in(tx, name, "default_account")
    if caller.is_admin:
        account_service.join(tx, account.id, user.id)
    elif name not in get_user(tx, caller, user.name).accounts:
        raise Invalid(f"You are not a member of {name}.", field="default_account")
    user.default_account_id = account.id


def _views(tx: Tx, rows: Sequence[Record]) -> list[UserView]:
    joined: dict[int, list[Record]] = {row.id: [] for row in rows}
    providers: dict[int, list[str]] = {row.id: [] for row in rows}
    for some in chunks(joined):
        linked = select(identities.c.user_id, identities.c.provider).order_by("provider")
        for link in tx.run(linked.where(identities.c.user_id.in_(some))):
            providers[link.user_id].append(link.provider)
        query = select(memberships, accounts.c.name).join_from(memberships, accounts)
        query = query.order_by(accounts.c.name)
        for membership in tx.run(query.where(memberships.c.user_id.in_(some))):
            joined[membership.user_id].append(membership)
    views = []
    for row in rows:
        names = {each.account_id: each.name for each in joined[row.id]}
        views.append(
            UserView(
                **row._mapping,
                default_account=names.get(row.default_account_id, next(iter(names.values()), None)),
                accounts=list(names.values()),
                pi_of=[each.name for each in joined[row.id] if each.is_pi],
                has_password=row.password_hash is not None,
                signs_in_with=providers[row.id],
            )
        )
    return views
