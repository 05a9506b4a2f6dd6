"""Quotas, budgets and invoices, for those who run the lab."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from urllib.parse import quote

from sqlalchemy import select

from app.accounting import budgets as budget_service
from app.billing import months, references
from app.billing.models import invoices
from app.formats import figures, money
from app.formats.sizes import human_size
from app.identity.caller import OPERATOR
from app.identity.models import accounts, budgets
from app.inventory import site
from app.notifications import notices
from app.notifications.notices import Notice, Once
from app.platform.database import Record, Tx
from app.storage import access, overview
from app.storage.schemas import PathStorage

_NEARLY_FULL, _NEARLY_SPENT = 0.9, 0.8
_REMINDER = timedelta(days=30)
_OLDEST_READING = timedelta(days=7)
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


def full_quotas(tx: Tx) -> Iterator[Notice]:
    def key(path: PathStorage) -> str:
        is_full = (path.used_bytes or 0) >= path.allocated_bytes
        return f"quota:{path.account}:{path.tier}:{path.path[-500:]}:{path.size_bytes}:{is_full}"

    oldest = site.today(tx) - _OLDEST_READING
    tight = [
        path
        for path in overview.list_paths(tx, OPERATOR, None)
        if path.read_on and path.read_on >= oldest
        if (path.used_bytes or 0) >= _NEARLY_FULL * path.allocated_bytes > 0
    ]
    ids = {name: number for number, name in access.account_names(tx).items()} if tight else {}
    for told_as, path in notices.untold(tx, tight, key):
        used, quota = path.used_bytes or 0, path.allocated_bytes
        how_full = "full" if used >= quota else f"{used * 100 // quota}% full"
        yield Notice(
            "quota",
            notices.nearest_pis(tx, ids[path.account]),
            f"{path.path} on {path.tier} is {how_full}",
            f"{path.account} uses {human_size(used)} of its {human_size(quota)} there. "
            "Free some space, or ask for more.",
            f"/storage?account={quote(path.account, safe='')}",
            path.model_dump(include={"account", "tier", "path", "used_bytes", "allocated_bytes"}),
            Once(told_as, _REMINDER),
        )


def spent_budgets(tx: Tx) -> Iterator[Notice]:
    def key(row: Record) -> str:
        today = tx.now.astimezone(site.zone(tx))
        period = (today.year * 12 + today.month - 1) // _MONTHS[row.period]
        is_spent = row.spent >= row.billing_units
        return f"budget:{row.account_id}:{row.period}:{period}:{row.billing_units}:{is_spent}"

    query = select(budgets, accounts.c.name).join(accounts, accounts.c.id == budgets.c.account_id)
    tight = query.where(budgets.c.spent >= _NEARLY_SPENT * budgets.c.billing_units)
    for told_as, row in notices.untold(tx, tx.run(tight).all(), key):
        now, is_spent = budget_service.find(tx, row.account_id), row.spent >= row.billing_units
        # What is recorded is the last period's, for a moment after that ends.
        if not now or now.spent < row.billing_units * (1 if is_spent else _NEARLY_SPENT):
            continue
        share = "all" if is_spent else f"{row.spent / row.billing_units * 100 // 1:.0f}%"
        sequel = " No more of its jobs start until the budget is raised or renewed."
        readers = notices.nearest_pis(tx, row.account_id)
        yield Notice(
            "budget",
            readers | notices.members(tx, row.account_id) if row.blocks else readers,
            f"{row.name} has spent {share} of its budget for this {row.period}",
            f"It has used {figures.compact(row.spent)} of {figures.compact(row.billing_units)} "
            f"billing units.{sequel if row.blocks else ''}",
            f"/fairshare/{quote(row.name, safe='')}",
            {"account": row.name, "billing_units": row.billing_units, "spent": row.spent}
            | {"period": row.period, "blocks": row.blocks},
            Once(told_as, now.ends_at - tx.now + timedelta(days=1)),
        )


def issued_invoices(tx: Tx, since: datetime, kept: timedelta) -> Iterator[Notice]:
    rows = tx.run(references.EVERY.where(invoices.c.issued_at > since).order_by(invoices.c.number))
    for key, row in notices.untold(tx, rows.all(), lambda row: f"invoice:{row.number}"):
        reference = references.reference_of(row.id, row.number)
        total = money.as_decimal(row.total, row.currency)
        yield Notice(
            "invoice",
            notices.nearest_pis(tx, row.account_id),
            f"Invoice {reference} for {row.account} has been issued",
            f"It comes to {money.written(total, row.currency)} for {months.parse(row.month).name}.",
            f"/invoices/{reference}",
            {"invoice": reference, "account": row.account, "month": row.month}
            | {"total": str(total), "currency": row.currency},
            Once(key, kept),
        )
