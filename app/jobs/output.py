"""A job's output: appended by its agent, read by its owner."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import select

from app.identity.caller import Caller
from app.inventory.agents import AgentCaller
from app.inventory.slurm_link import SLURM
from app.jobs import lookup, states
from app.jobs.models import attempts, launches
from app.jobs.slurm_models import slurm_jobs
from app.platform.blobs import Blobs
from app.platform.database import Tx
from app.platform.errors import NotFound
from app.platform.wakeups import step_topic
from app.protocol import OutputReceipt

MAX_OUTPUT_BYTES = 256 << 20


@dataclass(frozen=True)
class Output:
    """One attempt's output as it stood at one moment."""

    blobs: Blobs
    key: str
    attempt: int
    """Its number; 0 before the first."""
    size_bytes: int
    complete: bool
    is_copied: bool = False
    """On request, from the file that a job of Slurm's writes."""
    problem: str | None = None
    """Why that file could not be read."""
    removed_at: datetime | None = None

    @property
    def capped(self) -> bool:
        return self.size_bytes >= MAX_OUTPUT_BYTES

    def read(self, start: int, end: int) -> Iterator[bytes]:
        return self.blobs.read(self.key, start, min(end, self.size_bytes))


class Destination(NamedTuple):
    key: str
    topics: tuple[str, ...] = ()
    """Of those who wait for it."""


def destination(tx: Tx, agent: AgentCaller, attempt_id: int) -> Destination | None:
    """None unless that is a live attempt, or launch, of this agent's."""
    mine = {"id": attempt_id, "agent_id": agent.id, "live": True}
    if job_id := tx.run(select(attempts.c.job_id).filter_by(**mine)).scalar():
        return Destination(key_of(attempt_id), (topic_of(job_id),))
    if part_of := tx.run(select(launches.c.attempt_id).filter_by(**mine)).scalar():
        return Destination(launch_key(attempt_id), (step_topic(part_of),))
    return None


def append(blobs: Blobs, key: str, offset: int, data: bytes) -> OutputReceipt:
    size = blobs.append(key, offset, data[: max(MAX_OUTPUT_BYTES - offset, 0)])
    return OutputReceipt(size, closed=size >= MAX_OUTPUT_BYTES)


def open_output(
    tx: Tx, blobs: Blobs, caller: Caller, reference: str, number: int | None = None
) -> Output:
    """Of the latest attempt, unless `number` names another."""
    job = lookup.find_own(tx, caller, reference, "output")
    which = (attempts.c.job_id == job.id, attempts.c.number == (number or job.attempt_count))
    mirrored = None
    if job.source == SLURM and not number:  # whose runs are numbered as they were heard of
        which = (attempts.c.job_id == job.id, attempts.c.id == job.attempt_id)
        mirrored = tx.run(select(slurm_jobs).where(slurm_jobs.c.id == job.id)).first()
    attempt = tx.run(select(attempts).where(*which)).first()
    if attempt is None:
        if number:
            raise NotFound(f"Job {job.label} has no attempt {number}.")
        return Output(blobs, "", 0, 0, complete=job.state in states.ENDED)
    # The state is read before the size, and an agent reports the end after the last byte.
    complete = not attempt.live if number else job.state in states.ENDED
    if attempt.output_removed_at:
        return Output(blobs, "", attempt.number, 0, complete, removed_at=attempt.output_removed_at)
    key, problem = key_of(attempt.id), mirrored.output_problem if mirrored else None
    if mirrored:
        complete = complete and (mirrored.output_whole_of == attempt.id or problem is not None)
    return Output(blobs, key, attempt.number, blobs.size(key), complete, bool(mirrored), problem)


def blob_keys(tx: Tx) -> list[str]:
    """Of every attempt that may have output."""
    kept = attempts.c.output_removed_at.is_(None)
    own = select(attempts.c.id).where(attempts.c.agent_id.is_not(None), kept)
    copied = select(attempts.c.id).join(slurm_jobs, slurm_jobs.c.id == attempts.c.job_id)
    every = own.union_all(copied.where(slurm_jobs.c.output_at.is_not(None)))
    return [key_of(each) for each in tx.run(every).scalars()]


def topic_of(job_id: int) -> str:
    return f"output:{job_id}"


def launch_key(launch_id: int) -> str:
    return f"steps/{launch_id}"


def key_of(attempt_id: int) -> str:
    return f"output/{attempt_id // 1000}/{attempt_id}"
