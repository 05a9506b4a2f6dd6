"""What does a tier hold and cost, and how would it be divided among the labs?"""

from fastapi import APIRouter, Request, Response

from app.formats.sizes import format_size
from app.identity.caller import Caller
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import redirect
from app.pages.storage_frame import entered, page, rows
from app.platform.database import Database
from app.storage import access, apportioning, overview, tiers
from app.storage.schemas import Appliance, Day, NewPrice, NewTier, Portion, TierChange
from app.web.context import Db
from app.web.tables import csv_file

router = APIRouter(prefix="/tiers")


@router.get("")
def show_new_tier(request: Request, caller: Who, db: Db) -> Response:
    caller.require_admin("add a storage tier")
    with db.read() as tx:
        return page(request, tx, "storage_new_tier.html")


@router.post("")
def add_tier(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("add a storage tier")
    with form.checking(*NewTier.model_fields):
        new = NewTier(**entered(form, *NewTier.model_fields))
        with db.write() as tx:
            tiers.create(tx, caller, new)
        return redirect(f"/storage/tiers/{new.name}")
    with db.read() as tx:
        return page(request, tx, "storage_new_tier.html", form)


@router.get("/{name}")
def show_tier(name: str, request: Request, caller: Who, db: Db) -> Response:
    return _tier(request, db, caller, name, Form())


@router.get("/{name}/apportionment.csv")
def download_apportionment(name: str, caller: Who, db: Db) -> Response:
    with db.read() as tx:
        return csv_file(Portion, [apportioning.apportion(tx, caller, name)], "apportionment")


@router.post("/{name}")
def change_tier(name: str, request: Request, caller: Who, db: Db, form: Posted) -> Response:
    """A blank field is cleared."""
    caller.require_admin("change a storage tier")
    fields = TierChange.model_fields
    with form.checking(*fields):
        change = TierChange(**dict.fromkeys(fields) | entered(form, *fields))
        with db.write() as tx:
            tiers.change(tx, caller, name, change)
        return redirect(f"/storage/tiers/{name}")
    return _tier(request, db, caller, name, form)


@router.post("/{name}/prices")
def set_price(name: str, request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("change a storage price")
    with form.checking(*NewPrice.model_fields):
        with db.write() as tx:
            tiers.set_price(tx, caller, name, NewPrice(**entered(form, *NewPrice.model_fields)))
        return redirect(f"/storage/tiers/{name}")
    return _tier(request, db, caller, name, form)


@router.post("/{name}/prices/{starts_on}/remove")
def remove_price(name: str, starts_on: Day, caller: Who, db: Db) -> Response:
    with db.write() as tx:
        tiers.remove_price(tx, caller, name, starts_on)
    return redirect(f"/storage/tiers/{name}")


@router.post("/{name}/poll")
def poll_tier(name: str, caller: Who, db: Db) -> Response:
    with db.write() as tx:
        tiers.poll_now(tx, caller, name)
    return redirect(f"/storage/tiers/{name}")


def _tier(request: Request, db: Database, caller: Caller, name: str, form: Form) -> Response:
    access.require_overseer(caller, "a tier's settings")
    with db.read() as tx:
        tier = overview.get_tier(tx, caller, name)
        sized = tier.capacity_bytes is not None
        form.values = {
            **{field: getattr(tier, field) or "" for field in Appliance.model_fields},
            "capacity_bytes": format_size(tier.capacity_bytes or 0) if sized else "",
            "price_per_tb_month": str(tier.price_per_tb_month),
            "charge": tier.charge,
            "free_bytes": format_size(tier.free_bytes),
            **form.values,
        }
        portions = apportioning.apportion(tx, caller, name) if sized else []
        return page(
            request, tx, "storage_tier.html", form, tier=tier, portions=rows(request, portions)
        )
