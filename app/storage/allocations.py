"""Who holds which path, with dated resizes and an end."""

from collections import Counter
from collections.abc import Mapping
from datetime import date
from itertools import takewhile

from sqlalchemy import delete, insert, select

from app.formats.sizes import human_size
from app.formats.storage_paths import folders_around
from app.identity import accounts as account_service
from app.identity import audit
from app.identity.caller import Caller
from app.identity.models import accounts
from app.inventory import site
from app.platform.database import Tx
from app.platform.errors import Conflict, NotFound
from app.storage import access, changes, layout, paths
from app.storage.layout import Path, Step, Tier
from app.storage.models import storage_allocations, storage_paths, storage_tiers
from app.storage.schemas import AllocationEnd, AllocationView, NewAllocation

_AUDITED = {"account", "tier", "size_bytes", "starts_on"}
_a = storage_allocations.c
_VIEWS = (
    select(
        storage_allocations,
        accounts.c.name.label("account"),
        storage_tiers.c.name.label("tier"),
        storage_paths.c.path,
    )
    .join(accounts, accounts.c.id == _a.account_id)
    .join(storage_paths, storage_paths.c.id == _a.path_id)
    .join(storage_tiers, storage_tiers.c.id == storage_paths.c.tier_id)
)


def list_allocations(tx: Tx, caller: Caller, account: str | None) -> list[AllocationView]:
    """Every start, resize and end, the last recorded first."""
    query = access.limited(tx, caller, account, _VIEWS, _a.account_id)
    return [AllocationView(**row._mapping) for row in tx.run(query.order_by(_a.id.desc()))]


def allocate(tx: Tx, caller: Caller, new: NewAllocation) -> AllocationView:
    """Starts or resizes an allocation. One for the same path and day is replaced."""
    caller.require_admin("allocate storage")
    changes.lock(tx)
    account = account_service.named_in(tx, new.account, "account")
    day = new.starts_on or site.today(tx)
    tier = layout.load(tx).tier(new.tier)
    path_id = paths.ensure(tx, new.tier, [new.path])[new.path]
    path = tier.paths.get(new.path) or Path(path_id, tier, new.path)
    if path.stands_for:
        message = f"{path.name} stands for {path.stands_for.name}. Allocate that, or undo the link."
        raise Conflict(message, field="path")
    if (held := path.held_on(day)) and held.account_id != account.id:
        holder = access.account_names(tx)[held.account_id]
        raise Conflict(
            f"{holder} holds {path.name} on {day}. End that allocation first.", field="path"
        )
    view = _put(tx, caller, path, Step(day, account.id, new.size_bytes))
    audit.record(
        tx, caller, "storage.allocate", new.path, **view.model_dump(mode="json", include=_AUDITED)
    )
    view.warnings = _warnings(path, day, new.size_bytes)
    if account.closed:
        view.warnings.append(f"{account.name} is closed, and is billed for this all the same.")
    return view


def end(tx: Tx, caller: Caller, wanted: AllocationEnd) -> AllocationView:
    """Resizes that were dated after the end go with it."""
    caller.require_admin("end an allocation")
    changes.lock(tx)
    path = paths.allocated(layout.load(tx).tier(wanted.tier), wanted.path)
    day = wanted.ends_on or site.today(tx)
    if not (held := path.held_on(day)):
        raise Conflict(f"Nobody holds {path.name} on {day}.", field="ends_on")
    later = (step for step in path.steps if step.starts_on > day)
    dropped = []
    for step in takewhile(lambda step: step.account_id == held.account_id, later):
        dropped.append(step.starts_on)
        if step.size_bytes is None:
            break
    tx.run(delete(storage_allocations).where(_a.path_id == path.id, _a.starts_on.in_(dropped)))
    view = _put(tx, caller, path, Step(day, held.account_id, None))
    view.warnings = [f"The change dated {each} is dropped." for each in dropped]
    detail = view.model_dump(mode="json", include=_AUDITED | {"warnings"})
    audit.record(tx, caller, "storage.end", path.name, **detail)
    return view


def remove(tx: Tx, caller: Caller, allocation_id: int) -> None:
    """Takes back a start, resize or end that was a mistake."""
    caller.require_admin("remove an allocation")
    changes.lock(tx)
    row = tx.run(_VIEWS.where(_a.id == allocation_id)).first()
    if row is None:
        raise NotFound(f"There is no allocation {allocation_id}.")
    tx.run(delete(storage_allocations).where(_a.id == allocation_id))
    layout.changed(tx)
    changes.record(tx, row.starts_on)
    detail = AllocationView(**row._mapping).model_dump(mode="json", include=_AUDITED)
    audit.record(tx, caller, "storage.remove", row.path, **detail)


def allocated_bytes(tier: Tier, day: date, supposing: Mapping[str, int] = {}) -> int:
    """An allocation inside another is a part of it. `supposing` gives paths other sizes."""
    steps = {name: path.held_on(day) for name, path in tier.paths.items() if path.steps}
    sizes = {name: step.size_bytes or 0 for name, step in steps.items() if step} | dict(supposing)
    inside: Counter[str | None] = Counter()
    for name in sorted(sizes, reverse=True):  # inner ones first
        outer = next((each for each in folders_around(name) if each in sizes), None)
        inside[outer] += max(sizes[name], inside[name])
    return inside[None]


def _put(tx: Tx, caller: Caller, path: Path, step: Step) -> AllocationView:
    same_day = (_a.path_id == path.id, _a.starts_on == step.starts_on)
    tx.run(delete(storage_allocations).where(*same_day))
    signed = {"path_id": path.id, "recorded_by": caller.name, "recorded_at": tx.now}
    tx.run(insert(storage_allocations), step._asdict() | signed)
    layout.changed(tx)
    changes.record(tx, step.starts_on)
    return AllocationView(**tx.run(_VIEWS.where(*same_day)).one()._mapping)


def _warnings(path: Path, day: date, size: int) -> list[str]:
    tier, found = path.tier, []
    if outer := next((each for each in tier.around(path.name) if each.held_on(day)), None):
        found.append(f"{path.name} is inside {outer.name}, whose size and use now leave it out.")
    if following := next((step for step in path.steps if step.starts_on > day), None):
        found.append(f"This holds until {following.starts_on}, when a later change takes over.")
    if tier.capacity_bytes is not None:
        over = allocated_bytes(tier, day, {path.name: size}) - tier.capacity_bytes
        if over > 0:
            found.append(f"{tier.name} is oversold by {human_size(over)} on {day}.")
    return found
