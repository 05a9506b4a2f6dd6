"""The site's own settings."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

from app.formats.errors import FormatError
from app.formats.moments import parse_moment
from app.identity import audit
from app.identity.caller import Caller
from app.inventory import catalog
from app.inventory.models import Site
from app.inventory.schemas import SiteSpec
from app.platform import counters
from app.platform.database import Tx
from app.platform.errors import Conflict, Invalid, Unavailable

INVOICE_NUMBER = "invoice"
"""The counter that numbers invoices."""


def find_site(tx: Tx) -> Site | None:
    return tx.get(Site, 1)


def get_site(tx: Tx) -> Site:
    if site := find_site(tx):
        return site
    raise Unavailable("This site has not been set up yet.")


def zone(tx: Tx) -> ZoneInfo:
    return catalog.load(tx).zone


def today(tx: Tx) -> date:
    return tx.now.astimezone(zone(tx)).date()


def read_moment(tx: Tx, text: str, field: str) -> datetime:
    """A time as people type it. Without an offset it is in the site's zone."""
    try:
        return parse_moment(text, tx.now.astimezone(zone(tx))).astimezone(UTC)
    except FormatError as error:
        raise Invalid(str(error), field=field) from None


def create_site(tx: Tx, *, demo: bool) -> None:
    tx.add(Site(id=1, demo=demo, **SiteSpec().model_dump()))
    catalog.changed(tx)


def change_site(tx: Tx, caller: Caller, spec: SiteSpec) -> None:
    caller.require_admin("change the site")
    given = spec.model_dump(exclude_unset=True)
    before = get_site(tx).currency
    if given.get("currency", before) != before and counters.current(tx, INVOICE_NUMBER):
        message = f"Invoices have been issued in {before}, so the currency cannot change."
        raise Conflict(message, field="currency")
    get_site(tx).sqlmodel_update(given)
    audit.record(tx, caller, "site.change", "site", **given)
    catalog.changed(tx)
