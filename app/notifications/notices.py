"""A thing to tell, and whom it is for."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import select

from app.identity import accounts as account_service
from app.identity.models import accounts, memberships, users
from app.notifications.kinds import Kind
from app.notifications.models import told
from app.platform.bulk import among
from app.platform.database import Tx

Item = TypeVar("Item")

_TOLD = select(told.c.key).where(among(told.c.key))
_MEMBERS = select(users.c.id).join(memberships).where(~users.c.disabled)


class Once(NamedTuple):
    key: str
    kept: timedelta
    """For how long the same key is passed over."""


@dataclass(frozen=True, slots=True)
class Notice:
    kind: Kind
    user_ids: Collection[int]
    title: str
    text: str
    page: str
    data: Mapping[str, Any]
    once: Once | None = None
    """For a thing that can be found again."""
    mail: bool | None = None
    """What a job's `--mail-type` says, which overrides its owner's choice."""
    mail_user: str | None = None
    only_mail: bool = False
    known: bool = False
    """Its reader did it, so it rings no bell."""


def untold(tx: Tx, items: Iterable[Item], key: Callable[[Item], str]) -> Iterator[tuple[str, Item]]:
    """Each key that is new, with its first item."""
    by_key: dict[str, Item] = {}
    for item in items:
        by_key.setdefault(key(item), item)
    old = set(tx.run_among(_TOLD, by_key).scalars()) if by_key else set()
    return (pair for pair in by_key.items() if pair[0] not in old)


def with_role(tx: Tx, *roles: str, but: Collection[str] = ()) -> set[int]:
    query = select(users.c.id).where(users.c.role.in_(roles), users.c.name.not_in(but))
    return set(tx.run(query).scalars())


def nearest_pis(tx: Tx, account_id: int) -> set[int]:
    """Its own or, if it has none, those of the first account above it that has any."""
    seen: set[int] = set()
    at: int | None = account_id
    while at is not None and at not in seen:
        seen.add(at)
        own = _MEMBERS.where(memberships.c.account_id == at, memberships.c.is_pi)
        if found := set(tx.run(own).scalars()):
            return found
        at = tx.run(select(accounts.c.parent_id).where(accounts.c.id == at)).scalar()
    return set()


def members(tx: Tx, account_id: int) -> set[int]:
    """Of it and of all below it."""
    query = _MEMBERS.where(among(memberships.c.account_id))
    return set(tx.run_among(query, account_service.below(tx, account_id)).scalars())


def insiders(tx: Tx, account_id: int, asker: str, *, but: str | None) -> set[int]:
    """Its nearest PIs, and the asker for as long as they may see into it."""
    named = select(*users.c["id", "name", "role"]).where(users.c.name.in_([asker, but or asker]))
    found = nearest_pis(tx, account_id)
    for user in tx.run(named).all():
        if user.name == but:
            found.discard(user.id)
        elif user.role != "researcher" or account_id in account_service.run_by(tx, user.id):
            found.add(user.id)
    return found
