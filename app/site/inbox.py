"""All that waits for one approver's answer, whichever feature it belongs to."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from app.directory import joining
from app.emergencies import hardware
from app.emergencies import views as emergencies
from app.formats.sizes import human_size
from app.identity.caller import Caller
from app.platform.database import Tx
from app.storage import requests as storage
from app.trials import proposals


class InboxItem(BaseModel):
    kind: Literal["emergency", "proposal", "storage", "join"]
    id: int
    title: str
    note: str
    asked_by: str
    asked_at: datetime
    due_at: datetime | None = None
    """When an emergency lapses, or a proposal would take effect."""
    page: str


def items(tx: Tx, caller: Caller) -> list[InboxItem]:
    joins = [
        InboxItem(
            kind="join",
            id=each.id,
            title=f"{each.user} asks to join {each.account}",
            note=each.note[:300],
            asked_by=each.user,
            asked_at=each.asked_at,
            page=f"/join/{each.id}",
        )
        for each in joining.awaiting(tx, caller)
    ]
    return _for_the_committee(tx, caller) + joins if caller.sees_all_usage else joins


def _for_the_committee(tx: Tx, caller: Caller) -> list[InboxItem]:
    found = [
        InboxItem(
            kind="emergency",
            id=each.id,
            title=f"{each.account} asks for {hardware.amounts(each.cpus, each.gpus)} "
            + (f"in {each.partition}" if each.partition else "across the whole cluster"),
            note=each.reason or "",
            asked_by=each.asked_by,
            asked_at=each.asked_at,
            due_at=each.deadline,
            page=f"/emergencies/{each.id}",
        )
        for each in emergencies.awaiting(tx, caller)
    ]
    found += [
        InboxItem(
            kind="proposal",
            id=each.id,
            title=each.title,
            note="; ".join(f"{c.setting}: {c.becomes}" for c in each.changes)[:300],
            asked_by=each.author,
            asked_at=each.proposed_at,
            due_at=each.takes_effect_at,
            page=f"/proposals/{each.id}",
        )
        for each in proposals.awaiting(tx, caller)
    ]
    spaces = storage.list_requests(tx, caller, None, "waiting") if caller.is_admin else []
    return found + [
        InboxItem(
            kind="storage",
            id=each.id,
            title=f"{each.account} asks for {human_size(each.size_bytes)} on {each.tier}",
            note=each.reason,
            asked_by=each.asked_by,
            asked_at=each.asked_at,
            page=f"/storage/requests/{each.id}",
        )
        for each in reversed(spaces)
    ]
