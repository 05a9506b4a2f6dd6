"""The account tree and its members."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from sqlalchemy import Select, bindparam, delete, select, update
from sqlmodel import select as select_model

from app.identity import audit, standing
from app.identity.caller import Caller
from app.identity.models import Account, Parentage, accounts, member_caps, memberships, users
from app.identity.schemas import AccountChange, AccountSpec, AccountView
from app.platform import counters
from app.platform.database import Tx
from app.platform.errors import Conflict, Forbidden, Invalid, NotFound, suggest

_FOR_ADMINS = ("suspended", "expires_at")


def _with_all_below(tops: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
    tree = tops.cte(recursive=True)
    tree = tree.union(select(accounts.c.id).join(tree, accounts.c.parent_id == tree.c.id))
    return select(tree.c.id)


_NAMED = select_model(Account).where(accounts.c.name == bindparam("name"))
_BELOW = _with_all_below(select(accounts.c.id).where(accounts.c.id == bindparam("top")))
_RUN_BY = _with_all_below(
    select(memberships.c.account_id.label("id")).where(
        memberships.c.user_id == bindparam("user"), memberships.c.is_pi
    )
)


def find(tx: Tx, name: str) -> Account | None:
    return tx.once(("account", name), lambda: tx.exec(_NAMED, params={"name": name}).first())


def named_in(tx: Tx, name: str, field: str) -> Account:
    """The account that a field of a request names."""
    if account := find(tx, name):
        return account
    known = tx.run(select(accounts.c.name)).scalars()
    raise Invalid(f"There is no account {name}.{suggest(name, known)}", field=field)


def list_accounts(tx: Tx, name: str | None = None) -> list[AccountView]:
    parent = accounts.alias()
    query = (
        select(accounts, parent.c.name.label("parent"))
        .outerjoin(parent, parent.c.id == accounts.c.parent_id)
        .order_by(accounts.c.name)
    )
    people = select(memberships, users.c.name).join_from(memberships, users).order_by(users.c.name)
    if name is not None:
        query = query.where(accounts.c.name == name)
        people = people.join(accounts, accounts.c.id == memberships.c.account_id)
        people = people.where(accounts.c.name == name)
    views = {row.id: AccountView(**row._mapping, members=[], pis=[]) for row in tx.run(query)}
    for person in tx.run(people):
        if view := views.get(person.account_id):
            view.members.append(person.name)
            if person.is_pi:
                view.pis.append(person.name)
    return list(views.values())


def require(tx: Tx, name: str) -> Account:
    """The account that an address names."""
    try:
        return named_in(tx, name[:80], "")
    except Invalid as error:
        raise NotFound(error.message) from None


def below(tx: Tx, account_id: int) -> list[int]:
    """It, and all under it."""
    top = {"top": account_id}
    return tx.once(("below", account_id), lambda: sorted(tx.run(_BELOW, top).scalars()))


def require_pi(tx: Tx, caller: Caller, account: Account, action: str) -> set[int]:
    """Returns all that the caller runs as a PI."""
    runs = run_by(tx, caller.id)
    if not caller.is_admin and account.id not in runs:
        raise Forbidden(f"Only a PI of {account.name} or an admin may {action}.")
    return runs


def require_pi_above(tx: Tx, caller: Caller, account: Account, action: str) -> None:
    if not caller.is_admin and account.parent_id not in run_by(tx, caller.id):
        raise Forbidden(f"Only an admin, or a PI of an account above {account.name}, may {action}.")


def authority(tx: Tx, caller: Caller, account: Account) -> int | None:
    """The highest account over this one that the caller runs, or None for an admin."""
    if caller.is_admin:
        return None
    runs = run_by(tx, caller.id)
    return [each.id for each in _upward(tx, account) if each.id in runs][-1]


def may_reopen(tx: Tx, caller: Caller, account: Account) -> bool:
    return caller.is_admin or account.closed_from in run_by(tx, caller.id)


def get_account(tx: Tx, name: str) -> AccountView:
    for view in list_accounts(tx, name):
        return view
    raise NotFound(f"There is no account {name}.")


def run_by(tx: Tx, user_id: int) -> set[int]:
    """The accounts that a user is a PI of, and all below them."""
    user = {"user": user_id}
    return set(tx.once(("run by", user_id), lambda: tx.run(_RUN_BY, user).scalars().all()))


def create_account(tx: Tx, caller: Caller, spec: AccountSpec) -> AccountView:
    tx.lock("identity")
    if not caller.is_admin:
        if not spec.parent or spec.suspended or spec.expires_at:
            caller.require_admin("create a top-level, suspended or expiring account")
        require_pi(tx, caller, named_in(tx, spec.parent or "", "parent"), "add accounts under it")
    if find(tx, spec.name):
        raise Conflict(f"There is already an account {spec.name}.", field="name")
    parent_id = named_in(tx, spec.parent, "parent").id if spec.parent else None
    account = Account(
        name=spec.name,
        description=spec.description,
        parent_id=parent_id,
        shares=spec.shares,
        suspended=spec.suspended,
        expires_at=spec.expires_at,
        closed=spec.closed,
        created_at=tx.now,
    )
    tx.add(account)
    tx.flush()
    if spec.closed:
        account.closed_from = authority(tx, caller, account)
    tx.add(Parentage(account_id=account.id, parent_id=parent_id, since=tx.now))
    _set_people(tx, caller, account, spec.members, spec.pis)
    detail = spec.model_dump(mode="json", exclude={"name"})
    audit.record(tx, caller, "account.create", spec.name, **detail)
    standing.changed(tx)
    return get_account(tx, spec.name)


def change_account(tx: Tx, caller: Caller, name: str, change: AccountChange) -> AccountView:
    tx.lock("identity")
    before = get_account(tx, name)
    account = named_in(tx, name, "name")
    given = change.model_dump(exclude_unset=True)
    if not caller.is_admin:
        changes = {field: new for field, new in given.items() if new != getattr(before, field)}
        if not set(before.pis) <= {*given.get("members", before.pis), *given.get("pis", ())}:
            changes["pis"] = []
        _check_pi_may(tx, caller, account, changes)
    plain = ("description", "shares", "suspended", "expires_at", "closed")
    account.sqlmodel_update({name: given[name] for name in plain if name in given})
    # One from higher up who closes it again takes the closure over.
    if change.closed and (not before.closed or may_reopen(tx, caller, account)):
        account.closed_from = authority(tx, caller, account)
    if given.get("parent", before.parent) != before.parent:
        _move(tx, account, change.parent)
    if "members" in given or "pis" in given:
        members = given.get("members", before.members)
        pis = given.get("pis", [pi for pi in before.pis if pi in members])
        _set_people(tx, caller, account, members, pis)
    audit.record(
        tx, caller, "account.change", name, **change.model_dump(mode="json", exclude_unset=True)
    )
    standing.changed(tx)
    return get_account(tx, name)


def join(tx: Tx, account_id: int, *user_ids: int) -> None:
    if rows := [{"account_id": account_id, "user_id": each, "is_pi": False} for each in user_ids]:
        tx.run(tx.upsert(memberships).on_conflict_do_nothing(), rows)
        counters.outdate(tx, "accounts")


def admit(tx: Tx, caller: Caller, account: Account, user_ids: Collection[int]) -> None:
    """A PI who adds a member does not thereby become the one whom that user's jobs charge."""
    if not caller.is_admin:
        theirs = select(accounts.c.id).join_from(accounts, memberships)
        theirs = theirs.where(memberships.c.user_id == users.c.id).correlate(users)
        first = theirs.where(~accounts.c.closed).order_by(accounts.c.name).limit(1)
        undecided = (users.c.id.in_(user_ids), users.c.default_account_id.is_(None))
        tx.run(update(users).where(*undecided).values(default_account_id=first.scalar_subquery()))
    join(tx, account.id, *user_ids)


