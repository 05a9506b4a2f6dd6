"""The base of every table. SQLModel declares the schema; hot paths query it through Core."""

from typing import Any

from sqlalchemy import JSON, BigInteger, Index, Integer, Table, column
from sqlmodel import Field, SQLModel

# A table's rows are never validated, and each process would build the validators as it starts.
SQLModel.model_config["defer_build"] = True
SQLModel.metadata.naming_convention = {
    "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    "fk": "fk_%(table_name)s_%(column_0_name)s",
    "pk": "pk_%(table_name)s",
}

# SQLite's integers are 64-bit already, and only a plain INTEGER key numbers its rows.
BIG: Any = BigInteger().with_variant(Integer(), "sqlite")
MAX_ID = 2**63 - 1


def serial() -> Any:
    """A key that the database numbers."""
    return Field(default=None, primary_key=True, sa_type=BIG)


def reference(target: str, **options: Any) -> Any:
    return Field(foreign_key=target, sa_type=BIG, **options)


def big(**options: Any) -> Any:
    return Field(sa_type=BIG, **options)


def document(**options: Any) -> Any:
    return Field(sa_type=JSON, **options)


def partial_index(name: str, flag: str, *columns: str, unique: bool = False) -> Index:
    """Over the few rows where `flag` holds, however long the table grows."""
    # SQLite uses a partial index only for a query with the same term, which is `flag = 1`.
    return Index(
        name, *columns, unique=unique, sqlite_where=column(flag) == 1, postgresql_where=column(flag)
    )


def index_where_set(name: str, of: str) -> Index:
    is_set = column(of).is_not(None)
    return Index(name, of, sqlite_where=is_set, postgresql_where=is_set)


def table_of(model: type[SQLModel]) -> Table:
    return SQLModel.metadata.tables[str(model.__tablename__)]
