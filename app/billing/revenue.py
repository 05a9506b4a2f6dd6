"""What was billed, and what was not and why."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from sqlalchemy import case, func, select

from app.accounting.models import ledger
from app.billing import assessing, closing, compute, drafting, months, references, views
from app.billing.lines import Item
from app.billing.models import invoice_lines, invoices, rechecks
from app.billing.months import Month
from app.billing.schemas import Cause, Revenue, Unbilled
from app.formats import money
from app.formats.sizes import TB, human_size
from app.formats.units import plural
from app.identity.caller import Caller
from app.identity.models import accounts
from app.inventory import site
from app.jobs.models import attempts
from app.platform import counters
from app.platform.database import Tx
from app.platform.recent import recent
from app.storage import charges as storage

WHY: dict[Cause, str] = {
    "not_issued": "The draft has not been issued.",
    "to_adjust": "It changed after the month was billed, and goes on a later invoice.",
    "not_invoiced": "The month is from before invoicing began. An admin can draft it.",
    "no_lab": "The path is in no lab's allocation.",
    "no_reading": "The tier charges for use, and the path had not been read.",
    "free_allowance": "It is within the tier's free allowance.",
    "lost": "The time was lost when a node failed.",
    "simulated": "The jobs ran on simulated nodes.",
    "not_billable": "The ledger marks it as not billable, as it does imported history.",
    "correction": "An account's billing units were corrected, and such units have no price.",
    "no_price": "It has no price.",
}
_COLUMNS = {"storage": "storage", "compute": "compute", "fee": "fees", "adjustment": "adjustments"}

_Found = tuple[Cause, int | None, str, Fraction | int | None]
"""With the account's id, what it was, and its value in the currency's smallest unit."""


@dataclass
class _Use:
    cpu_hours: float = 0
    gpu_hours: float = 0
    value: Fraction = Fraction()


def by_month(tx: Tx, caller: Caller) -> list[Revenue]:
    """Every closed month, the latest first."""
    references.require_overseer(caller)
    currency, issued = site.get_site(tx).currency, invoices.c.number.is_not(None)
    kind = case(
        (invoice_lines.c.month != invoices.c.month, "adjustment"), else_=invoice_lines.c.kind
    )
    kinds = select(invoices.c.month, kind.label("counted_as"), func.sum(invoice_lines.c.amount))
    kinds = kinds.join_from(invoice_lines, invoices).where(issued)
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    for month, name, amount in tx.run(kinds.group_by(invoices.c.month, "counted_as")):
        sums[month][_COLUMNS[name]] = int(amount)
    totals = select(invoices.c.month, issued, func.sum(invoices.c.total), func.count())
    for month, is_issued, total, count in tx.run(totals.group_by(invoices.c.month, issued)):
        sums[month]["issued" if is_issued else "drafted"] = int(total)
        sums[month]["invoices" if is_issued else "drafts"] = count
    amounts = (*_COLUMNS.values(), "issued", "drafted")
    return [
        Revenue(
            month=month,
            currency=currency,
            invoices=sums[month]["invoices"],
            drafts=sums[month]["drafts"],
            **{name: money.as_decimal(sums[month][name], currency) for name in amounts},
        )
        for month in map(str, reversed(months.closed(tx)))
    ]


def unbilled(tx: Tx, caller: Caller, month: Month) -> list[Unbilled]:
    """In the order of `WHY`, and then the most valuable first."""
    references.require_overseer(caller)
    key = ("unbilled", month, counters.current(tx, closing.REVISION))
    return recent(tx, key, lambda its: _unbilled(its, month))


def _unbilled(tx: Tx, month: Month) -> list[Unbilled]:
    currency, causes = site.get_site(tx).currency, list(WHY)
    names = dict(tx.run(select(accounts.c.id, accounts.c.name)).all())
    found = [
        *_waiting(tx, month, list(names), currency),
        *_storage(tx, month, currency),
        *_free_storage(tx, month, currency),
        *_compute(tx, month, currency),
        *_corrections(tx, month),
    ]
    found.sort(key=lambda each: (causes.index(each[0]), -abs(each[3] or 0), each[1] or 0))
    return [
        Unbilled(
            cause=cause,
            why=WHY[cause],
            account=names.get(account_id),
            what=what,
            currency=currency,
            value=None if value is None else money.as_decimal(money.rounded(value), currency),
        )
        for cause, account_id, what, value in found
    ]


def _waiting(tx: Tx, month: Month, ids: list[int], currency: str) -> Iterator[_Found]:
    for row in views.drafts_of(tx, month):
        yield "not_issued", row.account_id, references.reference_of(row.id, None), row.total
    changed = tx.run(select(rechecks.c.account_id).filter_by(month=str(month))).scalars().all()
    for (account_id, of), found in drafting.coming_adjustments(tx, changed).items():
        for line in found if of == month else ():
            yield "to_adjust", account_id, line["description"], line["amount"]
    if month not in months.closed(tx) and month < months.of(site.today(tx)):
        charges = assessing.charges_for(tx, month, ids)
        for account_id in ids:
            for each in charges.of(account_id):
                value = each.item.amount(each.size, currency)
                yield "not_invoiced", account_id, each.item.description, value


def _storage(tx: Tx, month: Month, currency: str) -> Iterator[_Found]:
    smallest = 10 ** money.decimals(currency)
    for each in storage.unbilled(tx, month.first, month.end):
        size = "" if each.used_bytes is None else f"{human_size(each.used_bytes)} in "
        what = (
            f"{size}{each.path} on {each.tier}, for {plural((each.end - each.first).days, 'day')}"
        )
        yield each.cause, each.account_id, what, each.amount and each.amount * smallest


def _free_storage(tx: Tx, month: Month, currency: str) -> Iterator[_Found]:
    byte_days: Counter[tuple[int, str, Decimal]] = Counter()
    for run in storage.daily_charges(tx, month.first, month.end):
        held = run.allocated_bytes if run.basis == "allocated" else run.used_bytes or 0
        price = run.price_per_tb_month
        byte_days[run.account_id, run.tier, price] += (
            held - (run.charged_bytes if price else 0)
        ) * run.days
    for (account_id, tier, price), size in (+byte_days).items():
        what = f"{human_size(size / month.days)} on {tier}, averaged over the month"
        value = money.in_smallest_units(price, currency) * size / (TB * month.days)
        yield "free_allowance" if price else "no_price", account_id, what, value or None


def _compute(tx: Tx, month: Month, currency: str) -> Iterator[_Found]:
    (start, end), items_for = months.bounds(tx, month), compute.pricer(tx)
    alike = (
        *ledger.c["account_id", "kind", "counts_for_billing", "policy_version", "emergency_id"],
        *attempts.c["mock", "partition", "qos", "gpu_type"],
    )
    time = ledger.c.seconds * ledger.c.sign
    query = (
        select(
            *alike, *(func.sum(held * time) for held in ledger.c["millicpus", "memory_mb", "gpus"])
        )
        .join_from(ledger, attempts, attempts.c.id == ledger.c.attempt_id)
        .where(ledger.c.day >= start, ledger.c.day < end, ledger.c.kind != "correction")
    )
    uses: dict[tuple[Cause, int], _Use] = defaultdict(_Use)
    for account_id, kind, billable, version, under, mock, *rest in tx.run(query.group_by(*alike)):
        items, held_s = items_for(version, under, *rest[:3]), rest[3:]
        value = sum(_value(*each, currency) for each in zip(items, held_s, strict=True))
        cause: Cause = "lost" if kind == "lost" else "simulated" if mock else "not_billable"
        if not (billable and value):
            use = uses["no_price" if billable else cause, account_id]
            use.cpu_hours += held_s[0] / 1000 / 3600
            use.gpu_hours += held_s[2] / 3600
            use.value += value
    for (cause, account_id), use in uses.items():
        if use.cpu_hours > 1e-9:
            gpus = f" and {use.gpu_hours:,.2f} GPU-hours" if use.gpu_hours > 1e-9 else ""
            yield cause, account_id, f"{use.cpu_hours:,.2f} CPU-hours{gpus}", use.value or None


def _value(item: Item, held_s: float, currency: str) -> Fraction:
    return item.rate(currency) * round(held_s * compute.MICROSECONDS)


def _corrections(tx: Tx, month: Month) -> Iterator[_Found]:
    (start, end), policies = months.bounds(tx, month), compute.policies(tx)
    query = select(ledger).where(ledger.c.day >= start, ledger.c.day < end)
    for row in tx.run(query.where(ledger.c.attempt_id.is_(None))):
        if not policies[row.policy_version].prices.million_corrected_units:
            units = row.sign * row.units_per_s * row.seconds
            yield "correction", row.account_id, f"{units:+,.0f} billing units: {row.reason}", None
