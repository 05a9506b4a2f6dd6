"""Backs up a running site, and restores it onto either database.

A backup is a zip file: `manifest.json`, each table as `tables/NAME.jsonl` (a line of column names,
then one array a row, with times in UTC), and the blobs under `blobs/`. It is restored at the
schema that it was made at and then migrated, so any later release can read it.
"""

import json
import os
import shutil
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from importlib.metadata import version
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

from sqlalchemy import Date, DateTime, MetaData, Table, func, select, update

from app.billing import documents
from app.files import restoring
from app.inventory import agents as agent_service
from app.inventory.models import agents
from app.jobs import output
from app.platform import migrate
from app.platform.database import Tx
from app.platform.errors import StartupError, first_line
from app.platform.runtime import Runtime

FORMAT = 1
_ROWS_AT_ONCE = 500


def back_up(runtime: Runtime, path: Path) -> dict[str, Any]:
    """The tables are one snapshot, and no writer waits for it. Returns the manifest."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        partial.touch(mode=0o600)  # it holds password hashes, and users' scripts and output
        with partial.open("wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                manifest = _write(runtime, archive)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise StartupError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()
    return manifest


def restore(runtime: Runtime, path: Path) -> dict[str, Any]:
    """Into an empty database and data folder, all or nothing. Returns the manifest."""
    root = runtime.blobs.root
    if any(root.iterdir()):
        raise StartupError(f"{root} is not empty. Restore into a new data folder.")
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = _read_manifest(archive, path)
            with runtime.database.write(rehearsal=True) as tx:
                _clear_schema(tx)  # refuses a target in use before the long part
            # Outside any transaction: PostgreSQL would end one left idle for so long.
            if _extract_blobs(archive, root) != manifest["blobs"]:
                raise ValueError("output files are missing")
            with runtime.database.write() as tx:
                _restore_tables(tx, archive, manifest)
    except BaseException as error:
        for leftover in root.iterdir():
            shutil.rmtree(leftover)
        if isinstance(error, OSError):
            raise StartupError(f"Cannot restore {path}: {error.strerror}.") from None
        if isinstance(error, zipfile.BadZipFile | zlib.error | KeyError | ValueError | EOFError):
            raise StartupError(f"{path} is not a whole backup: {first_line(error)}.") from None
        raise
    return manifest


def _restore_tables(tx: Tx, archive: zipfile.ZipFile, manifest: dict[str, Any]) -> None:
    _clear_schema(tx)
    migrate.upgrade(tx, manifest["schema"])
    for table in _tables(tx):
        with archive.open(f"tables/{table.name}.jsonl") as lines:
            if _load(tx, table, lines) != manifest["rows"][table.name]:
                raise ValueError(f"rows of {table.name} are missing")
    migrate.upgrade(tx)
    _recall_agents(tx)
    restoring.forget_files(tx)


def _read_manifest(archive: zipfile.ZipFile, path: Path) -> dict[str, Any]:
    listed = "manifest.json" in archive.namelist()
    manifest: dict[str, Any] = json.loads(archive.read("manifest.json")) if listed else {}
    match manifest:
        case {"format": int(number), "release": str()} if number > FORMAT:
            raise StartupError(f"{path} is from a newer release. Upgrade Fairgate.")
        case {"format": int(), "schema": str(schema), "made_at": str(), "rows": dict()} if schema:
            migrate.check_known(schema, str(path))
            return manifest
    raise StartupError(f"{path} is not a Fairgate backup.")


def _tables(tx: Tx) -> list[Table]:
    """As the database has them, each after those that it refers to."""
    found = MetaData()
    found.reflect(tx.connection())
    return [table for table in found.sorted_tables if table.name != "alembic_version"]


def _write(runtime: Runtime, archive: zipfile.ZipFile) -> dict[str, Any]:
    with runtime.database.read() as tx:
        manifest = {
            "format": FORMAT,
            "release": version("fairgate"),
            "schema": migrate.revision_of(tx),
            "made_at": tx.now.isoformat(),
            "rows": {table.name: _dump(tx, table, archive) for table in _tables(tx)},
        }
        # Only the snapshot's: a later attempt's id is given out again after a restore.
        keys = [*output.blob_keys(tx), *documents.blob_keys(tx)]
    blobs = [key for key in keys if runtime.blobs.size(key)]
    for key in blobs:
        with archive.open(f"blobs/{key}", "w", force_zip64=True) as member:
            member.writelines(runtime.blobs.read(key, 0, runtime.blobs.size(key)))
    manifest["blobs"] = len(blobs)
    archive.writestr("manifest.json", json.dumps(manifest, indent=2))
    return manifest


def _dump(tx: Tx, table: Table, archive: zipfile.ZipFile) -> int:
    def in_utc(moment: date) -> str:
        if not isinstance(moment, datetime):
            return moment.isoformat()
        return (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat()

    encode = json.JSONEncoder(default=in_utc, separators=(",", ":")).encode
    query = select(table).order_by(*table.primary_key).execution_options(yield_per=_ROWS_AT_ONCE)
    count = 0
    with archive.open(f"tables/{table.name}.jsonl", "w", force_zip64=True) as member:
        member.write(f"{encode(table.columns.keys())}\n".encode())
        for rows in tx.run(query).partitions():
            member.write("".join(f"{encode(tuple(row))}\n" for row in rows).encode())
            count += len(rows)
    return count


def _clear_schema(tx: Tx) -> None:
    """Drops tables that a migration made and nothing has filled, so that any schema can go in."""
    tx.lock("migrate")
    found = MetaData()
    found.reflect(tx.connection())
    if found.tables and "alembic_version" not in found.tables:
        raise StartupError("The database holds another program's tables. Restore into a new one.")
    # A running API notes that it is listening, even on a site that is not set up.
    for name in found.tables.keys() - {"alembic_version", "listening"}:
        if tx.run(select(found.tables[name]).limit(1)).first():
            raise StartupError("The database already holds a site. Restore into an empty one.")
    found.drop_all(tx.connection())


def _load(tx: Tx, table: Table, lines: IO[bytes]) -> int:
    # A row may refer to a later row of its own table, so such references are filled in last.
    own = [key.parent.name for key in table.foreign_keys if key.column.table is table]
    later: dict[int, dict[str, Any]] = {}
    rows = _rows(table, lines)
    count = 0
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        for row in batch if own else ():
            later[row["id"]] = {name: row[name] for name in own}
            row.update(dict.fromkeys(own))
        tx.insert_all(table, batch)
        count += len(batch)
    tx.update_all(table, later)
    if not tx.on_sqlite and "id" in table.columns:
        sequence = func.pg_get_serial_sequence(table.name, "id")
        tx.run(select(func.setval(sequence, func.max(table.c.id))))
    return count


def _rows(table: Table, lines: IO[bytes]) -> Iterator[dict[str, Any]]:
    names: list[str] = json.loads(lines.readline())
    readers = {
        name: kind.fromisoformat
        for name in names
        for column_type, kind in ((DateTime, datetime), (Date, date))
        if isinstance(table.c[name].type, column_type)
    }
    for line in lines:
        row = dict(zip(names, json.loads(line), strict=True))
        yield row | {name: read(row[name]) for name, read in readers.items() if row[name]}


def _recall_agents(tx: Tx) -> None:
    """Agents may know of more than the backup does, so each must start over with a census."""
    # The time in milliseconds is an epoch that no agent has seen.
    tx.run(update(agents).values(epoch=time.time_ns() // 1_000_000))
    agent_service.mark_down(tx, tx.run(select(agents.c.id)).scalars().all())


def _extract_blobs(archive: zipfile.ZipFile, root: Path) -> int:
    count = 0
    for name in archive.namelist():
        folder, *parts = PurePosixPath(name).parts
        if folder == "blobs" and len(parts) > 1 and ".." not in parts:
            target = root.joinpath(*parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(name) as source, target.open("wb") as file:
                shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
            count += 1
    return count
