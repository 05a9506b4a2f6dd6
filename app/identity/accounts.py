"""The account tree and its members."""

from collections.abc import Collection

from sqlalchemy import delete, select, update
from sqlmodel import select as select_model

from app.identity import audit, standing
from app.identity.caller import Caller
from app.identity.models import Account, Parentage, accounts, memberships, users
from app.identity.schemas import AccountChange, AccountSpec, AccountView
from app.platform.database import Tx
from app.platform.errors import Conflict, Invalid, NotFound, suggest


def find(tx: Tx, name: str) -> Account | None:
    return tx.exec(select_model(Account).where(Account.name == name)).first()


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


def get_account(tx: Tx, name: str) -> AccountView:
    for view in list_accounts(tx, name):
        return view
    raise NotFound(f"There is no account {name}.")


def run_by(tx: Tx, user_id: int) -> set[int]:
    """The accounts that a user is a PI of, and all below them."""
    tree = (
        select(memberships.c.account_id.label("id"))
        .where(memberships.c.user_id == user_id, memberships.c.is_pi)
        .cte(recursive=True)
    )
    tree = tree.union(select(accounts.c.id).join(tree, accounts.c.parent_id == tree.c.id))
    return set(tx.run(select(tree.c.id)).scalars())


def create_account(tx: Tx, caller: Caller, spec: AccountSpec) -> AccountView:
    caller.require_admin("create accounts")
    tx.lock("identity")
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
        created_at=tx.now,
    )
    tx.add(account)
    tx.flush()
    tx.add(Parentage(account_id=account.id, parent_id=parent_id, since=tx.now))
    _set_people(tx, account, spec.members, spec.pis)
    detail = spec.model_dump(mode="json", exclude={"name"})
    audit.record(tx, caller, "account.create", spec.name, **detail)
    standing.changed(tx)
    return get_account(tx, spec.name)


def change_account(tx: Tx, caller: Caller, name: str, change: AccountChange) -> AccountView:
    caller.require_admin("change accounts")
    tx.lock("identity")
    before = get_account(tx, name)
    account = named_in(tx, name, "name")
    given = change.model_dump(exclude_unset=True)
    plain = ("description", "shares", "suspended", "expires_at")
    account.sqlmodel_update({name: given[name] for name in plain if name in given})
    if given.get("parent", before.parent) != before.parent:
        _move(tx, account, change.parent)
    if "members" in given or "pis" in given:
        members = given.get("members", before.members)
        pis = given.get("pis", [pi for pi in before.pis if pi in members])
        _set_people(tx, account, members, pis)
    audit.record(
        tx, caller, "account.change", name, **change.model_dump(mode="json", exclude_unset=True)
    )
    standing.changed(tx)
    return get_account(tx, name)


def join(tx: Tx, account_id: int, user_id: int) -> None:
    row = {"account_id": account_id, "user_id": user_id, "is_pi": False}
    tx.run(tx.upsert(memberships).values(row).on_conflict_do_nothing())


def _move(tx: Tx, account: Account, parent_name: str | None) -> None:
    parent = named_in(tx, parent_name, "parent") if parent_name else None
    above = parent
    while above is not None:
        if above.id == account.id:
            where = "itself" if above is parent else f"{parent_name}, which is below it"
            raise Invalid(
                f"{account.name} cannot go under {where}. Choose another parent.", field="parent"
            )
        above = tx.get(Account, above.parent_id) if above.parent_id else None
    account.parent_id = parent.id if parent else None
    tx.add(Parentage(account_id=account.id, parent_id=account.parent_id, since=tx.now))


def _set_people(tx: Tx, account: Account, members: Collection[str], pis: Collection[str]) -> None:
    names = {*members, *pis}
    query = select(users.c.name, users.c.id).where(users.c.name.in_(names))
    ids = {row.name: row.id for row in tx.run(query)}
    for name in sorted(names - ids.keys()):
        field = "pis" if name in pis else "members"
        raise Invalid(f"There is no user {name}. Create the user first.", field=field)
    tx.run(delete(memberships).where(memberships.c.account_id == account.id))
    tx.insert_all(
        memberships,
        [{"account_id": account.id, "user_id": ids[n], "is_pi": n in pis} for n in names],
    )
    tx.run(
        update(users)
        .where(users.c.default_account_id == account.id, users.c.name.not_in(names))
        .values(default_account_id=None)
    )
