"""Searches the record of privileged changes."""

import json
from collections.abc import Iterator
from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import or_, select

from app.identity.caller import Caller
from app.identity.models import audit_entries
from app.identity.schemas import AuditView
from app.platform import paging
from app.platform.database import Database, Tx
from app.platform.schemas import MAX_LIMIT, Page
from app.status.schemas import AuditFilter

_entry = audit_entries.c


class AuditRow(BaseModel):
    """For a spreadsheet, where the detail is one cell of JSON."""

    id: int
    at: datetime
    actor: str
    action: str
    subject: str
    detail: str


def search(
    tx: Tx, caller: Caller, chosen: AuditFilter, limit: int, cursor: str | None = None
) -> Page[AuditView]:
    caller.require_admin("read the audit log")
    query = select(audit_entries)
    if chosen.actor:
        query = query.where(_entry.actor == chosen.actor)
    if chosen.action:
        family = _entry.action.startswith(f"{chosen.action}.", autoescape=True)
        query = query.where(or_(_entry.action == chosen.action, family))
    if chosen.subject:
        query = query.where(_entry.subject.icontains(chosen.subject, autoescape=True))
    if chosen.start:
        query = query.where(_entry.at >= chosen.start)
    if chosen.end:
        query = query.where(_entry.at < chosen.end)
    return paging.newest_first(
        tx, query, _entry.id, limit, cursor, lambda row: AuditView(**row._mapping)
    )


def actions(tx: Tx, caller: Caller) -> list[str]:
    """Each that the log holds, after its first word."""
    caller.require_admin("read the audit log")
    found = set(tx.run(select(_entry.action).distinct()).scalars())
    return sorted(found | {action.partition(".")[0] for action in found})


def in_batches(db: Database, caller: Caller, chosen: AuditFilter) -> Iterator[list[AuditRow]]:
    """Refuses at once, and then holds no connection between batches."""
    caller.require_admin("read the audit log")
    return _batches(db, caller, chosen)


def _batches(db: Database, caller: Caller, chosen: AuditFilter) -> Iterator[list[AuditRow]]:
    cursor = None
    while True:
        with db.read() as tx:
            page = search(tx, caller, chosen, MAX_LIMIT, cursor)
        yield [
            AuditRow(**dict(each) | {"detail": json.dumps(each.detail, ensure_ascii=False)})
            for each in page.items
        ]
        if not (cursor := page.next):
            return
