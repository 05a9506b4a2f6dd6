"""The record of every privileged change."""

from typing import Any

from app.identity.caller import Caller
from app.identity.models import AuditEntry
from app.platform import counters
from app.platform.database import Tx

_ROUTINE = ("job.", "token.", "files.read", "user.sign_in_link")
"""These may come many to a second, and change nothing about the site."""


def record(tx: Tx, caller: Caller, action: str, subject: str, /, **detail: Any) -> None:
    """Any but a routine change also outdates the totals that requests share."""
    if not action.startswith(_ROUTINE):
        counters.revise_site(tx)
    tx.add(AuditEntry(at=tx.now, actor=caller.name, action=action, subject=subject, detail=detail))
