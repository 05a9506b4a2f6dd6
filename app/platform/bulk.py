"""Statements about many rows whose text is the same however many there are.

Each is built once and then prepared. psycopg spends more on a list of 1,000 placeholders, or on
1,000 rows one at a time, than PostgreSQL spends on the work.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from sqlalchemy import (
    ColumnDefault,
    ColumnElement,
    Dialect,
    Executable,
    Table,
    TypeDecorator,
    bindparam,
    text,
    update,
)
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import NullType

Rows = Sequence[Mapping[str, Any]]

_quote = postgresql.dialect().identifier_preparer.quote  # type: ignore[no-untyped-call]


class _Values(TypeDecorator[Iterable[Any]]):
    impl = NullType
    cache_ok = True

    def process_bind_param(self, value: Iterable[Any] | None, dialect: Dialect) -> Any:
        values = [each for each in value or () if each is not None]
        return json.dumps(values) if dialect.name == "sqlite" else values


class _Among(FunctionElement[bool]):
    inherit_cache = True


@compiles(_Among)
def _compile_among(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = element.clauses
    left, right = compiler.process(column, **options), compiler.process(values, **options)
    if compiler.dialect.name == "sqlite":
        return f"{left} IN (SELECT value FROM json_each({right}))"
    return f"{left} = ANY(CAST({right} AS {column.type.compile(compiler.dialect)}[]))"


def among(column: ColumnElement[Any]) -> ColumnElement[bool]:
    """`column IN (...)` over the statement's parameter `among`, which may be of any length."""
    return _Among(column, bindparam("among", type_=_Values())).as_comparison(1, 2)


def insertion(table: Table, rows: Rows, *, on_sqlite: bool) -> tuple[Executable, Any]:
    """A statement and its parameters. The rows all have the same keys."""
    if on_sqlite:
        return _insert_each(table), rows
    defaults = {name: value for name, value in _defaults(table).items() if name not in rows[0]}
    filled = [{**defaults, **row} for row in rows] if defaults else rows
    return _insert_from_json(table, (*rows[0], *defaults)), _as_json(filled)


def change_by_id(table: Table, rows: Rows, *, on_sqlite: bool) -> tuple[Executable, Any]:
    """The same for an update. Each row's `row_id` says which row it changes."""
    if on_sqlite:
        return _update_each(table), rows
    names = tuple(name for name in rows[0] if name != "row_id")
    return _update_from_json(table, names), _as_json([{**row, "id": row["row_id"]} for row in rows])


@cache
def _insert_each(table: Table) -> Executable:
    return table.insert()


@cache
def _update_each(table: Table) -> Executable:
    return update(table).where(table.c.id == bindparam("row_id"))


@cache
def _defaults(table: Table) -> dict[str, Any]:
    defaults = {column.name: column.default for column in table.columns}
    return {name: each.arg for name, each in defaults.items() if isinstance(each, ColumnDefault)}


@cache
def _insert_from_json(table: Table, names: tuple[str, ...]) -> Executable:
    listed = ", ".join(map(_quote, names))
    return text(
        f"INSERT INTO {table.name} ({listed}) SELECT {listed} FROM {_records(table, names)}"
    )


@cache
def _update_from_json(table: Table, names: tuple[str, ...]) -> Executable:
    settings = ", ".join(f"{name} = given.{name}" for name in map(_quote, names))
    return text(
        f"UPDATE {table.name} SET {settings} FROM {_records(table, ('id', *names))} "
        # The second term keeps the planner on the key: it cannot tell how few rows are given.
        f"WHERE {table.name}.id = given.id AND {table.name}.id = ANY(CAST(:ids AS BIGINT[]))"
    )


def _records(table: Table, names: tuple[str, ...]) -> str:
    dialect = postgresql.dialect()  # type: ignore[no-untyped-call]
    columns = ", ".join(f"{_quote(name)} {table.c[name].type.compile(dialect)}" for name in names)
    return f"json_to_recordset(CAST(:rows AS JSON)) AS given({columns})"


def _as_json(rows: Rows) -> dict[str, Any]:
    ids = [row["row_id"] for row in rows] if "row_id" in rows[0] else None
    return {"rows": json.dumps(rows, default=_instant, ensure_ascii=False), "ids": ids}


def _instant(moment: datetime) -> str:
    if moment.tzinfo is None:
        raise ValueError("A time without an offset cannot be stored.")
    return moment.isoformat()
