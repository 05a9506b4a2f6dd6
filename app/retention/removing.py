"""Removes one kind of thing from some ended jobs, and leaves a note of it in its place.

Each function chooses in a snapshot and then writes only to what had ended there, so a job that is
retried meanwhile loses nothing new. The note commits first and a repeat is harmless, so a crash
leaves nothing that merely looks empty. None of this takes the queue lock.
"""

from collections.abc import Iterator, Sequence

from sqlalchemy import bindparam, delete, func, select, update

from app.jobs import output
from app.jobs.models import attempts, job_events, jobs, samples
from app.jobs.slurm_models import slurm_jobs
from app.platform.bulk import among
from app.platform.database import Record, Tx
from app.platform.runtime import Runtime

MAX_SAMPLES = 5000
"""In one transaction. One job over many nodes can have far more."""

_a, _e, _s = attempts.c, job_events.c, samples.c
_ENDED = select(*_a["id", "mock", "started_at"]).where(among(_a.job_id), ~_a.live)
_NOTE_OUTPUT = update(attempts).where(among(_a.id), _a.output_removed_at.is_(None))
_SERIES = (
    select(*_s["attempt_id", "position"], func.count().label("size"))
    .where(among(_s.attempt_id))
    .group_by(*_s["attempt_id", "position"])
)
_DELETE_SERIES = delete(samples).filter_by(attempt_id=bindparam("of"), position=bindparam("on"))
_EVENTS = select(*_e["id", "job_id"]).where(among(_e.job_id))


def remove_output(runtime: Runtime, tx: Tx, job_ids: Sequence[int]) -> None:
    ran = tx.run_among(_ENDED.where(_a.agent_id.is_not(None)), job_ids).all()
    # A real run is noted even with no file: a backup that was under way may have missed it.
    had = [
        row.id
        for row in ran
        if (row.started_at and not row.mock) or runtime.blobs.size(output.key_of(row.id))
    ]
    _delete_output(runtime, had)


def remove_copies(runtime: Runtime, tx: Tx, job_ids: Sequence[int]) -> None:
    """Of Slurm's jobs. The last run's output is copied again from its file, if someone asks."""
    ended = tx.run_among(_ENDED, job_ids).scalars()
    _delete_output(runtime, [each for each in ended if runtime.blobs.size(output.key_of(each))])
    latest = select(jobs.c.attempt_id).where(among(jobs.c.id))
    uncopied = dict.fromkeys(("output_at", "output_problem", "output_whole_of"))
    with runtime.database.write() as write:
        write.update_all(slurm_jobs, dict.fromkeys(job_ids, uncopied))
        cleared = update(attempts).where(_a.id.in_(latest)).values(output_removed_at=None)
        write.run_among(cleared, job_ids)


def remove_samples(runtime: Runtime, tx: Tx, job_ids: Sequence[int]) -> None:
    attempt_ids = tx.run_among(_ENDED, job_ids).scalars().all()
    for some in _in_batches(tx.run_among(_SERIES, attempt_ids).all()):
        with runtime.database.write() as write:
            noted = {"samples_removed_at": write.now}
            write.update_all(attempts, {row.attempt_id: noted for row in some})
            write.run(_DELETE_SERIES, [{"of": row.attempt_id, "on": row.position} for row in some])


def remove_events(runtime: Runtime, tx: Tx, job_ids: Sequence[int]) -> None:
    """Each job's last event stays. So the newest id never goes back, and whoever follows events by
    id, such as the stream or the reports, still learns of every job that has changed."""
    events = sorted(tx.run_among(_EVENTS, job_ids).all())
    last = {job_id: event_id for event_id, job_id in events}
    if earlier := {event_id: job_id for event_id, job_id in events if event_id != last[job_id]}:
        with runtime.database.write() as write:
            noted = {"earlier_removed_at": write.now}
            write.update_all(job_events, {last[job_id]: noted for job_id in earlier.values()})
            write.run_among(delete(job_events).where(among(_e.id)), earlier)


def _delete_output(runtime: Runtime, attempt_ids: Sequence[int]) -> None:
    if attempt_ids:
        with runtime.database.write() as write:
            write.run_among(_NOTE_OUTPUT.values(output_removed_at=write.now), attempt_ids)
        runtime.blobs.delete(*map(output.key_of, attempt_ids))


def _in_batches(series: Sequence[Record]) -> Iterator[list[Record]]:
    batch: list[Record] = []
    size = 0
    for row in series:
        if batch and size + row.size > MAX_SAMPLES:
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += row.size
    if batch:
        yield batch
