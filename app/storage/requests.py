"""A PI asks for space, and an admin answers."""

from typing import Any

from sqlalchemy import insert, select

from app.identity import accounts as account_service
from app.identity import audit
from app.identity.caller import Caller
from app.identity.models import accounts
from app.inventory import site
from app.platform.database import Tx
from app.platform.errors import Conflict, Forbidden, Invalid, NotFound
from app.storage import access, allocations, changes, layout
from app.storage.models import storage_requests, storage_tiers
from app.storage.schemas import (
    Answer,
    Approval,
    NewAllocation,
    NewRequest,
    RequestState,
    RequestView,
)

MAX_WAITING = 20
"""For one lab."""

_q = storage_requests.c
_VIEWS = (
    select(storage_requests, accounts.c.name.label("account"), storage_tiers.c.name.label("tier"))
    .join(accounts, accounts.c.id == _q.account_id)
    .join(storage_tiers, storage_tiers.c.id == _q.tier_id)
)


def list_requests(
    tx: Tx, caller: Caller, account: str | None, state: RequestState | None
) -> list[RequestView]:
    """Newest first."""
    query = access.limited(tx, caller, account, _VIEWS, _q.account_id)
    if state:
        query = query.where(_q.state == state)
    return [RequestView(**row._mapping) for row in tx.run(query.order_by(_q.id.desc()))]


def ask(tx: Tx, caller: Caller, new: NewRequest) -> RequestView:
    account = account_service.named_in(tx, new.account, "account")
    account_service.require_pi(tx, caller, account, "ask for its storage")
    changes.lock(tx)
    known, today = layout.load(tx), site.today(tx)
    tier = known.tier(new.tier)
    held = known.held_by(account.id, tier, today)
    if new.path is None and len(held) > 1:
        raise Invalid(f"Say which path: {', '.join(held[:12])}, or a new one.", field="path")
    path = new.path or next(iter(held), None)
    waiting = tx.run(_VIEWS.where(_q.account_id == account.id, _q.state == "waiting")).all()
    for other in waiting:
        if (other.tier_id, other.path) == (tier.id, path):
            raise Conflict(f"Request {other.id} is for the same space. Withdraw it first.")
    if len(waiting) >= MAX_WAITING:
        raise Conflict(f"{account.name} has {MAX_WAITING} requests waiting, which is the most.")
    row = {
        "account_id": account.id,
        "tier_id": tier.id,
        "path": path,
        "size_bytes": new.size_bytes,
        "reason": new.reason,
        "state": "waiting",
        "asked_by": caller.name,
        "asked_at": tx.now,
        "answer": "",
    }
    number = tx.run(insert(storage_requests).returning(_q.id), row).scalar_one()
    audit.record(tx, caller, "storage.request", str(number), **new.model_dump(mode="json"))
    return get(tx, caller, number)


def approve(tx: Tx, caller: Caller, number: int, approval: Approval) -> RequestView:
    """Makes the allocation. `warnings` tells if that oversells the tier."""
    caller.require_admin("approve a storage request")
    asked = _waiting(tx, caller, number)
    if not (path := approval.path or asked.path):
        raise Invalid(f"{asked.account} has no path on {asked.tier} yet. Give one.", field="path")
    size = asked.size_bytes if approval.size_bytes is None else approval.size_bytes
    new = NewAllocation(
        account=asked.account,
        tier=asked.tier,
        path=path,
        size_bytes=size,
        starts_on=approval.starts_on,
    )
    warnings = allocations.allocate(tx, caller, new).warnings
    view = _decide(tx, caller, number, "approved", approval.answer, path=path, granted_bytes=size)
    view.warnings = warnings
    return view


def refuse(tx: Tx, caller: Caller, number: int, answer: Answer) -> RequestView:
    caller.require_admin("refuse a storage request")
    _waiting(tx, caller, number)
    return _decide(tx, caller, number, "refused", answer.answer)


def withdraw(tx: Tx, caller: Caller, number: int) -> RequestView:
    account = account_service.require(tx, _waiting(tx, caller, number).account)
    account_service.require_pi(tx, caller, account, "withdraw its request")
    return _decide(tx, caller, number, "withdrawn", "")


def get(tx: Tx, caller: Caller, number: int) -> RequestView:
    row = tx.run(_VIEWS.where(_q.id == number)).first()
    if row is None:
        raise NotFound(f"There is no storage request {number}.")
    seen = access.visible(tx, caller)
    if seen is not None and row.account_id not in seen:
        raise Forbidden("Only a PI of its lab, the committee or an admin may see a request.")
    return RequestView(**row._mapping)


def _waiting(tx: Tx, caller: Caller, number: int) -> RequestView:
    changes.lock(tx)
    asked = get(tx, caller, number)
    if asked.state != "waiting":
        raise Conflict(f"Request {number} was {asked.state} by {asked.decided_by}.")
    return asked


def _decide(
    tx: Tx, caller: Caller, number: int, state: RequestState, answer: str, **more: Any
) -> RequestView:
    decided = {"state": state, "decided_by": caller.name, "decided_at": tx.now, "answer": answer}
    tx.update_all(storage_requests, {number: decided | more})
    audit.record(tx, caller, f"storage.request_{state}", str(number), answer=answer)
    return get(tx, caller, number)
