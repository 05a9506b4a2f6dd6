"""Whether a job, or all of an array, has got as far as someone is waiting for."""

from typing import Literal

from pydantic import BaseModel, ConfigDict
from sqlalchemy import ColumnElement, select

from app.identity.caller import Caller
from app.jobs import lookup, states, views
from app.jobs.models import jobs
from app.jobs.schemas import JobView
from app.platform.database import Tx

Milestone = Literal["started", "ended"]

_SHORT_OF = {"started": (*states.WAITING, "starting"), "ended": states.ACTIVE}


class Arrival(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    reached: bool
    """False if the wait ended first. Then ask again."""
    exit_status: int | None
    """For a shell, once it has ended: 0 if it completed, else its exit code, or 1 where that is
    not from 1 to 255. Of an array, the highest."""
    job: JobView


def straggler(tx: Tx, reference: str, until: Milestone) -> int | None:
    """The id of a task that has yet to get there: the last, since tasks start in order."""
    # The `+ ""` keeps the planner off the index on state, through which it would read the queue.
    short = (jobs.c.state + "").in_(_SHORT_OF[until])
    query = select(jobs.c.id).where(_meant_by(tx, reference), short)
    found: int | None = tx.run(query.order_by(jobs.c.id.desc()).limit(1)).scalar()
    return found


def arrival(tx: Tx, caller: Caller, reference: str, until: Milestone) -> Arrival:
    query = select(jobs.c.state, jobs.c.exit_code).where(_meant_by(tx, reference)).distinct()
    found = tx.run(query).all()
    seen = {row.state for row in found}
    ended = seen.isdisjoint(states.ACTIVE)
    return Arrival(
        reached=seen.isdisjoint(_SHORT_OF[until]),
        exit_status=max(_exit_status(*row) for row in found) if ended else None,
        job=views.get_job(tx, caller, reference),
    )


def _meant_by(tx: Tx, reference: str) -> ColumnElement[bool]:
    job = lookup.find(tx, reference)
    key = jobs.c.submission_id if lookup.means_whole_array(job, reference) else jobs.c.id
    return key == int(job.id)


def _exit_status(state: str, code: int | None) -> int:
    if state == "completed":
        return 0
    # A job can be cancelled or time out with code 0, and a Windows code need not fit a byte.
    return code if code and 0 < code < 256 else 1
