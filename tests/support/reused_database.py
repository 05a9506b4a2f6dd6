"""A PostgreSQL database that serves one test after another, with its connections.

A new database and its cold connections would cost most tests more than their own work.
"""

import psycopg

from tests.support import shortcuts

_TABLES = "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'public'::regnamespace"
_FILLED = f"{_TABLES} AND relkind = 'r' AND pg_relation_size(oid) > 0"
_SEQUENCES = """
    SELECT format('SELECT setval(%L, %s, %L)', sequencename,
        coalesce(last_value, start_value), last_value IS NOT NULL)
    FROM pg_sequences
"""
_SCHEMA = " UNION ALL ".join(
    f"SELECT count(*), max(xmin::text::bigint) FROM pg_{catalog}"
    for catalog in ("class", "attribute", "constraint", "trigger")
)
_OTHERS = """
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'
        AND pid <> pg_backend_pid()
"""


class ReusedDatabase:
    def __init__(self, url):
        self.url = url
        self._pool = shortcuts.KeptPool(url)
        self._link = link = psycopg.connect(url, autocommit=True)
        link.execute("SET session_replication_role = replica")  # so tables go in any order
        filled = self._column(_FILLED)
        for table in filled:
            link.execute(f"CREATE TEMPORARY TABLE first_{table} AS TABLE {table}")
        refills = [f"INSERT INTO {table} TABLE first_{table}" for table in filled]
        self._refill = ";".join(refills + self._column(_SEQUENCES))
        self._schema = link.execute(_SCHEMA).fetchall()

    def reset(self):
        """Puts its first rows back. False if the test changed the schema or is still connected."""
        idle = self._pool.take_back()
        if (
            self._column(_OTHERS) != [idle]
            or self._link.execute(_SCHEMA).fetchall() != self._schema
        ):
            return False
        filled = self._column(_FILLED)
        self._link.execute(";".join(f"DELETE FROM {table}" for table in filled))
        # Or where a row is stored, and so the order of an unsorted query, would follow other tests.
        self._link.execute(f"VACUUM (INDEX_CLEANUP ON) {', '.join(filled)}")
        self._link.execute(self._refill)
        return True

    def close(self):
        self._pool.close()
        self._link.close()

    def _column(self, query):
        return [value for (value,) in self._link.execute(query)]
