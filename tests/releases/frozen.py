"""A release's folder, and how to open what is in it."""

import gzip
import hashlib
import json
import sqlite3
import zipfile
from contextlib import closing
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from sqlalchemy import MetaData, create_engine, func, select, text

from app.platform import migrate
from app.platform.resources import MIGRATIONS

RELEASES = Path(__file__).parent
DUMP = "fairgate.sql"


def every_release():
    return [Release(each.parent) for each in sorted(RELEASES.glob("*/release.json"))]


def migration_hashes():
    files = sorted(MIGRATIONS.glob("versions/*.py"))
    return {each.name: hashlib.sha256(each.read_text().encode()).hexdigest() for each in files}


def count_rows(database):
    with database.read() as tx:
        tables = _tables(tx.connection())
        return {t.name: tx.run(select(func.count()).select_from(t)).scalar() for t in tables}


def answer_to(rest, route):
    response = rest.send("GET", route)
    kind = response.headers["content-type"]
    if kind.startswith("application/pdf"):
        return {"status": response.status_code, "pdf": hashlib.sha256(response.content).hexdigest()}
    body = response.json() if "json" in kind else response.text
    return {"status": response.status_code, "body": body}


class Release:
    def __init__(self, folder):
        self.folder = folder
        self.facts = json.loads((folder / "release.json").read_text())

    def read(self, name):
        return json.loads(gzip.decompress((self.folder / f"{name}.json.gz").read_bytes()))

    @cached_property
    def dump(self):
        with zipfile.ZipFile(self.folder / "data.zip") as archive:
            return archive.read(DUMP).decode()

    def unpack(self, folder):
        """Makes the data folder as the release left it, and returns its database's URL."""
        with zipfile.ZipFile(self.folder / "data.zip") as archive:
            archive.extractall(folder, [name for name in archive.namelist() if name != DUMP])
        with closing(sqlite3.connect(folder / "fairgate.db")) as connection:
            connection.executescript(self.dump)
        return f"sqlite:///{folder / 'fairgate.db'}"

    def copy_to_postgres(self, sqlite_url, database):
        """Into an empty one, at the release's own schema."""
        engine = create_engine(sqlite_url)
        with engine.connect() as source, database.write() as tx:
            migrate.upgrade(tx, self.facts["schema"])
            tx.run(text("SET LOCAL session_replication_role = replica"))  # so any order will do
            targets = {table.name: table for table in _tables(tx.connection())}
            for table in _tables(source):
                target = targets[table.name]
                for row in source.execute(select(table)).mappings():
                    given = {k: _in_utc(value) for k, value in row.items() if value is not None}
                    tx.run(target.insert(), given)
                if "id" in target.columns:
                    sequence = func.pg_get_serial_sequence(table.name, "id")
                    tx.run(select(func.setval(sequence, func.max(target.c.id))))
        engine.dispose()


def _tables(connection):
    found = MetaData()
    found.reflect(connection)
    return [table for name, table in sorted(found.tables.items()) if name != "alembic_version"]


def _in_utc(value):
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) else value
