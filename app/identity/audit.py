"""The record of every privileged change."""

from typing import Any

from app.identity.caller import Caller
from app.identity.models import AuditEntry
from app.platform import counters
from app.platform.database import Tx

_ROUTINE = (
    *("job.", "token.", "webhook.", "template.", "announcement.", "files.read", "trial.start"),
    *("user.sign_in_link", "user.password", "user.link", "user.unlink", "dispute.raise"),
)
"""No total rests on what these change, and some come many to a second."""


def record(tx: Tx, caller: Caller, action: str, subject: str, /, **detail: Any) -> None:
    """Any but a routine change also outdates the totals that requests share."""
    if not action.startswith(_ROUTINE):
        counters.revise_site(tx)
    tx.add(AuditEntry(at=tx.now, actor=caller.name, action=action, subject=subject, detail=detail))
