"""Finds the job that a caller means, and says what the caller may do with it."""

import re
from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import ColumnElement, func, literal, select

from app.engine.model import Shape
from app.identity import accounts
from app.identity.caller import Caller
from app.inventory.slurm_link import SLURM
from app.jobs.models import amendments, jobs, shapes, submissions
from app.jobs.slurm_models import slurm_jobs
from app.platform.bulk import among
from app.platform.database import Record, Tx, chunks
from app.platform.errors import Conflict, Forbidden, NotFound
from app.platform.isolation import isolating
from app.platform.recent import recent

_ID = re.compile("[0-9]{1,18}")
_SLURM_ID = re.compile(f"{SLURM}:([0-9]{{1,18}})")
_MAX_CACHED_SHAPES = 20_000
_LABELS = select(jobs.c.id, jobs.c.label).where(among(jobs.c.id))
_AMENDMENTS = select(amendments).where(among(amendments.c.id))


def find(tx: Tx, reference: str) -> Record:
    """By id (`15`) or by label (`15_2`, `slurm:42`). An array's id finds its first task."""
    return tx.once(("job", reference), lambda: _find(tx, reference))


def _find(tx: Tx, reference: str) -> Record:
    match = jobs.c.id == int(reference) if _ID.fullmatch(reference) else jobs.c.label == reference
    if in_slurm := _SLURM_ID.fullmatch(reference):
        match = jobs.c.id == _slurms(tx, int(in_slurm[1]))
    if job := tx.run(select(jobs).where(match).order_by(jobs.c.id.desc())).first():
        return job
    raise NotFound(f"There is no job {reference[:40]}.")


def labels_of(tx: Tx, ids: Collection[int]) -> dict[int, str]:
    return {each.id: each.label for each in tx.run_among(_LABELS, ids)} if ids else {}


def means_whole_array(job: Record, reference: str) -> bool:
    # A task's raw id in Slurm is neither of these.
    names_it = reference.isdecimal() or reference == job.label.partition("_")[0]
    return bool(job.id == job.submission_id and reference != job.label and names_it)


def known_in_slurm_as(number: int) -> ColumnElement[bool]:
    """Of `slurm_jobs`."""
    return (slurm_jobs.c.number == number) | (slurm_jobs.c.raw_id == number)


def _slurms(tx: Tx, number: int) -> int | None:
    """The latest job with that id, since Slurm uses its ids again."""
    query = select(slurm_jobs.c.number, *jobs.c["id", "submission_id"]).join(jobs)
    query = query.where(known_in_slurm_as(number))
    found = tx.run(
        query.order_by(slurm_jobs.c.watched.desc(), jobs.c.submitted_at.desc()).limit(1)
    ).first()
    if found is None:
        return None
    return int(found.submission_id if found.number == number and found.submission_id else found.id)


def find_tasks(
    tx: Tx, reference: str, allowed: Iterable[str], *, slurms_too: bool = False
) -> tuple[Record, Sequence[Record]]:
    """The job, and those that the reference stands for that are in one of some states."""
    job = find(tx, reference)
    if job.source == SLURM and not slurms_too:
        raise Conflict(
            f"Job {job.label} is Slurm's. From here it can be held, released, requeued or "
            "cancelled. For anything else, use Slurm's own commands."
        )
    key = jobs.c.submission_id if means_whole_array(job, reference) else jobs.c.id
    query = select(jobs).where(key == job.id, jobs.c.state.in_(allowed)).order_by(jobs.c.id)
    return job, tx.run(query).all()


def request_of(tx: Tx, job: Record) -> Record | None:
    """Its `options` and `resolved`, as submitted or as last changed."""
    table = amendments if job.amendment_id else submissions
    query = select(table.c.options, table.c.resolved)
    return tx.run(query.where(table.c.id == (job.amendment_id or job.submission_id))).first()


def amendments_of(tx: Tx, some: Iterable[Record]) -> dict[int, Record]:
    ids = {job.amendment_id for job in some if job.amendment_id}
    return {row.id: row for row in tx.run_among(_AMENDMENTS, ids)} if ids else {}


def in_partition(name: str) -> ColumnElement[bool]:
    listed = literal(",") + jobs.c.partition + ","
    # REPLACE, unlike SQLite's LIKE, minds case and has no wildcards.
    return func.replace(listed, f",{name},", "") != listed


def may_read_private(caller: Caller, owner_id: int) -> bool:
    return caller.is_admin or caller.id == owner_id


def find_own(tx: Tx, caller: Caller, reference: str, what: str) -> Record:
    job = find(tx, reference)
    if not may_read_private(caller, job.user_id):
        raise Forbidden(f"Only its owner and admins may read a job's {what}.")
    return job


def may_manage(tx: Tx, caller: Caller, job: Record) -> bool:
    """Hold, release and cancel are for the owner, the PIs of its account, and admins."""
    return may_read_private(caller, job.user_id) or job.account_id in accounts.run_by(tx, caller.id)


def count_by_shape(tx: Tx, states: Sequence[str]) -> list[tuple[Shape, int]]:
    """The site's own jobs in those states."""
    query = select(jobs.c.shape_key, func.count()).where(jobs.c.state.in_(states))
    query = query.group_by(jobs.c.shape_key)
    counts = dict(recent(tx, ("by shape", *states), lambda its: its.run(query).all()))
    counts.pop(None, None)
    known, _ = isolating(lambda keys: list(shapes_by_key(tx, keys).items()), list(counts))
    return [(shape, counts[key]) for key, shape in known]


def shapes_by_key(tx: Tx, keys: Iterable[str]) -> dict[str, Shape]:
    cached: dict[str, Shape] = tx.memo.get("shapes", {})
    if not cached or len(cached) > _MAX_CACHED_SHAPES:
        cached = tx.memo["shapes"] = {}
    wanted = set(keys)
    for some in chunks(key for key in wanted if key not in cached):
        for key, body in tx.run(select(shapes).where(shapes.c.key.in_(some))):
            cached[key] = Shape.from_json(body, key)
    return {key: cached[key] for key in wanted}
