"""Keeps one bad row from stopping the work on all the others."""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Select, exc

from app.platform.database import OUTAGES, Record, Tx

Item = TypeVar("Item")
Result = TypeVar("Result")

log = logging.getLogger(__name__)


def isolating(
    work: Callable[[Sequence[Item]], Sequence[Result]],
    items: Sequence[Item],
    *,
    undo: Tx | None = None,
) -> tuple[list[Result], list[Item]]:
    """Does `work` on all the items at once or, if that raises, on halves until the bad ones stand
    alone. Returns the results and the bad items. Work that writes must pass its transaction."""
    if not items:
        return [], []
    try:
        with undo.savepoint() if undo else nullcontext():
            return list(work(items)), []
    except OUTAGES:
        raise
    except Exception as error:
        if len(items) == 1:
            _log_once(f"{items[0]!r:.200}", type(error).__name__)
            return [], list(items)
    middle = len(items) // 2
    first, second = (isolating(work, half, undo=undo) for half in (items[:middle], items[middle:]))
    return first[0] + second[0], first[1] + second[1]


def readable_rows(tx: Tx, query: Select[*tuple[Any, ...]], key: ColumnElement[Any]) -> list[Record]:
    """The query's rows, less those with a value that the driver cannot decode, such as a time."""
    try:
        return list(tx.run(query).all())
    except (ValueError, TypeError, exc.DataError):
        keys = tx.run(query.with_only_columns(key, maintain_column_froms=True)).scalars().all()
        _, bad = isolating(lambda some: tx.run(query.where(key.in_(some))).all(), keys)
        if not bad:
            raise
    return readable_rows(tx, query.where(key.not_in(bad)), key)


@lru_cache(maxsize=4096)  # a row that stays bad is met again by every sweep and every page
def _log_once(record: str, error_name: str) -> None:
    log.exception("Set aside a record that cannot be handled (%s): %s", error_name, record)
