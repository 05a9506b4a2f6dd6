"""What a job is doing on its nodes."""

from datetime import datetime
from operator import itemgetter

from anyio import to_thread
from fastapi import APIRouter

from app.api.access import Cursor, Limit, Who
from app.jobs import processes, use, views
from app.jobs.processes import NewSignal, ProcessView
from app.jobs.schemas import JobView
from app.jobs.use import JobUse
from app.platform.schemas import DEFAULT_LIMIT, MAX_LIMIT, Page, slice_page
from app.platform.wakeups import EVERYTHING
from app.web.context import Ctx, Db
from app.web.polling import long_poll

router = APIRouter(prefix="/jobs/{id}", tags=["jobs"])

_WAIT_S, _RECHECK_S = 2.0, 0.05


@router.get("/use")
def get_use(id: str, db: Db) -> JobUse:
    """What its latest attempt used, by node and over time, and what to ask for next time."""
    with db.read() as tx:
        return use.of_job(tx, id)


@router.get("/processes")
def list_processes(
    id: str, caller: Who, db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[ProcessView]:
    """As its nodes last reported them: every 10 seconds, or less often on a large site."""
    with db.read() as tx:
        return slice_page(processes.list_processes(tx, caller, id), limit, cursor)


@router.post("/processes/refresh")
async def refresh_processes(id: str, caller: Who, context: Ctx) -> Page[ProcessView]:
    """Has its nodes look now, and waits up to 2 seconds for them. `next` is for the plain list."""
    db = context.database

    def ask() -> datetime:
        with db.write() as tx:
            return processes.ask_to_look(tx, caller, id)

    def look() -> tuple[bool, list[ProcessView]]:
        with db.read() as tx:
            fresh = not processes.not_seen_since(tx, caller, id, since)
            return fresh, processes.list_processes(tx, caller, id)

    since = await to_thread.run_sync(ask)
    _, found = await long_poll(context, EVERYTHING, look, itemgetter(0), _WAIT_S, _RECHECK_S)
    return slice_page(found, MAX_LIMIT, None)


@router.post("/signal")
def signal_job(id: str, new: NewSignal, caller: Who, db: Db) -> JobView:
    """Signals a running job's processes on all its nodes, or some of them."""
    with db.write() as tx:
        processes.signal(tx, caller, id, new)
        return views.get_job(tx, caller, id)
