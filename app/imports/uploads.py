"""Takes a file in, a piece at a time, and shows what came of it."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from uuid import uuid4

from sqlalchemy import select

from app.formats.sizes import human_size
from app.identity import audit
from app.identity.caller import Caller
from app.imports.models import imports, rejections
from app.imports.schemas import MAX_FILE_BYTES, ImportView, NewImport, Options, RejectedLine
from app.inventory import site
from app.operations import queue
from app.operations.models import operations
from app.platform import paging
from app.platform.blobs import Blobs
from app.platform.database import Database, Record, Tx
from app.platform.errors import Conflict, Invalid, NotFound, Refusal, TooLarge
from app.platform.schemas import MAX_LIMIT, Page, number_cursor, page_of

KIND = "import"
ACTION = "import history"

_PATIENCE = timedelta(days=1)
"""For the rest of a file."""


def begin(
    database: Database, blobs: Blobs, caller: Caller, new: NewImport, start: bytes
) -> ImportView:
    caller.require_admin(ACTION)
    size = len(start) if new.size_bytes is None else new.size_bytes
    if not size:
        raise Invalid("The file is empty.", field="file")
    if size > MAX_FILE_BYTES:
        message = f"A file may be at most {MAX_FILE_BYTES >> 30} GiB. Split it, or gzip it."
        raise TooLarge(message, field="file")
    if size > blobs.free_bytes() / 2:
        message = f"The server's disk has too little room for {human_size(size)} more."
        raise TooLarge(message, field="file")
    _check_length(len(start), size)
    blobs.append(blob := f"imports/{uuid4().hex}", 0, start)
    try:
        with database.write() as tx:
            options = new.model_dump(include=set(Options.model_fields))
            options["timezone"] = new.timezone or site.zone(tx).key
            row: dict[str, Any] = {
                "user_id": caller.id or None,
                "file_name": new.file_name,
                "size_bytes": size,
            }
            row |= {"blob": blob, "options": options, "tally": {}, "created_at": tx.now}
            made = tx.run(imports.insert().values(row).returning(imports.c.id)).scalar_one()
            audit.record(tx, caller, "history.import", new.file_name, **options)
            return _go_on(tx, blobs, caller, made, len(start))
    except Refusal:
        blobs.delete(blob)
        raise


def receive(
    database: Database, blobs: Blobs, caller: Caller, import_id: int, offset: int, piece: bytes
) -> ImportView:
    """A repeat is harmless. The reading starts with the last piece."""
    caller.require_admin(ACTION)
    with database.read() as tx:
        row = _require(tx, import_id)
        if row.operation_id:
            return _view(tx, blobs, row)
    if not row.blob:
        raise Conflict("The rest of the file did not come within a day. Import it again.")
    _check_length(offset + len(piece), row.size_bytes)
    if (received := blobs.append(row.blob, offset, piece)) < offset:
        raise Conflict(f"Only {received:,} bytes have come. Go on from there.", field="offset")
    with database.write() as tx:
        return _go_on(tx, blobs, caller, row.id, received)


def _go_on(tx: Tx, blobs: Blobs, caller: Caller, import_id: int, received: int) -> ImportView:
    tx.lock(queue.LOCK)
    row = _require(tx, import_id)
    if received == row.size_bytes and not row.operation_id:
        title = f"{'Preview' if row.options['dry_run'] else 'Import'} {row.file_name}"
        started = queue.start(tx, caller, KIND, title, {"import": row.id})
        tx.update_all(imports, {row.id: {"operation_id": started}})
    return _view(tx, blobs, _require(tx, row.id))


def get_import(tx: Tx, blobs: Blobs, caller: Caller, import_id: int) -> ImportView:
    caller.require_admin("see imports")
    return _view(tx, blobs, _require(tx, import_id))


def list_imports(
    tx: Tx, blobs: Blobs, caller: Caller, limit: int, cursor: str | None = None
) -> Page[ImportView]:
    caller.require_admin("see imports")
    return paging.newest_first(
        tx, select(imports), imports.c.id, limit, cursor, lambda row: _view(tx, blobs, row)
    )


def list_rejected(
    tx: Tx, caller: Caller, import_id: int, limit: int, cursor: str | None = None
) -> Page[RejectedLine]:
    caller.require_admin("see imports")
    number = rejections.c.number
    query = select(rejections).filter_by(import_id=_require(tx, import_id).id).order_by(number)
    query = query.where(number > min(number_cursor(cursor or "0"), 2**31 - 1))
    rows, following = page_of(tx.run(query.limit(limit + 1)).all(), limit, lambda row: row.number)
    return Page(items=[RejectedLine(**row._mapping) for row in rows], next=following)


def all_rejected(
    database: Database, caller: Caller, import_id: int
) -> Iterator[list[RejectedLine]]:
    """Refuses at once, and then reads a batch at a time."""

    def read(cursor: str | None) -> Page[RejectedLine]:
        with database.read() as tx:
            return list_rejected(tx, caller, import_id, 10 * MAX_LIMIT, cursor)

    def batches(page: Page[RejectedLine]) -> Iterator[list[RejectedLine]]:
        yield page.items
        while page.next:
            page = read(page.next)
            yield page.items

    return batches(read(None))


def delete_spent_files(database: Database, blobs: Blobs) -> None:
    """Those that have been read, and those whose upload broke off."""
    with database.read() as tx:
        stale = imports.c.operation_id.is_(None) & (imports.c.created_at < tx.now - _PATIENCE)
        query = select(*imports.c["id", "blob"]).outerjoin(operations)
        spent = tx.run(query.where(imports.c.blob.is_not(None), stale | ~operations.c.live)).all()
    for import_id, blob in spent:
        blobs.delete(blob)
        with database.write() as tx:
            tx.update_all(imports, {import_id: {"blob": None}})


def _check_length(length: int, size: int) -> None:
    if length > size:
        raise Invalid(f"That is more than the file's {size:,} bytes.", field="size_bytes")


def _require(tx: Tx, import_id: int) -> Record:
    if row := tx.run(select(imports).where(imports.c.id == import_id)).first():
        return row
    raise NotFound(f"There is no import {import_id}.")


def _view(tx: Tx, blobs: Blobs, row: Record) -> ImportView:
    work = queue.view(tx, row.operation_id) if row.operation_id else None
    return ImportView(
        **row.tally,
        **row.options,
        id=row.id,
        state=work.state if work else "uploading" if row.blob else "abandoned",
        file_name=row.file_name,
        size_bytes=row.size_bytes,
        received_bytes=row.size_bytes if work else blobs.size(row.blob) if row.blob else 0,
        operation=work,
    )
