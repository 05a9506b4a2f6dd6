"""Pages a query by its key, so that rows which arrive meanwhile shift nothing."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import ColumnElement, Select

from app.platform.database import Record, Tx
from app.platform.schemas import Item, Page, number_cursor, page_of


def newest_first(
    tx: Tx,
    query: Select[*tuple[Any, ...]],
    key: ColumnElement[int],
    limit: int,
    cursor: str | None,
    view: Callable[[Record], Item],
) -> Page[Item]:
    """`query` selects `key`, and has no order of its own."""
    if cursor:
        query = query.where(key < number_cursor(cursor))
    found = tx.run(query.order_by(key.desc()).limit(limit + 1)).all()
    rows, following = page_of(found, limit, lambda row: row._mapping[key])
    return Page(items=[view(row) for row in rows], next=following)
