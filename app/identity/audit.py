"""The record of every privileged change."""

from typing import Any

from app.identity.caller import Caller
from app.identity.models import AuditEntry
from app.platform.database import Tx


def record(tx: Tx, caller: Caller, action: str, subject: str, /, **detail: Any) -> None:
    tx.add(AuditEntry(at=tx.now, actor=caller.name, action=action, subject=subject, detail=detail))
