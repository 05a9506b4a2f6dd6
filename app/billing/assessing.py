"""What a month comes to, from storage, the ledger and the fees, as things stand now."""

from collections import Counter
from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import select

from app.billing import compute, fees, months
from app.billing.lines import Charges, Item, Part
from app.billing.models import disputes, invoice_lines, invoices
from app.billing.months import Month
from app.billing.references import reference_of
from app.formats import money
from app.formats.sizes import TB, human_size
from app.inventory import site
from app.platform.bulk import among
from app.platform.database import Record, Tx
from app.storage.charges import ChargeRun, daily_charges

_PATHS_NAMED = 3
_READINGS = {"read": "", "carried": ", carried forward", "none": ", with a path not yet read"}


def charges_for(
    tx: Tx, month: Month, account_ids: Collection[int], *, running: bool = False
) -> Charges:
    charges = Charges()
    _add_storage(tx, charges, month, account_ids)
    compute.add_charges(tx, charges, month, account_ids, running=running)
    fees.add_charges(tx, charges, month, account_ids)
    return charges


def add_credits(tx: Tx, charges: Charges, month: Month, account_ids: Collection[int]) -> None:
    """An upheld dispute lowers what its month comes to, and so is adjusted like late data.

    What corrected data has refunded as well is taken back, so no lab is refunded more than it paid.
    """
    disputed = (invoice_lines.c.invoice_id == invoices.c.id) & (
        invoice_lines.c.line == disputes.c.line
    )
    query = (
        select(*invoices.c["account_id", "number", "currency"], invoice_lines.c.kind, disputes)
        .select_from(disputes.join(invoices).outerjoin(invoice_lines, disputed))
        .where(invoices.c.month == str(month), disputes.c.credit > 0, among(invoices.c.account_id))
        .order_by(disputes.c.line.is_(None), disputes.c.id)
    )
    rooms: dict[int, Counter[str | None]] = {}
    for row in tx.run_among(query, account_ids).all():
        if row.account_id not in rooms:
            rooms[row.account_id] = _still_charged(tx, charges, month, row)
        room, price = rooms[row.account_id], money.as_decimal(row.credit, row.currency)
        allowed = min(row.credit, room[row.kind], room[None])
        room.subtract(dict.fromkeys((row.kind, None), allowed))
        name = f"Dispute {row.id} of {reference_of(row.invoice_id, row.number)}"
        credit = Item("dispute", str(row.id), f"{name}, upheld", "credit", -price, 1)
        charges.add(row.account_id, credit, Part(note=row.answer), 1)
        name += ", less what corrections have refunded"
        twice = Item("dispute", f"{row.id}:twice", name, "credit", price, row.credit)
        charges.add(row.account_id, twice, Part(note=row.answer), row.credit - allowed)


def _still_charged(tx: Tx, charges: Charges, month: Month, of: Record) -> Counter[str | None]:
    """By kind, and under None in all: the month as it stands, and its invoice's adjustments."""
    adjusting = select(invoice_lines.c.kind, invoice_lines.c.amount).where(
        invoice_lines.c.invoice_id == of.invoice_id, invoice_lines.c.month != str(month)
    )
    own = [(c.item.kind, c.item.amount(c.size, of.currency)) for c in charges.of(of.account_id)]
    found: Counter[str | None] = Counter()
    for kind, amount in (*own, *tx.run(adjusting)):
        found.update(dict.fromkeys((kind, None), max(amount, 0)))
    return found


def _add_storage(tx: Tx, charges: Charges, month: Month, account_ids: Collection[int]) -> None:
    tomorrow, scale = site.today(tx) + timedelta(days=1), TB * month.days
    written = [str(day) for day in months.days_from(month.first, month.end)]
    for run in daily_charges(tx, month.first, month.end, account_ids):
        if not (run.charged_bytes and run.price_per_tb_month):
            continue
        subject, name = f"{run.tier}:{run.basis}", f"Storage {run.basis} on {run.tier}"
        item = Item("storage", subject, name, "TB-month", run.price_per_tb_month, scale)
        held, reading = _held(run), run.reading if run.basis == "used" else "read"
        note, coming = held + _READINGS[reading], (run.end - max(run.first, tomorrow)).days
        for left, day in enumerate(reversed(written[run.first.day - 1 :][: run.days])):
            if left < coming:
                part, ahead = Part(day, day, note=f"{held}, to come"), run.charged_bytes
            else:
                part, ahead = Part(day, day, note=note, carried=reading == "carried"), 0
            charges.add(run.account_id, item, part, run.charged_bytes, ahead=ahead)


def _held(run: ChargeRun) -> str:
    paths = ", ".join(run.paths[:_PATHS_NAMED])
    if more := len(run.paths[_PATHS_NAMED:]):
        paths += f" and {more:,} more"
    free = f", of which {human_size(run.free_bytes)} is free" if run.free_bytes else ""
    return f"{human_size(run.charged_bytes + run.free_bytes)} in {paths}{free}"
