"""How are my jobs doing, what has my lab used, and what is free?"""

from fastapi import APIRouter, Request, Response

from app.accounting import usage
from app.identity import users
from app.identity.caller import Caller
from app.jobs import views
from app.jobs.schemas import JobFilter, JobView
from app.pages.access import Who
from app.pages.queue import Tally
from app.pages.rendering import render
from app.platform.database import Tx
from app.scheduling import partitions
from app.web.context import Db

router = APIRouter()

_RECENT_JOBS = 8


@router.get("/")
def show_home(request: Request, caller: Who, db: Db) -> Response:
    mine = JobFilter(user=caller.name)
    with db.read() as tx:
        me = users.get_user(tx, caller, caller.name)
        jobs = _recent(tx, caller, mine)
        used = usage.usage(tx, caller, usage.month_start(tx), None)
        return render(
            request,
            tx,
            "home.html",
            me=me,
            tally=Tally(views.count_by_state(tx, mine)),
            jobs=jobs,
            arrays={
                job.array_id: Tally(views.count_by_state(tx, JobFilter(array_id=job.array_id)))
                for job in jobs
                if job.array_id
            },
            partitions=[each for each in partitions.list_partitions(tx, caller) if each.permitted],
            labs=[each for each in used if each.account in me.accounts],
            site_units=sum(each.billing_units for each in used),
        )


def _recent(tx: Tx, caller: Caller, mine: JobFilter) -> list[JobView]:
    """With one task for each array, so that a large one does not crowd out the rest."""
    found: dict[int, JobView] = {}
    cursor = None
    while len(found) < _RECENT_JOBS:
        page = views.list_jobs(tx, caller, mine, _RECENT_JOBS, cursor)
        for job in page.items:
            found.setdefault(job.array_id or job.id, job)
        if page.next is None:
            break
        # A cursor is an id, and an array's id is its lowest, so this skips its other tasks.
        cursor = str(min(found))
    return list(found.values())[:_RECENT_JOBS]
