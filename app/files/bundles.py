"""What the server keeps: uploads, copies of inputs, and results."""

import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Select, delete, func, select

from app import protocol
from app.files import settings
from app.files.models import bundles, file_orders, job_inputs
from app.formats.sizes import human_size
from app.jobs.models import jobs
from app.platform import counters
from app.platform.blobs import Blobs
from app.platform.database import Record, Tx
from app.platform.errors import Invalid, TooLarge, Unavailable
from app.protocol import Entry, FileAnswer

LOCK = "files"
SPARE_BYTES = 10**9
"""Of the server's disk, which its database and jobs' output need."""

_WHOLLY = select(bundles)
BRIEFLY = select(*(each for each in bundles.c if each.name != "entries"))
SERVES_JOB = (jobs.c.submission_id == job_inputs.c.submission_id) & (
    job_inputs.c.read_at.is_(None) | (job_inputs.c.read_at >= jobs.c.eligible_at)
)
"""Joins `job_inputs` to `jobs`."""


def add(tx: Tx, kind: str, user_id: int, name: str, **values: Any) -> int:
    """Empty and unfinished. The caller holds the lock."""
    (bundle_id,) = counters.take(tx, "bundle")
    row = {"id": bundle_id, "kind": kind, "user_id": user_id, "name": name, "complete": False}
    row |= {"blob_key": _new_key(), "size_bytes": 0, "file_count": 0, "entries": [], "skipped": []}
    tx.insert_all(bundles, [row | {"expires_at": tx.now + timedelta(days=1), **values}])
    return bundle_id


def find(tx: Tx, bundle_id: int, query: Select[*tuple[Any, ...]] = _WHOLLY) -> Record:
    return tx.run(query.where(bundles.c.id == bundle_id)).one()


def entries_of(bundle: Record) -> list[Entry]:
    return [Entry(**each) for each in bundle.entries]


def room(tx: Tx, blobs: Blobs, bundle: Record) -> tuple[int, str]:
    """The most that it may hold, and a sentence on why. The caller holds the lock."""
    spec, others = (
        settings.read(tx),
        (bundles.c.user_id == bundle.user_id, bundles.c.id != bundle.id),
    )
    used = int(tx.run(select(func.sum(bundles.c.size_bytes)).where(*others)).scalar() or 0)
    free = blobs.free_bytes() + blobs.size(bundle.blob_key) - SPARE_BYTES
    most, why = min(
        (spec.max_size, f"The most at a time is {human_size(spec.max_size)}."),
        (
            spec.user_quota - used,
            f"The server keeps {human_size(spec.user_quota)} for each user, and holds "
            f"{human_size(used)} of yours. Delete some uploads or results.",
        ),
        (free, "The server's disk is nearly full."),
    )
    return max(most, 0), why


def declare(tx: Tx, blobs: Blobs, bundle: Record, found: FileAnswer) -> int:
    """Says what it will hold, and returns how much of that has come already."""
    size = sum(each.size_bytes for each in found.entries)
    values = {"entries": protocol.encode(found.entries), "skipped": found.skipped}
    if values["entries"] != bundle.entries:
        most, why = room(tx, blobs, bundle)
        if size > most:
            raise TooLarge(f"{bundle.name} comes to {human_size(size)}. {why}")
        blobs.delete(bundle.blob_key)  # the files have changed since an earlier try
        values |= {"size_bytes": size, "file_count": len(found.entries), "complete": False}
    tx.update_all(bundles, {bundle.id: values})
    if (held := blobs.size(bundle.blob_key)) == size:
        finish(tx, bundle)
    return held


def append(blobs: Blobs, bundle: Record, offset: int, data: bytes) -> int:
    """Returns how much it holds. A repeat stores nothing, and neither does a gap."""
    if offset + len(data) > bundle.size_bytes:
        raise Invalid(f"That goes past its size of {bundle.size_bytes:,} bytes.", field="offset")
    if blobs.free_bytes() < SPARE_BYTES:
        raise Unavailable("The server's disk is nearly full. Try again later.")
    return blobs.append(bundle.blob_key, offset, data)


def finish(tx: Tx, bundle: Record) -> None:
    expires_at = tx.now if bundle.kind == "copy" else kept_until(tx, tx.now)
    tx.update_all(bundles, {bundle.id: {"complete": True, "expires_at": expires_at}})


def kept_until(tx: Tx, last_used_at: datetime) -> datetime:
    return last_used_at + timedelta(days=settings.read(tx).keep_days)


def remove(tx: Tx, some: Sequence[Record]) -> list[str]:
    """Returns their blobs, to delete after the commit."""
    ids = [each.id for each in some]
    tx.run(delete(job_inputs).where(job_inputs.c.bundle_id.in_(ids)))
    tx.run(delete(file_orders).where(file_orders.c.bundle_id.in_(ids)))
    tx.run(delete(bundles).where(bundles.c.id.in_(ids)))
    return [each.blob_key for each in some]


def _new_key() -> str:
    """Not from its id, which a restore gives out again."""
    key = secrets.token_hex(12)
    return f"files/{key[:2]}/{key}"
