"""Acts on jobs. An array's id stands for all of its tasks, as in Slurm.

For a job of Slurm's, an action only leaves an order, and returns its id.
"""

from collections.abc import Sequence

from app.identity import audit
from app.identity.caller import Caller
from app.inventory.nodes import QUEUE_LOCK
from app.inventory.slurm_link import SLURM
from app.jobs import attempts, changing, dependencies, lookup, models, slurm_orders, states
from app.jobs.models import jobs
from app.jobs.queue_limits import SUBMIT_LOCK, QueueLimits
from app.jobs.states import Move, State
from app.platform import outbox
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Forbidden


def hold(tx: Tx, caller: Caller, reference: str) -> int | None:
    job, tasks = _chosen(tx, caller, reference, "hold", states.WAITING)
    reason = f"Held by {caller.name}."
    values = {"reason": reason, "held_by": caller.id, "first_estimate": None}
    order_id = None
    if job.source == SLURM:
        order_id = slurm_orders.control(tx, caller, "hold", reference, job, tasks)
        values = {"held_by": caller.id}
    else:
        states.transition(tx, [Move(task.id, reason, values) for task in tasks], "held")
    # A hold is taken over from whoever could otherwise lift it: the owner or, by an admin, anyone.
    lesser = [task for task in tasks if caller.is_admin or task.held_by in (None, job.user_id)]
    tx.update_all(jobs, {task.id: values for task in lesser})
    return order_id


def release(tx: Tx, caller: Caller, reference: str) -> int | None:
    job, tasks = _chosen(tx, caller, reference, "release", states.WAITING)
    held = [task for task in tasks if task.state == "held"]
    for task in held:
        if task.held_by not in (None, task.user_id, caller.id) and not caller.is_admin:
            raise Forbidden(f"{task.reason} Only they or an admin may release it.")
    if job.source == SLURM:
        return slurm_orders.control(tx, caller, "release", reference, job, held)
    values = {"reason": None, "held_by": None, "eligible_at": tx.now, "entered_at": None}
    moves = [Move(task.id, f"Released by {caller.name}.", values) for task in held]
    states.transition(tx, moves, "pending", only_from=("held",))
    return None


def cancel(tx: Tx, caller: Caller, reference: str) -> int | None:
    """A waiting job ends now. One on a node ends, and frees it, once its processes are gone."""
    job, tasks = _chosen(tx, caller, reference, "cancel", (*states.ACTIVE, "cancelled"))
    if job.source == SLURM:
        return slurm_orders.control(tx, caller, "cancel", reference, job, tasks)
    reason = f"Cancelled by {caller.name}."
    moves = [Move(task.id, reason, {"reason": reason, "ended_at": tx.now}) for task in tasks]
    states.transition(tx, moves, "cancelled", only_from=states.WAITING)
    on_nodes = [task.attempt_id for task in tasks if task.state in states.ON_NODES]
    attempts.stop(tx, on_nodes, "cancelled", reason)
    return None


def requeue(tx: Tx, caller: Caller, reference: str) -> int | None:
    """Stops running tasks, which are charged for their run and then wait like new ones."""
    tx.lock(QUEUE_LOCK)
    job, tasks = lookup.find_tasks(tx, reference, states.ON_NODES, slurms_too=True)
    if not lookup.may_read_private(caller, job.user_id):
        raise Forbidden("Only its owner or an admin may requeue a job.")
    if not tasks:
        raise Conflict(f"Job {reference} is not running ({job.state}), so it cannot be requeued.")
    if caller.id != job.user_id:
        audit.record(tx, caller, "job.requeue", reference)
    if job.source == SLURM:
        return slurm_orders.control(tx, caller, "requeue", reference, job, tasks)
    if not all(task.requeue for task in tasks):
        raise Conflict(f"Job {reference} asked not to be requeued.")
    attempts.stop(
        tx, [task.attempt_id for task in tasks], "requeued", f"Requeued by {caller.name}."
    )
    return None


def retry(tx: Tx, caller: Caller, reference: str) -> None:
    """Queues again the tasks that failed, under their own ids. The others are left alone."""
    tx.lock(SUBMIT_LOCK)
    tx.lock(QUEUE_LOCK)
    job, tasks = lookup.find_tasks(tx, reference, states.FAILED)
    if not lookup.may_read_private(caller, job.user_id):
        raise Forbidden("Only its owner or an admin may retry a job.")
    if not tasks:
        what = "No task of array" if job.array_index is not None else "Job"
        fate = "has failed" if job.array_index is not None else f"has not failed ({job.state})"
        raise Conflict(f"{what} {reference} {fate}, so there is nothing to retry.")
    limits = QueueLimits(tx)
    for some in changing.alike(tasks):
        request = changing.request_of(tx, some[0])
        if rival := dependencies.rival_of_singleton(tx, some[0]):
            raise Conflict(
                f"Job {some[0].label} is a singleton, and job {rival.label} now has its turn. "
                "Retry it when that has ended."
            )
        # It is admitted as it would be today, so it cannot wait for what the site no longer has.
        again = changing.rework(tx, request, {}, tasks=len(some))
        if refusal := limits.let_in(again, len(some)):
            raise refusal
        values = (attempts.queued_again(tx, some[0]) or {}) | {"eligible_at": tx.now, "requeues": 0}
        values |= {"ended_at": None, "exit_code": None, "first_estimate": None}
        moves = [Move(task.id, f"Retried by {caller.name}.", values) for task in some]
        states.transition(tx, moves, "pending", only_from=states.FAILED)
        reshaped = (again.shape.key, again.owner.qos) != (some[0].shape_key, some[0].qos)
        if reshaped or changing.becomes_staged(request, again):
            changing.store(tx, some, request, again)
    if caller.id != job.user_id:
        audit.record(tx, caller, "job.retry", reference)


def record_checkpoint(tx: Tx, caller: Caller, reference: str) -> None:
    """Of one task: here an array's id means its first."""
    tx.lock(QUEUE_LOCK)
    job, _ = lookup.find_tasks(tx, reference, ())
    if not lookup.may_read_private(caller, job.user_id):
        raise Forbidden("Only its owner or an admin may report a job's checkpoint.")
    if job.state not in states.ON_NODES:
        raise Conflict(f"Job {job.label} is not running ({job.state}), so it has no checkpoint.")
    tx.update_all(models.attempts, {job.attempt_id: {"checkpoint_at": tx.now}})
    outbox.post(tx, "job", [job.id])


def _chosen(
    tx: Tx, caller: Caller, reference: str, action: str, allowed: tuple[State, ...]
) -> tuple[Record, Sequence[Record]]:
    tx.lock(QUEUE_LOCK)
    job, tasks = lookup.find_tasks(tx, reference, allowed, slurms_too=True)
    if not lookup.may_manage(tx, caller, job):
        raise Forbidden(f"Only its owner, a PI of its account or an admin may {action} a job.")
    if not tasks:
        state = "has ended" if job.state in states.ENDED else "has already started"
        raise Conflict(f"Job {reference} {state} ({job.state}), so there is nothing to {action}.")
    if caller.id != job.user_id:
        audit.record(tx, caller, f"job.{action}", reference)
    return job, tasks
