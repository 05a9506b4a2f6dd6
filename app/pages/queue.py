"""What is running, what is waiting, and why?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.identity import accounts
from app.identity.caller import Caller
from app.inventory import catalog
from app.jobs import states, views
from app.jobs.schemas import JobFilter, JobView
from app.pages.access import Who
from app.pages.forms import Form
from app.pages.rendering import render
from app.platform.database import Tx
from app.platform.tables import MAX_ID
from app.web import filters
from app.web.context import Db

router = APIRouter()

PAGE_SIZE = 50

_TABS = {
    "All": "",
    "Running": "starting,running",
    "Pending": "pending",
    "Held": "held",
    "Completed": "completed",
    "Failed": "failed,timeout,out_of_memory,node_failed",
    "Cancelled": "cancelled",
}


@dataclass(frozen=True)
class Tally:
    by_state: Mapping[str, int]

    def of(self, *chosen: str) -> int:
        """With no state named, all of them."""
        return sum(self.by_state.get(state, 0) for state in chosen or states.STATES)


@dataclass(frozen=True)
class Array:
    task: JobView
    """Its last."""
    tally: Tally
    private: bool
    may_manage: bool


@router.get("/jobs")
def show_queue(
    request: Request,
    caller: Who,
    db: Db,
    state: Annotated[list[str] | None, Query()] = None,
    mine: bool = False,
    user: str = "",
    account: str = "",
    partition: str = "",
    name: str = "",
    array_id: Annotated[int | None, Query(ge=1, le=MAX_ID)] = None,
    cursor: str | None = None,
) -> Response:
    wanted = filters.job_states(state or ())
    any_state = JobFilter(
        user=caller.name if mine else user.strip() or None,
        account=account or None,
        partition=partition or None,
        name=name.strip() or None,
        array_id=array_id,
    )
    chosen = any_state.model_copy(update={"states": wanted})
    with db.read() as tx:
        tally = Tally(views.count_by_state(tx, any_state))
        listing = views.list_jobs if array_id else views.list_folded
        tabs = []
        for label, value in _TABS.items():
            covered = filters.job_states([value])
            tabs.append((label, value, tally.of(*covered), covered == wanted))
        return render(
            request,
            tx,
            "queue.html",
            Form(dict(request.query_params)),
            page=listing(tx, caller, chosen, PAGE_SIZE, cursor),
            array=_array(tx, caller, array_id) if array_id else None,
            tally=tally,
            total=tally.of(*wanted),
            tabs=tabs,
            mine=mine,
            narrowed=any_state != JobFilter(),
            account_names=[each.name for each in accounts.list_accounts(tx)],
            partition_names=list(catalog.load(tx).partitions),
        )


def _array(tx: Tx, caller: Caller, array_id: int) -> Array | None:
    for task in views.list_folded(tx, caller, JobFilter(array_id=array_id), 1).items:
        if task.array_states:
            tally = Tally({str(state): count for state, count in task.array_states.items()})
            private = caller.is_admin or caller.name == task.user
            return Array(task, tally, private, views.may_manage(tx, caller, task.label))
    return None
