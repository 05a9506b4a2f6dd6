"""Changes waiting jobs. A changed request is admitted anew, by the same rules as a new one."""

from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple, cast

from sqlalchemy import select, update

from app.engine.model import Owner
from app.formats.options import Options
from app.formats.script import merge
from app.identity import audit
from app.identity.caller import Caller
from app.identity.models import users
from app.inventory import catalog
from app.inventory.nodes import QUEUE_LOCK
from app.jobs import (
    admission,
    applications,
    dependencies,
    history,
    lookup,
    reading,
    states,
    submitting,
)
from app.jobs.admission import Admitted
from app.jobs.models import amendments, jobs, submissions
from app.jobs.queue_limits import SUBMIT_LOCK, QueueLimits
from app.jobs.reading import Reading
from app.jobs.schemas import JobChange, JobNeeds, JobOptions, JobRequest, ResolvedJob
from app.platform import counters, outbox
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Forbidden, Invalid
from app.policy import versions

_NO_SCRIPT = JobRequest(script="")
_MOMENTS = {"begin", "deadline"}
_DERIVED = {"interpreter", "min_nodes", "cpus", "mock"}
_KEPT = set(ResolvedJob.model_fields) - {*JobNeeds.model_fields, *_DERIVED}
_WIDTH = {"nodes", "max_nodes", "tasks", "tasks_per_node", "cpus_per_task", "cpus_per_gpu"} | {
    *("exclusive", "partition", "gpus", "gpus_per_job", "gpus_per_task", "node_list")
}


class Request(NamedTuple):
    """A job's request as it stands, from which changes can be tried."""

    owner: Caller
    options: Mapping[str, Any]
    resolved: Mapping[str, Any]
    qos: str


def request_of(tx: Tx, job: Record) -> Request:
    stored = lookup.request_of(tx, job)
    if stored is None:
        raise Conflict(f"Job {job.label} came without its request, so it cannot be changed.")
    user = tx.run(select(users).where(users.c.id == job.user_id)).one()
    return Request(Caller(user.id, user.name, user.role), stored.options, stored.resolved, job.qos)


def rework(
    tx: Tx,
    old: Request,
    changes: Mapping[str, Any],
    *,
    by_admin: bool = False,
    trial: bool = False,
    tasks: int = 1,
) -> Admitted:
    """Stores nothing. A value of None puts an option back to its default."""
    given = {name: value for name, value in changes.items() if value is not None}
    reading.refuse_rivals(given)
    # What was chosen for it at submission stays, although the defaults may have changed since.
    pinned = {name: old.resolved[name] for name in ("name", "account", "partition")}
    if versions.rules_in_force(tx).qos:
        pinned["qos"] = old.qos
    before = {
        k: v for k, v in (dict(old.options) | pinned).items() if k not in changes or k in given
    }
    options = JobOptions.model_validate(merge(cast(Options, before), cast(Options, given)))
    carried = {name: old.resolved.get(name) for name in ("software", "inputs", "results", "stage")}
    new = Reading(_NO_SCRIPT.model_copy(update=carried), "", options, {}, trial=trial)
    applications.hold_to(tx, new, changes)
    may_hurry = by_admin or old.owner.is_admin or "nice" not in changes
    admitted = admission.admit(tx, old.owner, new, may_hurry=may_hurry, tasks=tasks)
    if becomes_staged(old, admitted):
        admitted.warnings.append("Its files are now staged, so it starts in a folder of its own.")
    return admitted


def becomes_staged(old: Request, new: Admitted) -> bool:
    return new.resolved.stage and not old.resolved.get("stage")


