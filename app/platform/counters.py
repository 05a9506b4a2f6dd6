"""Gapless numbers. A counter's row stays locked until the commit, so numbers commit in order."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from sqlalchemy import bindparam, select, update
from sqlmodel import Field, SQLModel

from app.platform.database import Tx
from app.platform.tables import big, table_of

Item = TypeVar("Item")


class Counter(SQLModel, table=True):
    __tablename__ = "counters"

    name: str = Field(primary_key=True)
    value: int = big()


counters = table_of(Counter)

_ADVANCE = (
    update(counters)
    .where(counters.c.name == bindparam("counter"))
    .values(value=counters.c.value + bindparam("count"))
    .returning(counters.c.value)
)
_ALL = select(counters.c.name, counters.c.value)


def take(tx: Tx, name: str, count: int = 1) -> range:
    """The next `count` numbers, from 1."""
    last = tx.run(_ADVANCE, {"counter": name, "count": count}).scalar()
    if last is None:
        tx.run(tx.upsert(counters).values(name=name, value=0).on_conflict_do_nothing())
        return take(tx, name, count)
    if tx.counters is not None:
        tx.counters[name] = last
    return range(last - count + 1, last + 1)


def current(tx: Tx, name: str) -> int:
    return values(tx).get(name, 0)


def values(tx: Tx) -> Mapping[str, int]:
    """Another's change may go unseen until this transaction next takes a lock."""
    if tx.counters is None:
        tx.counters = {row[0]: row[1] for row in tx.run(_ALL).all()}
    return tx.counters


def site_revisions(tx: Tx) -> list[int]:
    """Those of `rule_revisions`, and one that moves with `revise_site`."""
    return [*rule_revisions(tx), current(tx, "site")]


def rule_revisions(tx: Tx) -> list[int]:
    """They move with the accounts, the inventory and the policy."""
    return [current(tx, each) for each in ("accounts", "inventory", "policy")]


def revise_site(tx: Tx) -> None:
    """The counter is taken last of all, so that its holder never waits for another lock."""
    tx.before_commit.add(_take_site_revision)


def _take_site_revision(tx: Tx) -> None:
    take(tx, "site")


def cached(tx: Tx, name: str, read: Callable[[Tx], Item]) -> Item:
    """What `read` gives, kept between transactions until `outdate` is called with the name."""
    key = f"{read.__module__}.{read.__qualname__}"
    revision = current(tx, name)
    # A change of this transaction's own may yet roll back, and its revision be used again.
    store = tx.info if ("outdated", name) in tx.info else tx.memo
    known: tuple[int, Item] | None = store.get(key)
    if known is None or known[0] != revision:
        known = store[key] = (revision, read(tx))
    return known[1]


def outdate(tx: Tx, name: str) -> int:
    """Returns the new revision."""
    tx.info["outdated", name] = True
    return take(tx, name).start
