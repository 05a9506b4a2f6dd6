"""Files that a user sends ahead, for jobs to take as inputs."""

from sqlalchemy import ColumnElement, select

from app.files import bundles as kept
from app.files.models import bundles, job_inputs
from app.files.schemas import NewUpload, UploadedFile, UploadView
from app.identity.caller import Caller
from app.jobs import states
from app.jobs.models import jobs
from app.platform import paging
from app.platform.blobs import Blobs
from app.platform.database import Database, Record, Tx
from app.platform.errors import Conflict, NotFound, TooLarge
from app.platform.schemas import Page
from app.protocol import Entry, FileAnswer

MAX_UPLOADS = 5000


def begin(tx: Tx, blobs: Blobs, caller: Caller, new: NewUpload) -> UploadView:
    tx.lock(kept.LOCK)
    if tx.run(select(bundles.c.id).where(*_of(caller)).offset(MAX_UPLOADS - 1).limit(1)).first():
        raise TooLarge(f"You have {MAX_UPLOADS:,} uploads, which is the most. Delete some.")
    alone = UploadedFile.model_construct(
        name="", size_bytes=new.size_bytes or 0, executable=new.executable
    )
    now_s = int(tx.now.timestamp())
    entries = [
        Entry(each.name, each.size_bytes, now_s, "program" if each.executable else "file")
        for each in new.files or [alone]
    ]
    upload_id = kept.add(tx, "upload", caller.id, new.name)
    kept.declare(tx, blobs, kept.find(tx, upload_id), FileAnswer(entries))
    return get(tx, blobs, caller, upload_id)


def get(tx: Tx, blobs: Blobs, caller: Caller, upload_id: int) -> UploadView:
    return _view(blobs, _require(tx, caller, upload_id))


def receive(
    database: Database, blobs: Blobs, caller: Caller, upload_id: int, offset: int, data: bytes
) -> UploadView:
    """Stores a piece outside any transaction."""
    with database.read() as tx:
        upload = _require(tx, caller, upload_id)
    if kept.append(blobs, upload, offset, data) < upload.size_bytes or upload.complete:
        return _view(blobs, upload)
    with database.write() as tx:
        kept.finish(tx, upload)
        return get(tx, blobs, caller, upload_id)


def list_uploads(
    tx: Tx, blobs: Blobs, caller: Caller, limit: int, cursor: str | None
) -> Page[UploadView]:
    query = kept.BRIEFLY.where(*_of(caller))
    return paging.newest_first(
        tx, query, bundles.c.id, limit, cursor, lambda row: _view(blobs, row)
    )


def remove(tx: Tx, caller: Caller, upload_id: int) -> list[str]:
    """Returns the blobs to delete after the commit."""
    tx.lock(kept.LOCK)
    upload = _require(tx, caller, upload_id)
    using = select(jobs.c.label).join(
        job_inputs, job_inputs.c.submission_id == jobs.c.submission_id
    )
    using = using.where(job_inputs.c.bundle_id == upload_id, jobs.c.state.not_in(states.ENDED))
    if label := tx.run(using.limit(1)).scalar():
        raise Conflict(f"Job {label} still needs {upload.name}. Cancel it first, or let it end.")
    return kept.remove(tx, [upload])


def _of(caller: Caller) -> tuple[ColumnElement[bool], ...]:
    return bundles.c.user_id == caller.id, bundles.c.kind == "upload"


def _require(tx: Tx, caller: Caller, upload_id: int) -> Record:
    if row := tx.run(kept.BRIEFLY.where(*_of(caller), bundles.c.id == upload_id)).first():
        return row
    raise NotFound(f"You have no upload {upload_id}. It may have expired.")


def _view(blobs: Blobs, row: Record) -> UploadView:
    return UploadView(
        id=row.id,
        name=row.name,
        input=f"upload:{row.id}/{row.name}",
        size_bytes=row.size_bytes,
        received_bytes=blobs.size(row.blob_key),
        complete=row.complete,
        expires_at=row.expires_at,
    )
