"""Rows for long loops. SQLAlchemy's own take fifteen times as long to give a value by name."""

from collections import namedtuple
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, cast

from app.platform.database import Record


def quick(rows: Sequence[Record]) -> list[Record]:
    """The rows of one query, whose columns all have different names."""
    return list(map(_maker(rows[0]._fields), rows)) if rows else []


@cache
def _maker(names: tuple[str, ...]) -> "partial[Any]":
    kind = cast(Any, namedtuple("Record", names))
    kind._mapping = property(kind._asdict)
    return partial(tuple.__new__, kind)
