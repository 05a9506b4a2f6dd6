"""The server's side of staging: an attempt's inputs on their way in, and its results out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import exists, select

from app.files import bundles as kept
from app.files import folders, orders
from app.files.models import bundles, job_inputs
from app.inventory.agents import AgentCaller
from app.jobs import lookup
from app.jobs.models import attempts, jobs
from app.jobs.staging import Source, source_of
from app.platform.blobs import Blobs
from app.platform.database import Record, Tx
from app.platform.errors import NotFound, Refusal, TooLarge
from app.protocol import MAX_FILES, PIECE_BYTES, FileAnswer, FileReceipt, Inputs


class Staged(NamedTuple):
    attempt: Record
    sources: list[Source]
    held: dict[int, Record]
    """The bundles that there are for them, by position."""

    @property
    def uncopied(self) -> list[int]:
        """A copy that failed before this attempt began is tried again."""
        return [
            position
            for position, source in enumerate(self.sources)
            if source.path
            and (
                (copy := self.held.get(position)) is None
                or (copy.error and copy.expires_at < self.attempt.assigned_at)
            )
        ]


def find(tx: Tx, agent: AgentCaller, attempt_id: int) -> Staged:
    query = (
        select(*attempts.c["id", "job_id", "assigned_at"])
        .add_columns(*jobs.c["label", "user_id", "submission_id", "amendment_id", "eligible_at"])
        .join(jobs, jobs.c.id == attempts.c.job_id)
        .where(attempts.c.id == attempt_id, attempts.c.agent_id == agent.id, attempts.c.live)
    )
    attempt = tx.run(query).first()
    request = lookup.request_of(tx, attempt) if attempt else None
    if attempt is None or request is None or not request.resolved.get("stage"):
        raise NotFound("This agent is running no such staged attempt.")
    its = kept.BRIEFLY.add_columns(job_inputs.c.position)
    its = its.join_from(job_inputs, bundles, bundles.c.id == job_inputs.c.bundle_id)
    its = its.join(jobs, kept.SERVES_JOB).where(jobs.c.id == attempt.job_id)
    held = tx.run(its.order_by(bundles.c.id.desc()))  # the oldest stands, so it never changes
    sources = [source_of(each) for each in request.resolved.get("inputs") or ()]
    return Staged(attempt, sources, {row.position: row for row in held})


def order_copies(tx: Tx, agent: AgentCaller, attempt_id: int, silence_s: float) -> list[str]:
    """When the first task starts, so that an earlier job may make them. The tasks that are in
    line by then share the copies. Returns the blobs to delete after the commit."""
    tx.lock(kept.LOCK)
    staged = find(tx, agent, attempt_id)
    owner = folders.user_as_caller(tx, staged.attempt.user_id)
    failed = [staged.held[each] for each in staged.uncopied if each in staged.held]
    stale = kept.remove(tx, [*failed, *_outgrown(tx, staged.attempt.submission_id)])
    read_at = max(tx.now, staged.attempt.eligible_at)  # another server's clock may be ahead
    for position in staged.uncopied:
        path = staged.sources[position].path or ""
        bundle_id = kept.add(tx, "copy", owner.id, path)
        link = {"submission_id": staged.attempt.submission_id, "position": position}
        tx.insert_all(job_inputs, [link | {"bundle_id": bundle_id, "read_at": read_at}])
        try:
            place, inner = folders.place_of(tx, owner, path, silence_s)
            orders.place(tx, orders.new_key(), place, "pack", inner, bundle_id)
        except Refusal as refusal:
            tx.update_all(bundles, {bundle_id: {"error": refusal.message, "expires_at": tx.now}})
    return stale


def _outgrown(tx: Tx, submission_id: int) -> Sequence[Record]:
    """Copies that no job will use again. They go now, to leave room in the owner's quota."""
    wanted = exists().where(kept.SERVES_JOB, jobs.c.ended_at.is_(None))
    its = kept.BRIEFLY.join_from(job_inputs, bundles, bundles.c.id == job_inputs.c.bundle_id)
    return tx.run(its.where(job_inputs.c.submission_id == submission_id, ~wanted)).all()


def inputs(tx: Tx, agent: AgentCaller, attempt_id: int) -> Inputs:
    staged = find(tx, agent, attempt_id)
    for position, source in enumerate(staged.sources):
        if (bundle := staged.held.get(position)) is None and source.path is None:
            return Inputs(error=f"The upload {source.name} has expired. Upload it again.")
        if bundle and bundle.error:
            return Inputs(error=bundle.error)
    if sum(bundle.complete for bundle in staged.held.values()) < len(staged.sources):
        return Inputs(ready=False)
    if sum(bundle.file_count for bundle in staged.held.values()) > MAX_FILES:
        return Inputs(error=f"They hold more than {MAX_FILES:,} files. Put some in an archive.")
    entries = [
        replace(each, name=f"{source.name}/{each.name}".removesuffix("/"))
        for position, source in enumerate(staged.sources)
        for each in kept.entries_of(kept.find(tx, staged.held[position].id))
    ]
    return Inputs(entries=entries)


def read_inputs(blobs: Blobs, staged: Staged, offset: int) -> bytes:
    """A piece, which ends with the bundle that it starts in. Empty if the bytes have gone."""
    for _, bundle in sorted(staged.held.items()):
        if offset < bundle.size_bytes:
            end = min(offset + PIECE_BYTES, blobs.size(bundle.blob_key))
            return b"".join(blobs.read(bundle.blob_key, offset, end))
        offset -= bundle.size_bytes
    return b""


def results_of(tx: Tx, attempt_id: int) -> Record | None:
    return tx.run(kept.BRIEFLY.where(bundles.c.attempt_id == attempt_id)).first()


def declare_results(
    tx: Tx, blobs: Blobs, agent: AgentCaller, attempt_id: int, found: FileAnswer
) -> FileReceipt:
    tx.lock(kept.LOCK)
    attempt, found = find(tx, agent, attempt_id).attempt, orders.checked(found, as_tree=True)
    earlier, of_job = (
        results_of(tx, attempt_id),
        {"job_id": attempt.job_id, "attempt_id": attempt_id},
    )
    name = f"job-{attempt.label}"
    bundle = kept.find(
        tx, earlier.id if earlier else kept.add(tx, "results", attempt.user_id, name, **of_job)
    )
    try:
        return FileReceipt(kept.declare(tx, blobs, bundle, found))
    except TooLarge:
        return FileReceipt(room_bytes=kept.room(tx, blobs, bundle)[0])
