"""Hold, release and cancel. An array's id stands for all of its tasks, as in Slurm."""

from collections.abc import Sequence

from sqlalchemy import select

from app.identity import audit
from app.identity.caller import Caller
from app.inventory.nodes import QUEUE_LOCK
from app.jobs import attempts, lookup, states
from app.jobs.models import jobs
from app.jobs.states import Move, State
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Forbidden


def hold(tx: Tx, caller: Caller, reference: str) -> None:
    job, tasks = _chosen(tx, caller, reference, "hold", states.WAITING)
    reason = f"Held by {caller.name}."
    values = {"reason": reason, "held_by": caller.id}
    states.transition(tx, [Move(task.id, reason, values) for task in tasks], "held")
    # A hold is taken over from whoever could otherwise lift it: the owner or, by an admin, anyone.
    lesser = [task for task in tasks if caller.is_admin or task.held_by in (None, job.user_id)]
    tx.update_all(jobs, {task.id: values for task in lesser})


def release(tx: Tx, caller: Caller, reference: str) -> None:
    _, tasks = _chosen(tx, caller, reference, "release", states.WAITING)
    held = [task for task in tasks if task.state == "held"]
    for task in held:
        if task.held_by not in (None, task.user_id, caller.id) and not caller.is_admin:
            raise Forbidden(f"{task.reason} Only they or an admin may release it.")
    values = {"reason": None, "held_by": None}
    moves = [Move(task.id, f"Released by {caller.name}.", values) for task in held]
    states.transition(tx, moves, "pending", only_from=("held",))


def cancel(tx: Tx, caller: Caller, reference: str) -> None:
    """A waiting job ends now. One on a node ends, and frees it, once its processes are gone."""
    _, tasks = _chosen(tx, caller, reference, "cancel", (*states.ACTIVE, "cancelled"))
    reason = f"Cancelled by {caller.name}."
    moves = [Move(task.id, reason, {"reason": reason, "ended_at": tx.now}) for task in tasks]
    states.transition(tx, moves, "cancelled", only_from=states.WAITING)
    on_nodes = [task.attempt_id for task in tasks if task.state in states.ON_NODES]
    attempts.stop(tx, on_nodes, "cancelled", reason)


def _chosen(
    tx: Tx, caller: Caller, reference: str, action: str, allowed: tuple[State, ...]
) -> tuple[Record, Sequence[Record]]:
    tx.lock(QUEUE_LOCK)
    job = lookup.find(tx, reference)
    if not lookup.may_manage(tx, caller, job):
        raise Forbidden(f"Only its owner, a PI of its account or an admin may {action} a job.")
    whole_array = job.id == job.submission_id and reference != job.label
    which = jobs.c.submission_id == job.id if whole_array else jobs.c.id == job.id
    tasks = tx.run(select(jobs).where(which, jobs.c.state.in_(allowed))).all()
    if not tasks:
        state = "has ended" if job.state in states.ENDED else "has already started"
        raise Conflict(f"Job {reference} {state} ({job.state}), so there is nothing to {action}.")
    if caller.id != job.user_id:
        audit.record(tx, caller, f"job.{action}", reference)
    return job, tasks
