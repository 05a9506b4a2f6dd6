"""Connections to SQLite and PostgreSQL, set up so that a commit is durable."""

import json
import math
import sqlite3
import time
from typing import Any

from pydantic_core import from_json
from sqlalchemy import URL, Engine, create_engine, event, exc, make_url
from sqlalchemy.pool import ConnectionPoolEntry

from app.platform.errors import StartupError

_PING_AFTER_IDLE_S = 0.5
_POSTGRES_DEFAULTS = {
    "connect_timeout": "5",
    # Between them these end a connection to a vanished host, and the locks of a frozen client.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
    "options": "-c idle_in_transaction_session_timeout=120s"
    # In a burst the queue's tables outgrow their statistics, and a plan made for a small table
    # would go on scanning a large one until the next ANALYZE. So plans use an index where one
    # serves. The penalty on the scans that remain would otherwise set off the JIT compiler.
    " -c enable_seqscan=off -c jit=off -c random_page_cost=1.1"
    # Enough to sum 100,000 running jobs without a file.
    " -c work_mem=32MB",
}


def open_engine(text: str) -> Engine:
    url = make_url(text)
    # Without `hide_parameters`, a logged error would quote users' scripts and secrets.
    shared = {"hide_parameters": True, "json_deserializer": _read_json}
    shared["pool_use_lifo"] = True  # the connection last used has the pages or plans at hand
    return _sqlite(url, shared) if url.get_backend_name() == "sqlite" else _postgres(url, shared)


def _sqlite(url: URL, options: dict[str, Any]) -> Engine:
    if sqlite3.sqlite_version_info < (3, 35):
        raise StartupError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and Fairgate needs 3.35 or later."
        )
    engine = create_engine(url, connect_args={"timeout": 30}, max_overflow=-1, **options)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # `Database` says when a transaction begins
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")
        try:
            connection.execute("SELECT exp(0)")
        except sqlite3.OperationalError:  # built without its maths
            connection.create_function("exp", 1, math.exp, deterministic=True)

    return engine


def _postgres(url: URL, options: dict[str, Any]) -> Engine:
    flags = " ".join([_POSTGRES_DEFAULTS["options"], *url.normalized_query.get("options", ())])
    query = {**_POSTGRES_DEFAULTS, **url.query, "options": flags}
    url = url.set(drivername="postgresql+psycopg", query=query)
    engine = create_engine(url, pool_size=10, max_overflow=5, **options)

    @event.listens_for(engine, "checkout")
    def ping(connection: Any, entry: ConnectionPoolEntry, _: object) -> None:
        """Replaces a connection that died while idle. One in constant use is spared the trip."""
        now = time.monotonic()
        last, entry.info["taken_at"] = entry.info.get("taken_at", now), now
        if now - last > _PING_AFTER_IDLE_S:
            try:
                engine.dialect.do_ping(connection)
            except engine.dialect.loaded_dbapi.Error as error:
                raise exc.InvalidatePoolError(str(error)) from error

    return engine


def _read_json(text: str | bytes) -> Any:
    """A damaged value reads as None, and so fails where its own row is used and not the query."""
    for read in (from_json, json.loads):  # the first is the faster, but refuses a lone surrogate
        try:
            return read(text)
        except ValueError:
            continue
    return None
