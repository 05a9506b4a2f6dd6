"""Storage tiers and their dated prices."""

from datetime import date
from typing import Any

from sqlalchemy import delete, insert, select, update

from app.identity import audit
from app.identity.caller import Caller
from app.inventory import site
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Invalid, NotFound
from app.platform.wakeups import STORAGE
from app.storage import changes, layout
from app.storage.layout import Price, Tier
from app.storage.models import storage_prices, storage_tiers
from app.storage.schemas import Appliance, NewPrice, NewTier, StorageTierSpec, TierChange

_PRICED = ("price_per_tb_month", "charge", "free_bytes")


def rows(tx: Tx) -> dict[str, Record]:
    return {row.name: row for row in tx.run(select(storage_tiers).order_by(storage_tiers.c.id))}


def require(tx: Tx, name: str) -> Tier:
    """The tier that an address names."""
    try:
        return layout.load(tx).tier(name)
    except Invalid as error:
        raise NotFound(error.message) from None


def list_specs(tx: Tx) -> list[StorageTierSpec]:
    specs = []
    for name, row in rows(tx).items():
        price = require(tx, name).price_on(site.today(tx))
        specs.append(
            StorageTierSpec.model_construct(
                name=name,
                price_per_tb_month=price.price_per_tb_month,
                charge=price.charge,
                capacity=row.capacity_bytes,
                free_allowance=price.free_bytes,
                **{field: getattr(row, field) for field in Appliance.model_fields},
            )
        )
    return specs


def save(tx: Tx, caller: Caller, spec: StorageTierSpec) -> None:
    """Applies an entry of the site file. A new price starts today."""
    changes.lock(tx)
    fields = dict(spec)
    fields["capacity_bytes"] = fields.pop("capacity")
    fields["free_bytes"] = fields.pop("free_allowance")
    if spec.name not in layout.load(tx).tiers:
        return create(tx, caller, NewTier(**fields))
    change(tx, caller, spec.name, TierChange(**{k: fields[k] for k in TierChange.model_fields}))
    return set_price(tx, caller, spec.name, NewPrice(**{k: fields[k] for k in _PRICED}))


def create(tx: Tx, caller: Caller, new: NewTier) -> None:
    caller.require_admin("add a storage tier")
    changes.lock(tx)
    if new.name in layout.load(tx).tiers:
        raise Conflict(f"There is already a storage tier {new.name}.", field="name")
    row = new.model_dump(exclude=set(_PRICED))
    row |= _first_poll(tx, row)
    tier_id = tx.run(insert(storage_tiers).returning(storage_tiers.c.id), row).scalar_one()
    _put_price(tx, tier_id, Price(date.min, new.price_per_tb_month, new.charge, new.free_bytes))
    detail = new.model_dump(mode="json", exclude={"name"})
    audit.record(tx, caller, "storage_tier.create", new.name, **detail)


def change(tx: Tx, caller: Caller, name: str, wanted: TierChange) -> None:
    caller.require_admin("change a storage tier")
    changes.lock(tx)
    tier, before = require(tx, name), rows(tx)[name]._asdict()
    given = {k: v for k, v in wanted.model_dump(exclude_unset=True).items() if v != before[k]}
    if not given:
        return
    poll = _first_poll(tx, before | given) if given.keys() & Appliance.model_fields else {}
    tx.run(update(storage_tiers).where(storage_tiers.c.id == tier.id).values(given | poll))
    layout.changed(tx)
    audit.record(tx, caller, "storage_tier.change", name, **given)


def set_price(tx: Tx, caller: Caller, name: str, new: NewPrice) -> None:
    """It holds until the next dated price. Only a date that the caller gives reaches the past."""
    caller.require_admin("change a storage price")
    changes.lock(tx)
    tier, day = require(tx, name), new.starts_on or site.today(tx)
    before = tier.price_on(day)
    after = before._replace(**new.model_dump(exclude={"starts_on"}, exclude_none=True))
    # A dated price stands even if it changes nothing yet: it ends one that is later put before it.
    if after != before or new.starts_on not in (None, before.starts_on):
        _put_price(tx, tier.id, after._replace(starts_on=day))
        changes.record(tx, day)
        detail = new.model_dump(mode="json", exclude_none=True) | {"starts_on": str(day)}
        audit.record(tx, caller, "storage_tier.price", name, **detail)


def remove_price(tx: Tx, caller: Caller, name: str, starts_on: date) -> None:
    """The price before it then runs on."""
    caller.require_admin("change a storage price")
    changes.lock(tx)
    tier = require(tx, name)
    if starts_on not in [price.starts_on for price in tier.prices[1:]]:
        raise NotFound(f"No price of {name} starts on {starts_on}.")
    _delete_price(tx, tier.id, starts_on)
    changes.record(tx, starts_on)
    audit.record(tx, caller, "storage_tier.remove_price", name, starts_on=str(starts_on))


def poll_now(tx: Tx, caller: Caller, name: str) -> None:
    caller.require_admin("have a tier's quotas read")
    changes.lock(tx)
    tier = require(tx, name)
    if not rows(tx)[name].vast_url:
        raise Conflict(f"{name} has no VAST address. Set its vast_url, or import a file.")
    tx.update_all(storage_tiers, {tier.id: {"next_poll_at": tx.now}})
    tx.wake(STORAGE)
    audit.record(tx, caller, "storage_tier.poll", name)


def _first_poll(tx: Tx, row: dict[str, Any]) -> dict[str, Any]:
    if row["vast_url"] and not row["vast_secret"]:
        raise Invalid("Name the secret that holds VAST's token too.", field="vast_secret")
    if row["vast_url"]:
        tx.wake(STORAGE)
    due = tx.now if row["vast_url"] else None
    return {"next_poll_at": due, "poll_error": None, "poll_failed_at": None}


def _put_price(tx: Tx, tier_id: int, price: Price) -> None:
    _delete_price(tx, tier_id, price.starts_on)
    written = {"tier_id": tier_id, "price_per_tb_month": f"{price.price_per_tb_month:f}"}
    tx.insert_all(storage_prices, [price._asdict() | written])


def _delete_price(tx: Tx, tier_id: int, day: date) -> None:
    price = storage_prices.c
    tx.run(delete(storage_prices).where(price.tier_id == tier_id, price.starts_on == day))
    layout.changed(tx)
