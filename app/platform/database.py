"""Transactions, alike on SQLite and PostgreSQL.

A service takes a `Tx` and never commits. Whoever opened the transaction commits it by leaving the
`with` block, and only then do its wake-ups go out.
"""

import fcntl
import threading
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import (
    BigInteger,
    Connection,
    CursorResult,
    Executable,
    Row,
    Table,
    bindparam,
    exc,
    func,
    select,
    update,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlmodel import Session

from app.platform import bulk, columns
from app.platform.engines import open_engine
from app.platform.wakeups import Waker

Clock = Callable[[], datetime]
Record = Row[*tuple[Any, ...]]
Item = TypeVar("Item")

OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError, OSError)
"""Storage is down or full: no fault of the work in hand, which can be tried again."""

_CHUNK = 5000  # well under either database's limit on parameters
_SNAPSHOT: dict[str, Any] = {"isolation_level": "REPEATABLE READ", "postgresql_readonly": True}
_LOCK = select(func.pg_advisory_xact_lock(bindparam("key", type_=BigInteger)))
_SEQUEL = (
    "COMMIT; BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; SELECT pg_advisory_xact_lock({key})"
)


def system_clock() -> datetime:
    return datetime.now(UTC)


def chunks(items: Iterable[Item], size: int = _CHUNK) -> Iterator[list[Item]]:
    listed = list(items)
    for start in range(0, len(listed), size):
        yield listed[start : start + size]


def _lock_key(name: str) -> int:
    return zlib.crc32(name.encode())


