"""The ties between users and their identities at outside providers."""

from collections.abc import Collection

from sqlalchemy import delete, select, update

from app.identity import accounts, standing
from app.identity.models import Account, Identity, User, identities, memberships
from app.identity.models import accounts as account_table
from app.platform.database import Tx


def of_user(tx: Tx, user_id: int) -> list[Identity]:
    rows = tx.run(select(identities).filter_by(user_id=user_id).order_by(identities.c.provider))
    return [Identity(**row._mapping) for row in rows]


def give_memberships(
    tx: Tx, user: User, member_of: Collection[str], pi_of: Collection[str]
) -> list[str]:
    """Makes what groups have given the user equal this, and says what changed.

    What was given by hand is left alone.
    """
    query = select(memberships, account_table.c.name).join_from(memberships, account_table)
    held = {row.name: row for row in tx.run(query.where(memberships.c.user_id == user.id))}
    changes = []
    for name in sorted({*held, *member_of, *pi_of}):
        old, as_pi = held.get(name), name in pi_of
        account: Account | None = accounts.find(tx, name)
        if account is None:
            continue
        key = {"account_id": account.id, "user_id": user.id}
        if old is None:
            tx.insert_all(memberships, [key | {"is_pi": as_pi, "mapped": True, "pi_mapped": as_pi}])
            changes.append(f"joins {name}{' as a PI' * as_pi}")
        elif old.mapped and not as_pi and name not in member_of:
            accounts.expel(tx, account, [user.id])
            changes.append(f"leaves {name}")
        elif (as_pi and not old.is_pi) or (old.pi_mapped and not as_pi):
            tx.run(update(memberships).filter_by(**key).values(is_pi=as_pi, pi_mapped=as_pi))
            changes.append(f"is {'now' if as_pi else 'no longer'} a PI of {name}")
    if changes:
        standing.changed(tx)
    return changes


def remove(tx: Tx, user_id: int, provider: str) -> bool:
    gone = delete(identities).filter_by(user_id=user_id, provider=provider)
    return tx.run(gone).rowcount > 0
