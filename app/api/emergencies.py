from typing import Annotated

from fastapi import APIRouter, Path, Query

from app.api.access import Cursor, Limit, Who
from app.emergencies import allowances, preview, requests, views
from app.emergencies.schemas import (
    Allowance,
    Answer,
    Approval,
    EmergencyView,
    Narrowing,
    NewEmergency,
    Preview,
    Record,
    State,
)
from app.identity.schemas import AccountName
from app.platform.schemas import DEFAULT_LIMIT, Page, slice_page
from app.platform.tables import MAX_ID
from app.site import inbox
from app.site.inbox import InboxItem
from app.web.context import Db

router = APIRouter(tags=["emergencies"])

Id = Annotated[int, Path(ge=0, le=MAX_ID)]


@router.get("/inbox")
def get_inbox(
    caller: Who, db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[InboxItem]:
    """All that waits for the caller's answer, emergencies first."""
    with db.read() as tx:
        return slice_page(inbox.items(tx, caller), limit, cursor)


@router.get("/emergencies")
def list_emergencies(
    caller: Who,
    db: Db,
    state: State | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[EmergencyView]:
    """Newest first: those that were approved, and the requests that the caller may see."""
    with db.read() as tx:
        return views.list_emergencies(tx, caller, limit, cursor, [state] if state else ())


@router.post("/emergencies", status_code=201)
def ask_for_emergency(new: NewEmergency, caller: Who, db: Db) -> EmergencyView:
    with db.write() as tx:
        return requests.ask(tx, caller, new)


@router.get("/emergencies/allowance")
def get_allowance(account: AccountName, caller: Who, db: Db) -> Allowance:
    """For this year."""
    with db.read() as tx:
        return allowances.get(tx, caller, account)


@router.get("/emergencies/{id}")
def get_emergency(id: Id, caller: Who, db: Db) -> EmergencyView:
    with db.read() as tx:
        return views.get(tx, caller, id)


@router.get("/emergencies/{id}/preview")
def preview_emergency(id: Id, less: Annotated[Narrowing, Query()], caller: Who, db: Db) -> Preview:
    """For each kind of grant: whether the deadline is met, and who is delayed or preempted."""
    with db.read() as tx:
        return preview.preview(tx, caller, id, less)


@router.get("/emergencies/{id}/record")
def get_emergency_record(id: Id, caller: Who, db: Db) -> Record:
    with db.read() as tx:
        return views.record(tx, caller, id)


@router.post("/emergencies/{id}/approve")
def approve_emergency(id: Id, approval: Approval, caller: Who, db: Db) -> EmergencyView:
    with db.write() as tx:
        return requests.approve(tx, caller, id, approval)


@router.post("/emergencies/{id}/decline")
def decline_emergency(id: Id, caller: Who, db: Db, answer: Answer | None = None) -> EmergencyView:
    with db.write() as tx:
        return requests.decline(tx, caller, id, answer or Answer())


@router.post("/emergencies/{id}/withdraw")
def withdraw_emergency(id: Id, caller: Who, db: Db) -> EmergencyView:
    with db.write() as tx:
        return requests.withdraw(tx, caller, id)


@router.post("/emergencies/{id}/end")
def end_emergency(id: Id, caller: Who, db: Db) -> EmergencyView:
    """Before its window closes. Its running jobs go on, at the ordinary price."""
    with db.write() as tx:
        return requests.end(tx, caller, id)
