"""A lab's members one at a time, each with optional caps. Its PIs and admins manage them."""

from sqlalchemy import delete, select, update

from app.identity import accounts, audit, standing
from app.identity import users as user_service
from app.identity.caller import Caller
from app.identity.models import Account, member_caps, memberships, users
from app.identity.schemas import Caps, MemberChange, MemberView
from app.platform.database import Tx
from app.platform.errors import NotFound


def list_members(tx: Tx, name: str) -> list[MemberView]:
    account = accounts.require(tx, name)
    its_caps = (member_caps.c.account_id == account.id) & (member_caps.c.user_id == users.c.id)
    query = (
        select(
            users.c.name.label("user"),
            memberships.c.is_pi.label("pi"),
            *member_caps.c[tuple(Caps.model_fields)],
        )
        .join_from(memberships, users)
        .outerjoin(member_caps, its_caps)
        .where(memberships.c.account_id == account.id)
    )
    return [MemberView(**row._mapping) for row in tx.run(query.order_by(users.c.name))]


def set_member(
    tx: Tx, caller: Caller, name: str, user_name: str, change: MemberChange
) -> MemberView:
    """Adds the user, if they are not yet a member."""
    account, old = _find(tx, caller, name, user_name)
    user_id = user_service.require(tx, user_name).id
    given = change.model_dump(exclude_unset=True)
    if given.get("pi", bool(old and old.pi)) != bool(old and old.pi):
        accounts.require_pi_above(tx, caller, account, "choose its PIs")
    accounts.admit(tx, caller, account, [user_id])
    key = {"account_id": account.id, "user_id": user_id}
    own = update(memberships).filter_by(**key)
    if "pi" in given and change.pi != bool(old and old.pi):
        tx.run(own.values(is_pi=change.pi, pi_mapped=False))
    # Adding or promoting someone by hand outlasts their group. Capping them does not.
    if (change.pi and not (old and old.pi)) or given.keys() <= {"pi"}:
        tx.run(own.values(mapped=False))
    caps = {cap: given.get(cap, old and getattr(old, cap)) for cap in Caps.model_fields}
    tx.run(delete(member_caps).filter_by(**key))
    if any(each is not None for each in caps.values()):
        tx.insert_all(member_caps, [key | caps])
    audit.record(tx, caller, "account.member", name, user=user_name, **given)
    standing.changed(tx)
    return next(each for each in list_members(tx, name) if each.user == user_name)


def remove_member(tx: Tx, caller: Caller, name: str, user_name: str) -> None:
    """Their usage stays the lab's, and their queued jobs stay queued."""
    account, old = _find(tx, caller, name, user_name)
    if old is None:
        raise NotFound(f"{user_name[:80]} is not a member of {name}.")
    if old.pi:
        accounts.require_pi_above(tx, caller, account, "choose its PIs")
    accounts.expel(tx, account, [user_service.require(tx, user_name).id])
    audit.record(tx, caller, "account.remove_member", name, user=user_name)
    standing.changed(tx)


def _find(tx: Tx, caller: Caller, name: str, user_name: str) -> tuple[Account, MemberView | None]:
    tx.lock("identity")
    account = accounts.require(tx, name)
    accounts.require_pi(tx, caller, account, "manage its members")
    return account, next((each for each in list_members(tx, name) if each.user == user_name), None)
