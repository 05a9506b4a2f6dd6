"""The site's own settings and storage tiers."""

from decimal import Decimal
from zoneinfo import ZoneInfo

from sqlalchemy import select

from app.identity import audit
from app.identity.caller import Caller
from app.inventory import catalog
from app.inventory.models import Site, storage_tiers
from app.inventory.schemas import SiteSpec, StorageTierSpec
from app.platform.database import Tx
from app.platform.errors import Unavailable


def find_site(tx: Tx) -> Site | None:
    return tx.get(Site, 1)


def get_site(tx: Tx) -> Site:
    if site := find_site(tx):
        return site
    raise Unavailable("This site has not been set up yet.")


def zone(tx: Tx) -> ZoneInfo:
    return catalog.load(tx).zone


def create_site(tx: Tx, *, demo: bool) -> None:
    tx.add(Site(id=1, demo=demo, **SiteSpec().model_dump()))
    catalog.changed(tx)


def change_site(tx: Tx, caller: Caller, spec: SiteSpec) -> None:
    caller.require_admin("change the site")
    given = spec.model_dump(exclude_unset=True)
    get_site(tx).sqlmodel_update(given)
    audit.record(tx, caller, "site.change", "site", **given)
    catalog.changed(tx)


def list_storage_tiers(tx: Tx) -> list[StorageTierSpec]:
    return [
        StorageTierSpec(
            name=row.name, price_per_tb_month=Decimal(row.price_per_tb_month), charge=row.charge
        )
        for row in tx.run(select(storage_tiers).order_by(storage_tiers.c.id))
    ]


def save_storage_tier(tx: Tx, caller: Caller, spec: StorageTierSpec) -> None:
    caller.require_admin("change storage tiers")
    row = spec.model_dump(mode="json")
    tx.put(storage_tiers, "name", row)
    audit.record(tx, caller, "storage_tier.save", spec.name, **row)
