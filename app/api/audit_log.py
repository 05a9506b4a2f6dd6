from fastapi import APIRouter, Response

from app.api.access import Cursor, Limit, Who
from app.identity.schemas import AuditView
from app.platform.schemas import DEFAULT_LIMIT, Line, Page
from app.status import audit_log
from app.status.schemas import AuditFilter
from app.web import filters
from app.web.context import Db
from app.web.tables import Format, csv_file

router = APIRouter(tags=["status"])


@router.get("/audit", response_model=Page[AuditView])
def search_audit_log(
    caller: Who,
    db: Db,
    actor: Line | None = None,
    action: Line | None = None,
    subject: Line | None = None,
    start: Line | None = None,
    end: Line | None = None,
    as_: Format = "json",
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[AuditView] | Response:
    """Privileged changes, newest first. `action` is a whole one, such as `node.drain`, or its
    first word. `subject` is any part of one. `end` is the first moment that is left out."""
    with db.read() as tx:
        since, until = filters.period(tx, start, end)
        chosen = AuditFilter(actor=actor, action=action, subject=subject, start=since, end=until)
        if as_ == "json":
            return audit_log.search(tx, caller, chosen, limit, cursor)
    return csv_file(audit_log.AuditRow, audit_log.in_batches(db, caller, chosen), "audit")