def expel(tx: Tx, account: Account, user_ids: Collection[int]) -> None:
    for table in (memberships, member_caps) if user_ids else ():
        tx.run(delete(table).where(table.c.account_id == account.id, table.c.user_id.in_(user_ids)))
    homed = (users.c.default_account_id == account.id, users.c.id.in_(user_ids))
    tx.run(update(users).where(*homed).values(default_account_id=None))


def _upward(tx: Tx, account: Account | None) -> Iterator[Account]:
    while account is not None:
        yield account
        account = tx.get(Account, account.parent_id) if account.parent_id else None


def _move(tx: Tx, account: Account, parent_name: str | None) -> None:
    parent = named_in(tx, parent_name, "parent") if parent_name else None
    if any(above.id == account.id for above in _upward(tx, parent)):
        where = "itself" if parent_name == account.name else f"{parent_name}, which is below it"
        raise Invalid(
            f"{account.name} cannot go under {where}. Choose another parent.", field="parent"
        )
    account.parent_id = parent.id if parent else None
    tx.add(Parentage(account_id=account.id, parent_id=account.parent_id, since=tx.now))


def _check_pi_may(tx: Tx, caller: Caller, account: Account, changes: Mapping[str, Any]) -> None:
    """A PI manages the people of their own account, and all else only of those below it."""
    runs = require_pi(tx, caller, account, "change it")
    for field in changes:
        if field in _FOR_ADMINS:
            raise Forbidden(f"Only an admin may set an account's {field}.", field=field)
        if field not in ("description", "members"):
            require_pi_above(tx, caller, account, f"set its {field}")
    if changes.get("closed") is False and not may_reopen(tx, caller, account):
        message = f"{account.name} was closed by an admin or a PI above you. Ask them."
        raise Forbidden(message, field="closed")
    parent = changes.get("parent", "")
    if parent is None or (parent and named_in(tx, parent, "parent").id not in runs):
        raise Forbidden("A PI may move an account only within those that they run.", field="parent")
    if parent:
        staying = {each.id for each in _upward(tx, named_in(tx, parent, "parent"))}
        for above in _upward(tx, account):
            left_behind = above.id != account.id and above.id not in staying
            if left_behind and (bar := _bar_from_above(tx, above, runs)):
                message = f"That would take it out from under {above.name}'s {bar}, set from above."
                raise Forbidden(message, field="parent")


