"""Where a job's results are: on the server, or in its working folder."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import accumulate
from pathlib import PurePosixPath
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select

from app.files import bundles as kept
from app.files import folders, settings
from app.files.folders import Place
from app.files.models import bundles
from app.formats.units import plural
from app.identity import audit
from app.identity.caller import Caller
from app.inventory.models import agents
from app.inventory.nodes import LOCAL_AGENT
from app.inventory.slurm_link import SLURM
from app.jobs import lookup, states, views
from app.jobs.models import OWN_SOURCE, attempts, jobs
from app.jobs.schemas import JobView
from app.jobs.slurm_models import slurm_jobs
from app.platform.blobs import Blobs
from app.platform.database import Record, Tx, chunks
from app.platform.errors import Conflict, Forbidden, Refusal, TooLarge
from app.protocol import MAX_SKIPPED, Entry

MAX_ARRAY_FILES = 100_000

_SIMULATED = "Its nodes are simulated, so its script does not run and no files are staged."
_ON_WINDOWS = (
    "It named no inputs or results, so what it wrote is on its Windows node or share. "
    "Name its results, as in *.png, and they come back here."
)


class KeptFile(NamedTuple):
    entry: Entry
    blob_key: str
    offset: int


@dataclass(frozen=True)
class Results:
    label: str
    reference: str
    """As the caller gave it."""
    staged: bool
    place: Place | None = None
    """Where storage is shared."""
    files: list[KeptFile] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    note: str | None = None
    expires_at: datetime | None = None

    @property
    def folder(self) -> str | None:
        return str(PurePosixPath(folders.HOME, self.place.root)) if self.place else None


def locate(tx: Tx, blobs: Blobs, caller: Caller, reference: str, silence_s: float) -> Results:
    """An array's id stands for all of its tasks."""
    row = _find(tx, caller, reference)
    job = views.get_job(tx, caller, reference)
    whole = lookup.means_whole_array(row, reference)
    label = job.label.partition("_")[0] if whole else job.label
    found = partial(Results, label, reference, job.stage)
    if job.mock:
        return found(note=_SIMULATED)
    if job.stage:
        return _staged(tx, blobs, job, _tasks(row, reference), found())
    if job.os == "windows":
        return found(note=_ON_WINDOWS)
    if row.source not in (OWN_SOURCE, SLURM):
        return found(note="It was imported, so its folder is not known.")
    if not row.attempt_id:
        return found(note="It has not started.")
    details = tx.run(select(slurm_jobs.c.details).where(slurm_jobs.c.id == row.id)).scalar() or {}
    root = details.get("workdir") or job.workdir
    if root is None and row.source == SLURM:
        return found(note="Slurm has not said which folder it ran in.")
    ran_on = select(agents.c.name).join(attempts).where(attempts.c.id == row.attempt_id)
    local, owner = tx.run(ran_on).scalar() == LOCAL_AGENT, folders.user_as_caller(tx, row.user_id)
    try:
        agent_id = folders.agent_for(tx, owner, silence_s, local=local, reader=caller)
    except Refusal as refusal:
        return found(note=refusal.message)
    patterns = tuple(job.results or ())
    return found(Place(agent_id, owner.id, caller, root or "", True, patterns))


def remove(tx: Tx, caller: Caller, reference: str) -> list[str]:
    """Those that the server keeps. Returns the blobs to delete after the commit."""
    job = _find(tx, caller, reference)
    tx.lock(kept.LOCK)
    tasks = _tasks(job, reference)
    if tx.run(select(jobs.c.id).where(tasks, jobs.c.state.not_in(states.ENDED)).limit(1)).first():
        raise Conflict(f"Job {reference} has not ended, so its results cannot be deleted yet.")
    found = tx.run(
        kept.BRIEFLY.join_from(bundles, jobs, jobs.c.id == bundles.c.job_id).where(tasks)
    )
    if caller.id != job.user_id:
        audit.record(tx, caller, "job.delete_results", reference)
    return [key for some in chunks(found) for key in kept.remove(tx, some)]


def _find(tx: Tx, caller: Caller, reference: str) -> Record:
    job = lookup.find_own(tx, caller, reference, "results")
    if caller.id != job.user_id and caller.scope != "full":
        raise Forbidden("The results of someone else's job need a token whose scope is full.")
    return job


def _tasks(job: Record, reference: str) -> ColumnElement[bool]:
    whole = lookup.means_whole_array(job, reference)
    return (jobs.c.submission_id if whole else jobs.c.id) == int(job.id)


def _staged(
    tx: Tx, blobs: Blobs, job: JobView, tasks: ColumnElement[bool], bare: Results
) -> Results:
    latest = select(bundles, jobs.c.label).join_from(
        jobs, bundles, bundles.c.attempt_id == jobs.c.attempt_id
    )
    latest = latest.where(tasks, bundles.c.complete)
    count = tx.run(latest.with_only_columns(func.sum(bundles.c.file_count))).scalar() or 0
    if count > MAX_ARRAY_FILES:
        raise TooLarge(f"The array has over {MAX_ARRAY_FILES:,} results. Open one task at a time.")
    rows = tx.run(latest.order_by(jobs.c.id)).all()
    rows = [row for row in rows if blobs.size(row.blob_key) == row.size_bytes]  # as after a restore
    unended = select(func.count()).where(tasks, jobs.c.state.not_in(states.ENDED))
    waiting = tx.run(unended).scalar_one()
    files = [(row.label, each) for row in rows for each in _files_of(row)]
    # The frames of a render belong together. Tasks that use the same names get a folder each.
    if len(rows) > 1 and len({each.entry.name for _, each in files}) < len(files):
        files = [
            (label, each._replace(entry=replace(each.entry, name=f"{label}/{each.entry.name}")))
            for label, each in files
        ]
    return replace(
        bare,
        files=[each for _, each in files],
        skipped=[line for row in rows for line in row.skipped][: MAX_SKIPPED + 1],
        note=_note(tx, job, len(rows), len(files), waiting),
        expires_at=min((row.expires_at for row in rows), default=None),
    )


def _files_of(bundle: Record) -> list[KeptFile]:
    entries = kept.entries_of(bundle)
    offsets = accumulate((each.size_bytes for each in entries), initial=0)
    return [KeptFile(each, bundle.blob_key, at) for each, at in zip(entries, offsets, strict=False)]


def _note(tx: Tx, job: JobView, sent: int, files: int, waiting: int) -> str | None:
    if waiting:
        more = f"More will come: {plural(waiting, 'task')} still to end."
        return more if sent else "Its results come here when it ends."
    if not sent:
        days = plural(settings.read(tx).keep_days, "day")
        return f"There are none. A job that is stopped sends none, and results are kept for {days}."
    if not files:
        return f"No file matched {', '.join(job.results)}." if job.results else "It made no files."
    return None
