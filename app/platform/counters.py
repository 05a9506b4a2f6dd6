"""Gapless numbers. A counter's row stays locked until the commit, so numbers commit in order."""

from sqlalchemy import bindparam, select, update
from sqlmodel import Field, SQLModel

from app.platform.database import Tx
from app.platform.tables import big, table_of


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
_CURRENT = select(counters.c.value).where(counters.c.name == bindparam("counter"))


def take(tx: Tx, name: str, count: int = 1) -> range:
    """The next `count` numbers, from 1."""
    last = tx.run(_ADVANCE, {"counter": name, "count": count}).scalar()
    if last is None:
        tx.run(tx.upsert(counters).values(name=name, value=0).on_conflict_do_nothing())
        return take(tx, name, count)
    return range(last - count + 1, last + 1)


def current(tx: Tx, name: str) -> int:
    return tx.run(_CURRENT, {"counter": name}).scalar() or 0
