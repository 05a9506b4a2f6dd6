from fastapi import APIRouter

from app.api.access import Cursor, Limit, Who
from app.platform.schemas import DEFAULT_LIMIT, Line, Page, slice_page
from app.scheduling.schemas import NodeFilter, NodeState
from app.status import announcements, checks, first_steps, node_history, summary
from app.status.schemas import (
    AnnouncementView,
    FirstSteps,
    MapSummary,
    NewAnnouncement,
    NodeEvent,
    NodeRun,
    Status,
)
from app.web.context import Ctx, Db

router = APIRouter(tags=["status"])


@router.get("/map")
def get_map(
    db: Db,
    partition: Line | None = None,
    state: NodeState | None = None,
    os: Line | None = None,
    name: Line | None = None,
    account: Line | None = None,
) -> MapSummary:
    """The matching nodes, summed for the site and by partition. `GET /nodes` takes the same
    filters, and lists them with each job's CPUs, memory and GPUs."""
    chosen = NodeFilter(partition=partition, state=state, os=os, name=name, account=account)
    with db.read() as tx:
        return summary.summarise(tx, chosen)


@router.get("/nodes/{name}/history")
def list_node_events(
    name: str, caller: Who, db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[NodeEvent]:
    """Changes of its state, OS, capacity and settings, newest first."""
    with db.read() as tx:
        return node_history.list_events(tx, caller, name, limit, cursor)


@router.get("/nodes/{name}/jobs")
def list_node_runs(
    name: str, db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[NodeRun]:
    """What runs or has run there, newest first, with what it held."""
    with db.read() as tx:
        return node_history.list_runs(tx, name, limit, cursor)


@router.get("/status")
def get_status(caller: Who, context: Ctx) -> Status:
    """Whether each part of the system works. An admin is also told why not, and what to do."""
    with context.database.read() as tx:
        return checks.report(tx, caller, context.settings, context.blobs)


@router.get("/setup")
def get_first_steps(caller: Who, db: Db) -> FirstSteps:
    """Which of the steps to a first job on a real node are done."""
    with db.read() as tx:
        return first_steps.progress(tx, caller)


@router.get("/announcements")
def list_announcements(
    caller: Who, db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[AnnouncementView]:
    """Those that are shown now and, for an admin, those that are still to come."""
    with db.read() as tx:
        return slice_page(announcements.list_announcements(tx, caller), limit, cursor)


@router.post("/announcements", status_code=201)
def create_announcement(new: NewAnnouncement, caller: Who, db: Db) -> AnnouncementView:
    """It is shown at the top of every page, to everyone who is signed in."""
    with db.write() as tx:
        return announcements.create(tx, caller, new)


@router.delete("/announcements/{id}", status_code=204)
def take_announcement_down(id: int, caller: Who, db: Db) -> None:
    """Ends one now, or calls off one that is still to come."""
    with db.write() as tx:
        announcements.take_down(tx, caller, id)
