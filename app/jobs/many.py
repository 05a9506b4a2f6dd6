"""One action on many jobs: which they are, and what became of each."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator
from sqlalchemy import ColumnElement, func, select

from app.identity import accounts
from app.identity.caller import Caller
from app.inventory.slurm_link import SLURM
from app.jobs import arrays, control, lookup, states, views
from app.jobs.models import OWN_SOURCE, jobs
from app.jobs.schemas import JobFilter
from app.jobs.states import State
from app.platform.database import Tx
from app.platform.errors import Invalid, NotFound, Refusal
from app.platform.schemas import Input, Line, example
from app.platform.tables import MAX_ID

MAX_JOBS = 5000

Action = Literal["hold", "release", "cancel", "retry"]
Id = Annotated[int, Field(ge=1, le=MAX_ID)]

APPLIES_TO: dict[Action, tuple[State, ...]] = {
    "hold": ("pending",),
    "release": ("held",),
    "cancel": states.ACTIVE,
    "retry": states.FAILED,
}


class Search(Input):
    """As the parameters of `GET /jobs`."""

    state: Annotated[list[Line], Field(max_length=20)] = []
    user: Line | None = None
    account: Line | None = None
    partition: Line | None = None
    name: Line | None = None
    array_id: Id | None = None
    since: Line | None = None
    until: Line | None = None


class ManyJobs(Input):
    action: Action
    jobs: Annotated[list[Line | Id], Field(min_length=1, max_length=MAX_JOBS)] | None = None
    """Ids or labels. An array's id stands for its tasks, or for those that are `matching`."""
    matching: Search | None = None
    """Without `jobs`: all that match, that the action suits and that the caller may act on."""
    up_to_id: Id | None = None
    """Leaves out later jobs. A dry run's `newest_id` goes here."""
    dry_run: bool = False
    """Says which jobs would be tried, and changes nothing."""

    model_config = example(action="hold", matching={"name": "sweep"})

    @model_validator(mode="after")
    def _says_which(self) -> Self:
        if self.jobs is None and self.matching is None:
            raise ValueError("give jobs, or matching")
        return self


class Outcome(BaseModel):
    job: str
    result: Literal["done", "refused", "ordered", "chosen"]
    """`ordered`: Slurm has not answered yet. `chosen`: in a dry run."""
    reason: str | None = None


class Outcomes(BaseModel):
    action: Action
    items: list[Outcome]
    refused: int
    newest_id: int | None


def newest_id(tx: Tx) -> int | None:
    return tx.run(select(func.max(jobs.c.id))).scalar()


def choose(
    tx: Tx, caller: Caller, asked: ManyJobs, chosen: JobFilter
) -> tuple[list[str], list[Outcome]]:
    """References for `control`, with an array as one wherever that means the same, and the
    arrays that were named in vain."""
    suited = [*views.conditions_of(chosen), jobs.c.state.in_(APPLIES_TO[asked.action])]
    if asked.up_to_id:
        suited.append(jobs.c.id <= asked.up_to_id)
    unsuited: list[str] = []
    if asked.jobs is None:
        found = _references(tx, asked.action, [*suited, *_in_reach(tx, caller, asked.action)])
    else:
        found = []
        for reference in dict.fromkeys(map(str, asked.jobs)):
            array_id = _array_named(tx, reference) if asked.matching else None
            if array_id is None:
                found.append(reference)
            else:
                its = [*suited, jobs.c.submission_id == array_id]
                tasks = _references(tx, asked.action, its)
                found += tasks
                unsuited += [] if tasks else [reference]
            if len(found) > MAX_JOBS:
                break
    if len(found) > MAX_JOBS:
        message = f"That is over {MAX_JOBS:,} jobs, counting a whole array as one. Narrow it down."
        raise Invalid(message, field="matching")
    reason = f"None of its tasks that match is one to {asked.action}."
    return found, [Outcome(job=each, result="refused", reason=reason) for each in unsuited]


def act(
    tx: Tx, caller: Caller, action: Action, references: Sequence[str]
) -> list[tuple[Outcome, int | None]]:
    """Each with its order to Slurm, if it left one. A refusal does not stop the rest."""
    results: list[tuple[Outcome, int | None]] = []
    for reference in references:
        try:
            with tx.savepoint():
                order_id = getattr(control, action)(tx, caller, reference)
        except Refusal as refusal:
            results.append((Outcome(job=reference, result="refused", reason=refusal.message), None))
        else:
            outcome = Outcome(job=reference, result="ordered" if order_id else "done")
            results.append((outcome, order_id))
    return results


def _in_reach(tx: Tx, caller: Caller, action: Action) -> list[ColumnElement[bool]]:
    live = jobs.c.source.in_((OWN_SOURCE, SLURM))
    if caller.is_admin:
        return [live]
    labs = set() if action == "retry" else accounts.run_by(tx, caller.id)
    own = jobs.c.user_id == caller.id
    return [live, own | jobs.c.account_id.in_(labs) if labs else own]


def _array_named(tx: Tx, reference: str) -> int | None:
    try:
        job = lookup.find(tx, reference)
    except NotFound:
        return None
    whole = job.array_index is not None and lookup.means_whole_array(job, reference)
    return job.id if whole else None


def _references(tx: Tx, action: Action, conditions: list[ColumnElement[bool]]) -> list[str]:
    first = func.coalesce(jobs.c.submission_id, jobs.c.id)
    query = select(first, func.count(), func.max(jobs.c.array_index)).where(*conditions)
    groups = tx.run(query.group_by(first).order_by(first).limit(MAX_JOBS + 1)).all()
    counts = arrays.states_of(tx, [job_id for job_id, _, index in groups if index is not None])
    found: list[str] = []
    for job_id, count, index in groups:
        if index is None or count == sum(counts[job_id].get(s, 0) for s in APPLIES_TO[action]):
            found.append(str(job_id))
        elif len(found) <= MAX_JOBS:
            tasks = select(jobs.c.label).where(*conditions, jobs.c.submission_id == job_id)
            found += tx.run(tasks.order_by(jobs.c.id).limit(MAX_JOBS + 1)).scalars()
    return found
