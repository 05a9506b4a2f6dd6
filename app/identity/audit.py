"""The record of every privileged change."""

from typing import Any

from sqlalchemy import select

from app.identity.caller import Caller
from app.identity.models import AuditEntry, audit_entries
from app.identity.schemas import AuditView
from app.platform.database import Tx
from app.platform.schemas import Page, number_cursor, page_of


def record(tx: Tx, caller: Caller, action: str, subject: str, /, **detail: Any) -> None:
    tx.add(AuditEntry(at=tx.now, actor=caller.name, action=action, subject=subject, detail=detail))


def list_entries(tx: Tx, caller: Caller, limit: int, cursor: str | None) -> Page[AuditView]:
    caller.require_admin("read the audit log")
    query = select(audit_entries).order_by(audit_entries.c.id.desc()).limit(limit + 1)
    if cursor:
        query = query.where(audit_entries.c.id < number_cursor(cursor))
    rows, following = page_of(tx.run(query).all(), limit, lambda row: row.id)
    return Page(items=[AuditView(**row._mapping) for row in rows], next=following)