def change(tx: Tx, caller: Caller, reference: str, asked: JobChange) -> None:
    """An array's id stands for all of its tasks that still wait."""
    tx.lock(SUBMIT_LOCK)
    tx.lock(QUEUE_LOCK)
    job, tasks = lookup.find_tasks(tx, reference, states.WAITING)
    if not lookup.may_read_private(caller, job.user_id):
        raise Forbidden("Only its owner or an admin may change a job.")
    changes = asked.model_dump(exclude_unset=True)
    if not changes:
        raise Invalid("Say what to change, such as time_limit_s or partition.")
    if not tasks:
        state = "has ended" if job.state in states.ENDED else "has already started"
        but = "" if job.state in states.ENDED else " Only its time limit can change now."
        raise Conflict(f"Job {reference} {state} ({job.state}), so it cannot be changed.{but}")
    whole = [name for name in ("dependency", "array_throttle") if name in changes]
    if whole and job.array_index is not None and not lookup.means_whole_array(job, reference):
        message = f"{whole[0]} belongs to the whole array. Change {job.submission_id} instead."
        raise Invalid(message, field=whole[0])
    limits = QueueLimits(tx)
    for some in alike(tasks):
        _amend(tx, caller, some, changes, limits)
    if whole or "name" in changes:
        amended = lookup.find_tasks(tx, reference, states.WAITING)[1]
        _change_submission(tx, amended, changes)
        if "name" in changes:
            dependencies.follow_renaming(tx, amended, {task.name for task in tasks})
    outbox.post(tx, "job", [task.id for task in tasks])
    if caller.id != job.user_id:
        audit.record(tx, caller, "job.change", reference, **changes)


def alike(tasks: Sequence[Record]) -> list[list[Record]]:
    """The tasks of one submission, in groups that share a request."""
    groups: dict[int | None, list[Record]] = {}
    for task in tasks:
        groups.setdefault(task.amendment_id, []).append(task)
    return list(groups.values())


def store(
    tx: Tx, tasks: Sequence[Record], old: Request, new: Admitted, changed: Set[str] = frozenset()
) -> None:
    """Makes `new` the request of some tasks. `changed` are the options that were given anew."""
    kept = (_KEPT | _MOMENTS | {"comment"}) - changed
    if becomes_staged(old, new):
        kept -= {"stage", "workdir", "submit_dir"}
    resolved = new.resolved.model_dump(mode="json", exclude_defaults=True, exclude=kept)
    resolved |= {name: value for name, value in old.resolved.items() if name in kept}
    (amendment_id,) = counters.take(tx, "amendment")
    row = {"id": amendment_id, "options": new.options, "resolved": resolved}
    tx.insert_all(
        amendments, [row | {"requested_time_s": new.requested_time_s, "warnings": new.warnings}]
    )
    submitting.store_shapes(tx, [new.shape])
    values = submitting.job_columns(new) | {"amendment_id": amendment_id, "first_estimate": None}
    for column, option in (("not_before", "begin"), ("deadline", "deadline")):
        if option not in changed:
            del values[column]
    if _WIDTH & changed:
        values["entered_at"] = None  # it must find room in the idle queue again
    tx.update_all(jobs, {task.id: values for task in tasks})
    if "begin" in changed:
        # It was not waiting its turn before its old begin time.
        ages = {t.id: max(t.eligible_at, min(t.not_before, tx.now)) for t in tasks if t.not_before}
        tx.update_all(jobs, {job_id: {"eligible_at": since} for job_id, since in ages.items()})


def _change_submission(tx: Tx, tasks: Sequence[Record], changes: Mapping[str, Any]) -> None:
    job = tasks[0]
    its = submissions.c.id == job.submission_id
    if "dependency" in changes:
        dependencies.replace(tx, tasks, changes["dependency"])
    if "array_throttle" in changes:
        if job.array_index is None:
            raise Invalid(f"Job {job.label} is not an array.", field="array_throttle")
        tx.run(update(submissions).where(its).values(throttle=changes["array_throttle"] or None))
        on_nodes = jobs.c.state.in_(states.ON_NODES), jobs.c.submission_id == job.submission_id
        outbox.post(tx, "job", tx.run(select(jobs.c.id).where(*on_nodes)).scalars().all())


def _amend(
    tx: Tx, caller: Caller, tasks: Sequence[Record], changes: Mapping[str, Any], limits: QueueLimits
) -> None:
    old = request_of(tx, tasks[0])
    own = {k: v for k, v in changes.items() if k not in ("dependency", "array_throttle")}
    new = rework(tx, old, own, by_admin=caller.is_admin, tasks=len(tasks))
    was = Owner(old.owner.name, old.resolved["account"], old.qos), tasks[0].partition.split(",")
    if refusal := limits.let_in(new, len(tasks), was):
        raise refusal
    store(tx, tasks, old, new, own.keys())
    said = history.of_change(caller.name, changes, new.resolved, catalog.load(tx))
    states.note(tx, [(task.id, task.state, said) for task in tasks])
