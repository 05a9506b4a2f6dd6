"""What is running, what is waiting, and why?"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import select

from app.identity import accounts
from app.identity.caller import Caller
from app.identity.models import accounts as account_rows
from app.inventory import catalog
from app.jobs import again, states, views
from app.jobs.many import ManyJobs, Search
from app.jobs.schemas import JobFilter, JobView
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import link, render
from app.platform.database import Tx
from app.platform.errors import Invalid
from app.platform.tables import MAX_ID
from app.web import filters, many_jobs
from app.web.context import Ctx, Db

router = APIRouter()

PAGE_SIZE = 50
SEARCHED = ("name", "user", "account", "partition", "state", "since", "until", "mine", "array_id")

_TICK = "job:"
_ACCOUNTS = select(*account_rows.c["id", "name"]).order_by(account_rows.c.name)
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
    may_run_again: bool


@router.get("/jobs")
def show_queue(
    request: Request,
    caller: Who,
    db: Db,
    state: Annotated[list[str] | None, Query()] = None,
    array_id: Annotated[int | None, Query(ge=1, le=MAX_ID)] = None,
    cursor: str | None = None,
) -> Response:
    wanted = filters.job_states(state or ())
    form = Form(dict(request.query_params) | {"state": ",".join(state or ())})
    with db.read() as tx:
        any_state = JobFilter(array_id=array_id)
        with form.checking(*SEARCHED):
            any_state = many_jobs.filter_of(tx, _search(caller, form))
        any_state.states = []
        chosen = any_state.model_copy(update={"states": wanted})
        tally = Tally(views.count_by_state(tx, any_state))
        listing = views.list_jobs if array_id else views.list_folded
        tabs = []
        for label, value in _TABS.items():
            covered = filters.job_states([value])
            tabs.append((label, value, tally.of(*covered), covered == wanted))
        runs, known = accounts.run_by(tx, caller.id), tx.run(_ACCOUNTS).all()
        return render(
            request,
            tx,
            "queue.html",
            form,
            page=listing(tx, caller, chosen, PAGE_SIZE, cursor),
            array=_array(tx, caller, array_id) if array_id else None,
            tally=tally,
            total=tally.of(*wanted),
            tabs=tabs,
            narrowed=any_state != JobFilter(),
            searched=SEARCHED,
            labs_run={each.name for each in known if each.id in runs},
            idempotency_key=secrets.token_urlsafe(16),
            account_names=[each.name for each in known],
            partition_names=list(catalog.load(tx).partitions),
        )


@router.post("/jobs/actions")
async def act_on_many(request: Request, caller: Who, context: Ctx, form: Posted) -> Response:
    """Cancelling, and acting on jobs that were not ticked one by one, are confirmed first."""
    ticked = [name.removeprefix(_TICK) for name in form.values if name.startswith(_TICK)]
    everything, outcomes = form["scope"] == "matching", None
    asks_first = (everything or form["action"] == "cancel") and not form["confirmed"]
    with form.checking():
        if not (ticked or everything):
            raise Invalid("Tick some jobs first, or choose all that match.")
        fields = {"jobs": None if everything else ticked, "matching": _search(caller, form)}
        asked = ManyJobs.model_validate(
            form.filled("action", "up_to_id") | fields | {"dry_run": asks_first}
        )
        outcomes = await many_jobs.act(context, caller, asked)

    def page() -> Response:
        with context.database.read() as tx:
            return render(
                request,
                tx,
                "many_jobs.html",
                form,
                outcomes=outcomes,
                asks_first=asks_first,
                kept=[*SEARCHED, "action", "scope", *(_TICK + each for each in ticked)],
                back=link("/jobs", **form.filled(*SEARCHED)),
            )

    return await to_thread.run_sync(page)


def _search(caller: Caller, form: Form) -> Search:
    given: dict[str, Any] = form.filled(*SEARCHED)
    if given.pop("mine", "0").lower() not in ("0", "false"):
        given["user"] = caller.name
    return Search.model_validate(given | {"state": form["state"].split(",")})


def _array(tx: Tx, caller: Caller, array_id: int) -> Array | None:
    for task in views.list_folded(tx, caller, JobFilter(array_id=array_id), 1).items:
        if task.array_states:
            tally = Tally({str(state): count for state, count in task.array_states.items()})
            private = caller.is_admin or caller.name == task.user
            own = caller.name == task.user and again.has_script(tx, task.id)
            return Array(task, tally, private, views.may_manage(tx, caller, task.label), own)
    return None
