"""What is asked of Slurm. Each order is a row, which the worker on a login node carries out."""

import secrets
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Literal

from sqlalchemy import select

from app.identity.caller import Caller
from app.inventory import slurm_link
from app.inventory.slurm_link import SLURM
from app.jobs import lookup, states
from app.jobs.admission import ForSlurm
from app.jobs.slurm_models import slurm_jobs, slurm_orders
from app.jobs.states import Move
from app.platform.database import Record, Tx
from app.platform.errors import Conflict
from app.platform.wakeups import ORDER, READ

Action = Literal["cancel", "hold", "release", "requeue"]

ON_ITS_WAY = "It is on its way to Slurm."
REFUSED = "Slurm refused the job."
_READ_EVERY = timedelta(seconds=1)


def add(tx: Tx, kind: str, job_id: int | None, body: dict[str, Any]) -> int:
    row = {"kind": kind, "job_id": job_id, "body": body, "open": True, "created_at": tx.now}
    made: int = tx.run(slurm_orders.insert().returning(slurm_orders.c.id), row).scalar_one()
    tx.wake(READ if kind == "read" else ORDER)
    return made


def submit(tx: Tx, first_id: int, asked: ForSlurm) -> None:
    add(tx, "submit", first_id, {"token": secrets.token_hex(8), **asked._asdict()})


def latest(tx: Tx, job_id: int, *kinds: str) -> Record | None:
    its = (slurm_orders.c.job_id == job_id, slurm_orders.c.kind.in_(kinds))
    return tx.run(select(slurm_orders).where(*its).order_by(slurm_orders.c.id.desc())).first()


def close(tx: Tx, order_id: int, error: str | None = None, **values: Any) -> None:
    tx.update_all(slurm_orders, {order_id: {"open": False, "error": error, **values}})
    tx.wake(topic(order_id))


def topic(order_id: int) -> str:
    return f"{SLURM}:{order_id}"


def control(
    tx: Tx, caller: Caller, action: Action, reference: str, job: Record, tasks: Sequence[Record]
) -> int | None:
    """Returns the order, unless Slurm need not hear of it. The caller holds the queue lock."""
    slurm_link.require(tx, "jobs")
    whole = job.array_index is None or lookup.means_whole_array(job, reference)
    if not (tasks := [task for task in tasks if task.state != "cancelled"]):
        return None
    if not job.label.startswith(f"{SLURM}:"):
        if action != "cancel":
            raise Conflict(f"Job {job.label} has not reached Slurm yet. Try again once it has.")
        handover = latest(tx, job.submission_id, "submit")
        if whole and handover and handover.sent_at is None:
            end_unsent(tx, tasks, "cancelled", f"Cancelled by {caller.name}.")
            close(tx, handover.id)
            return None
    said = f"{caller.name} asked Slurm to {action} it."
    states.note(tx, [(task.id, task.state, said) for task in tasks])
    return add(tx, action, job.id, {"whole": whole})


def end_unsent(
    tx: Tx, tasks: Sequence[Record], state: Literal["cancelled", "failed"], reason: str
) -> None:
    """For jobs that Slurm has never had."""
    moves = [Move(task.id, reason, {"reason": reason, "ended_at": tx.now}) for task in tasks]
    states.follow(tx, [(state, move) for move in moves])


def output_is_stale(tx: Tx, job: Record) -> bool:
    """However many are reading, a job's file is looked at once a second."""
    mirrored = tx.run(select(slurm_jobs).where(slurm_jobs.c.id == job.id)).first()
    if mirrored is None or job.attempt_id in (None, mirrored.output_whole_of):
        return False
    recent = mirrored.output_at is not None and abs(tx.now - mirrored.output_at) < _READ_EVERY
    return not (recent and (job.state in states.ACTIVE or mirrored.output_problem))


def fetch_output(tx: Tx, job: Record) -> int:
    tx.lock(f"{SLURM} output")
    last = latest(tx, job.id, "read")
    return last.id if last and last.open else add(tx, "read", job.id, {})
