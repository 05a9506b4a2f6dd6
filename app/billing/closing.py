"""Finds which accounts' months need working out: those that have just ended, and those for which
data has come late. It only leaves rechecks, so its transaction is short."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import case, func, select

from app.accounting.models import ledger
from app.billing import fees, months
from app.billing.models import BILLING_LOCK, billing_marks, closed_months, rechecks
from app.billing.months import Month
from app.identity import audit
from app.identity.caller import Caller
from app.identity.models import accounts
from app.inventory import site
from app.platform import counters
from app.platform.database import Tx
from app.platform.errors import Conflict
from app.platform.wakeups import BILL
from app.policy import versions
from app.storage import changes

REVISION = "billing"
"""A counter that moves with everything that drafts are worked out from in billing's own tables."""
_LEDGER_LAG = 2000
"""How many entries of open months may be read again each time, before the mark is moved."""

Pair = tuple[int, Month]


class _News(NamedTuple):
    marks: dict[str, Any]
    ended: list[Month]
    changed: set[Pair]
    seats_changed: bool
    due: bool


def begin_change(tx: Tx) -> None:
    tx.lock(BILLING_LOCK)
    counters.take(tx, REVISION)


def is_due(tx: Tx) -> bool:
    return _news(tx).due


def notice(tx: Tx) -> None:
    tx.lock(BILLING_LOCK)
    news = _news(tx)
    if news.seats_changed:
        fees.record_seats(tx)
    recheck(tx, news.changed)
    for month in news.ended:
        close(tx, month)
    tx.put(billing_marks, "id", news.marks)


def draft_month(tx: Tx, caller: Caller, month: Month) -> None:
    """Has a month worked out afresh. This is the only way to bill one from before the site."""
    caller.require_admin("draft invoices")
    notice(tx)
    if month >= months.of(site.today(tx)):
        raise Conflict(f"{month.name} is not over, so it can only be previewed.", field="month")
    if month in months.closed(tx):
        recheck(tx, _for_all(tx, [month]))
    else:
        close(tx, month)
    audit.record(tx, caller, "invoice.draft", str(month))


def close(tx: Tx, month: Month) -> None:
    start, end = months.bounds(tx, month)
    row = {"month": str(month), "starts_at": start, "ends_at": end, "closed_at": tx.now}
    tx.insert_all(closed_months, [row])
    recheck(tx, _for_all(tx, [month]), "new")


def recheck(tx: Tx, pairs: Iterable[Pair], state: str = "stale") -> None:
    rows = [{"account_id": key, "month": str(month), "state": state} for key, month in pairs]
    if rows:
        begin_change(tx)
        unless_new = {"state": case((rechecks.c.state == "new", "new"), else_=state)}
        key = ["account_id", "month"]
        tx.run(tx.upsert(rechecks).on_conflict_do_update(index_elements=key, set_=unless_new), rows)
        tx.wake(BILL)


def _news(tx: Tx) -> _News:
    seen, closed = tx.run(select(billing_marks)).mappings().first(), list(months.closed(tx))
    marks = {
        "id": 1,
        # Entries are written under one lock, so their ids commit in order.
        "ledger_id": tx.run(select(func.max(ledger.c.id))).scalar() or 0,
        "storage_revision": changes.revision(tx),
        "seats_revision": fees.revision(tx),
        "currency": site.get_site(tx).currency,
    }
    born = months.of(versions.history(tx)[0].since.astimezone(site.zone(tx)).date())
    over = months.between(born, months.of(site.today(tx)).plus(-1))
    ended = [each for each in over if each not in closed and months.bounds(tx, each)[1] <= tx.now]
    if seen is None:
        return _News(marks, ended, set(), seats_changed=True, due=True)
    changed = _late_entries(tx, seen["ledger_id"]) if closed else set()
    if marks["currency"] != seen["currency"]:
        changed |= _for_all(tx, closed)
    if since := changes.first_month_changed(tx, seen["storage_revision"]):
        changed |= _for_all(tx, [month for month in closed if month.first >= since])
    moved = {name for name, value in marks.items() if value != seen[name]}
    lagging = marks["ledger_id"] - seen["ledger_id"] > _LEDGER_LAG
    due = bool(ended or changed or lagging or moved - {"ledger_id"})
    return _News(marks, ended, changed, "seats_revision" in moved, due)


def _late_entries(tx: Tx, after_id: int) -> set[Pair]:
    periods = {month: (row.starts_at, row.ends_at) for month, row in months.closed(tx).items()}
    # Without DISTINCT, which SQLite would answer by reading the whole of the index on days.
    query = select(ledger.c.account_id, ledger.c.day).where(ledger.c.id > after_id)
    return {
        (account_id, month)
        for account_id, day in set(tx.run(query.where(ledger.c.counts_for_billing)))
        for month, (start, end) in periods.items()
        if start <= day < end
    }


def _for_all(tx: Tx, chosen: list[Month]) -> set[Pair]:
    ids = tx.run(select(accounts.c.id)).scalars() if chosen else ()
    return {(account_id, month) for account_id in ids for month in chosen}