def _bar_from_above(tx: Tx, account: Account, runs: Collection[int]) -> str | None:
    """What limits an account and all below it, and cannot be lifted by one who runs these."""
    budget = standing.budgets_by_account(tx).get(account.name)
    bars = {
        "closure": account.closed and account.closed_from not in runs,
        "suspension": account.suspended,
        "expiry": account.expires_at,
        "budget": budget and budget.set_from not in runs,
    }
    return next((name for name, holds in bars.items() if holds), None)


def _set_people(
    tx: Tx, caller: Caller, account: Account, members: Collection[str], pis: Collection[str]
) -> None:
    names = {*members, *pis}
    query = select(users.c.name, users.c.id).where(users.c.name.in_(names))
    ids = {row.name: row.id for row in tx.run(query)}
    for name in sorted(names - ids.keys()):
        field = "pis" if name in pis else "members"
        raise Invalid(f"There is no user {name}. Create the user first.", field=field)
    here = memberships.c.account_id == account.id
    present = set(tx.run(select(memberships.c.user_id).where(here)).scalars())
    expel(tx, account, present - set(ids.values()))
    admit(tx, caller, account, set(ids.values()) - present)
    is_pi = memberships.c.user_id.in_([ids[name] for name in pis])
    # Whoever is made a PI by hand is no longer the directory's to remove.
    tx.run(update(memberships).where(here, is_pi, ~memberships.c.is_pi).values(mapped=False))
    changed = memberships.c.is_pi != is_pi
    tx.run(update(memberships).where(here, changed).values(is_pi=is_pi, pi_mapped=False))
