"""Costs that the tests' own process is spared. The processes that tests start pay them all."""

import psycopg
from pwdlib import PasswordHash
from pwdlib.hashers.argon2 import Argon2Hasher
from sqlalchemy import NullPool, event
from sqlalchemy.util import LRUCache

from app.identity import passwords
from app.platform import database
from app.platform.engines import open_engine

_compiled = LRUCache(3000)
_dialects = {}
_kept_pools = {}


class KeptPool:
    """Every engine that opens this URL shares one pool, which closing them leaves open."""

    def __init__(self, url):
        self._url, self._pool, self._engines = url, open_engine(url).pool, []
        _kept_pools[url] = self

    def lend(self, engine):
        engine.pool, engine.dispose = self._pool, lambda: None
        self._engines.append(engine)

    def take_back(self):
        """So that no thread of one test reaches the next one's rows. Counts idle connections."""
        while self._engines:
            self._engines.pop().pool = NullPool(_refuse)
        return self._pool.checkedin()

    def close(self):
        del _kept_pools[self._url]
        self._pool.dispose()


def take(patch):
    patch.setattr(database, "open_engine", _open_warm_engine)
    cheapest = Argon2Hasher(time_cost=1, memory_cost=8, parallelism=1)
    patch.setattr(passwords, "_hasher", PasswordHash([cheapest]))


def _open_warm_engine(url):
    """Compiling its statements afresh would take each test longer than running them."""
    engine = open_engine(url)
    if url in _kept_pools:
        _kept_pools[url].lend(engine)
    engine.update_execution_options(compiled_cache=_compiled)
    # A compiled statement is filed under its dialect, which is whole only once it has connected.
    if engine.name in _dialects:
        engine.dialect = _dialects[engine.name]
    else:
        event.listen(engine, "engine_connect", _keep_dialect)
    if engine.name == "sqlite":
        event.listen(engine, "connect", _never_flush)
    return engine


def _keep_dialect(connection):
    _dialects.setdefault(connection.dialect.name, connection.dialect)


def _refuse():
    raise psycopg.OperationalError("the test has ended")


def _never_flush(connection, _):
    connection.execute("PRAGMA synchronous=OFF")