class Tx(Session):
    """One transaction, with the time at which it acts."""

    def __init__(
        self, connection: Connection, clock: Clock, memo: dict[str, Any], lock: str | None = None
    ) -> None:
        # By default, a session first used inside a savepoint makes one of its own, and then
        # fails on closing, after the commit.
        super().__init__(connection, expire_on_commit=False, join_transaction_mode="rollback_only")
        self._core = connection
        self._clock = clock
        self._first_lock = lock
        self._put_off: list[tuple[Table, bulk.Rows]] | None = None
        self.now = clock()
        self.topics: set[str] = set()
        self.before_commit: set[Callable[[Tx], object]] = set()
        self.snapshot_reads: dict[Hashable, Any] | None = None
        self.reopen: Callable[[], AbstractContextManager[Tx]] | None = None
        """In a snapshot: opens another, which may outlive this one."""
        self.counters: dict[str, int] | None = None
        self.memo = memo
        """Outlives the transaction: for caches that check themselves against the database."""

    @property
    def on_sqlite(self) -> bool:
        return self._core.dialect.name == "sqlite"

    def run(self, statement: Executable, values: Any = None) -> CursorResult[*tuple[Any, ...]]:
        """Runs a Core statement."""
        self.flush()
        return self._core.execute(statement, values)

    def once(self, key: Hashable, read: Callable[[], Item]) -> Item:
        """Reads a thing once in a snapshot, where it cannot change, and each time in a write."""
        if self.snapshot_reads is None:
            return read()
        if key not in self.snapshot_reads:
            self.snapshot_reads[key] = read()
        found: Item = self.snapshot_reads[key]
        return found

    def run_among(
        self, statement: Executable, among: Iterable[Any], **values: Any
    ) -> CursorResult[*tuple[Any, ...]]:
        """Runs a statement that has a `bulk.among` term."""
        return self.run(statement, {"among": list(among), **values})

    def run_grouped(self, query: Executable) -> Sequence[Record]:
        """Sums many rows into few. Given several keys, PostgreSQL expects as many groups as rows,
        and would sort them all."""
        if self.on_sqlite:
            return self.run(query).all()
        self._run_bulk("SET LOCAL enable_sort = off", None)
        rows = self.run(query).all()
        self._run_bulk("SET LOCAL enable_sort TO DEFAULT", None)
        return rows

    def insert_all(self, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows and self._put_off is not None:
            self._put_off.append((table, rows))
        elif rows:
            self._insert([(table, rows)])

    def insert_columns(
        self, table: Table, given: columns.Columns, *, adding: Sequence[str] = ()
    ) -> None:
        """Faster than `insert_all` for thousands of rows, and never put off."""
        for statement, values in columns.insertions(table, given, self._core.dialect, adding):
            self._run_bulk(statement, values)

    @contextmanager
    def inserting_together(self) -> Iterator[None]:
        """Puts off the block's `insert_all` calls until its end, where PostgreSQL takes them as
        one statement. So the block cannot read those rows, and fills each table only once."""
        outer, self._put_off = self._put_off, []
        try:
            yield
        finally:
            parts, self._put_off = self._put_off, outer
        if parts:
            self._insert(parts)

    def _insert(self, parts: Sequence[tuple[Table, bulk.Rows]]) -> None:
        for statement, values in bulk.insertions(parts, self._core.dialect):
            self._run_bulk(statement, values)

    def _run_bulk(self, statement: Executable | str, values: Any) -> None:
        if isinstance(statement, str):
            self.flush()
            self._core.exec_driver_sql(statement, values)
        else:
            self.run(statement, values)

    def update_all(self, table: Table, rows: Mapping[int, Mapping[str, Any]]) -> None:
        """Sets each row's own values, by id."""
        alike: dict[tuple[str, ...], list[dict[str, Any]]] = {}
        for row_id, values in rows.items():
            if values:
                alike.setdefault(tuple(values), []).append({**values, "id": row_id})
        for batch in alike.values():
            self._run_bulk(*bulk.change_by_id(table, batch, self._core.dialect))

    def upsert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that takes an ON CONFLICT clause."""
        return sqlite.insert(table) if self.on_sqlite else postgresql.insert(table)

    def put(self, table: Table, key: str, row: Mapping[str, Any]) -> None:
        """Updates the row with this key, or inserts it. The caller holds a lock that covers it."""
        values = {name: value for name, value in row.items() if name != key}
        if not self.run(update(table).where(table.c[key] == row[key]), values).rowcount:
            self.insert_all(table, [row])

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undoes the block's writes if it raises, and leaves the transaction usable."""
        self.flush()
        try:
            with self._core.begin_nested():
                yield
                self.flush()
        except Exception:
            self.counters = None
            raise

    def lock(self, name: str) -> None:
        """Excludes other holders of `name` until the commit. SQLite has only one writer anyway."""
        if not self.on_sqlite and name != self._first_lock:
            self.run(_LOCK, {"key": _lock_key(name)})
            self.now, self.counters = self._clock(), None

    def wake(self, *topics: str) -> None:
        self.topics.update(topics)


class Sequel(NamedTuple):
    """A write that ends a snapshot and goes on over its connection, holding a lock. PostgreSQL
    takes all that in one exchange instead of three, and exchanges are most of a small write."""

    snapshot: Tx
    lock: str


class Database:
    def __init__(self, url: str, waker: Waker, clock: Clock = system_clock) -> None:
        self.waker = waker
        self.clock = clock
        self.engine = open_engine(url)
        self._memo: dict[str, Any] = {}
        self._file = self.engine.url.database if self.engine.name == "sqlite" else None
        self._writer = threading.Lock()

    @contextmanager
    def read(self) -> Iterator[Tx]:
        """One consistent snapshot."""
        with self.engine.connect() as connection:
            if self._file:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(**_SNAPSHOT).begin()
            with Tx(connection, self.clock, self._memo) as tx:
                tx.snapshot_reads, tx.reopen = {}, self.read
                yield tx
            if not self._file:
                connection.commit()  # after a rollback, psycopg forgets its prepared statements

    @contextmanager
    def write(self, *, rehearsal: bool = False, sequel: Sequel | None = None) -> Iterator[Tx]:
        """Commits durably on leaving the block, or changes nothing. A rehearsal never commits."""
        lock = sequel.lock if sequel else None
        with self._begin_write(sequel) as core, Tx(core, self.clock, self._memo, lock) as tx:
            yield tx
            tx.flush()
            if rehearsal:
                return
            for last_step in tx.before_commit:
                last_step(tx)
            core.commit()
        if tx.topics:
            self.waker.send(tx.topics)

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _begin_write(self, sequel: Sequel | None) -> Iterator[Connection]:
        turn = self._sqlite_turn(Path(f"{self._file}-lock")) if self._file else nullcontext()
        if sequel and self._file:
            sequel.snapshot._core.rollback()
        with turn, nullcontext(sequel.snapshot._core) if sequel else self.engine.connect() as core:
            try:
                if self._file:
                    core.exec_driver_sql("BEGIN IMMEDIATE")
                elif sequel:
                    core.exec_driver_sql(_SEQUEL.format(key=_lock_key(sequel.lock)))
                else:
                    core.begin()
                yield core
            finally:
                core.rollback()  # of what was not committed, and before the turn is given up

    @contextmanager
    def _sqlite_turn(self, path: Path) -> Iterator[None]:
        # SQLite's own busy handler sleeps and retries, which adds tens of milliseconds and lets
        # one writer starve. A lock hands over at once, and dies with its holder.
        with self._writer, path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
