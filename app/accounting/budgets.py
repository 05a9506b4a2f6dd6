"""Budgets: so many billing units a month, quarter or year, for an account and all below it."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import delete, select, update

from app.accounting import usage
from app.accounting.schemas import BudgetSpec, BudgetView
from app.identity import accounts, audit, standing
from app.identity.caller import OPERATOR, Caller
from app.identity.models import budgets
from app.inventory import site
from app.platform import counters
from app.platform.database import Record, Tx
from app.platform.errors import Forbidden, NotFound
from app.platform.isolation import isolating

_MONTHS = {"month": 1, "quarter": 3, "year": 12}

Spending = Mapping[int, Mapping[str, Any]]


def find(tx: Tx, account_id: int) -> BudgetView | None:
    row = _row(tx, account_id)
    if row is None:
        return None
    (start, end), spent = _period(tx, row.period), _spent(tx, account_id, row.period, for_show=True)
    return BudgetView(
        **{name: getattr(row, name) for name in BudgetSpec.model_fields},
        starts_at=start,
        ends_at=end,
        spent=spent,
        left=max(row.billing_units - spent, 0),
    )


def get(tx: Tx, name: str) -> BudgetView:
    if budget := find(tx, accounts.require(tx, name).id):
        return budget
    raise NotFound(f"Account {name} has no budget.")


def set_budget(tx: Tx, caller: Caller, name: str, spec: BudgetSpec | None) -> None:
    """None removes it. One that was set from higher up can be changed only from there."""
    tx.lock("identity")
    account = accounts.require(tx, name)
    runs = accounts.require_pi(tx, caller, account, "set its budget")
    old = _row(tx, account.id)
    if old and not caller.is_admin and old.set_from not in runs:
        raise Forbidden(f"{name}'s budget was set by an admin or a PI above it. Ask them.")
    tx.run(delete(budgets).where(budgets.c.account_id == account.id))
    if spec:
        row = {"account_id": account.id, "set_from": accounts.authority(tx, caller, account)}
        spent = _spent(tx, account.id, spec.period)
        tx.insert_all(budgets, [row | spec.model_dump() | _state(spec, spent)])
    audit.record(tx, caller, "account.budget", name, **spec.model_dump() if spec else {})
    counters.outdate(tx, "budgets")
    standing.changed(tx)


def changes(tx: Tx) -> Spending:
    """The budgets whose spending is not as recorded, by id."""

    def outdated(rows: Sequence[Record]) -> list[dict[str, Any]]:
        states = ((row, _state(row, _spent(tx, row.account_id, row.period))) for row in rows)
        return [
            {"was": row, **state}
            for row, state in states
            if (state["spent"], state["blocks"]) != (row.spent, row.blocks)
        ]

    found, _ = isolating(outdated, tx.run(select(budgets)).all())
    return {each["was"].account_id: each for each in found}


def record(tx: Tx, spending: Spending) -> None:
    """Leaves a budget that a PI or another task has changed since `changes` read it."""
    if spending:
        tx.lock("identity")
        counters.outdate(tx, "budgets")
    flipped = False
    for new in spending.values():
        unchanged = update(budgets).filter_by(**new["was"]._mapping)
        if tx.run(unchanged.values(spent=new["spent"], blocks=new["blocks"])).rowcount:
            flipped |= new["blocks"] != new["was"].blocks
    if flipped:
        standing.changed(tx)


def _row(tx: Tx, account_id: int) -> Record | None:
    return tx.run(select(budgets).where(budgets.c.account_id == account_id)).first()


def _state(budget: BudgetSpec | Record, spent: float) -> dict[str, Any]:
    return {"spent": spent, "blocks": budget.action == "block" and spent >= budget.billing_units}


def _spent(tx: Tx, account_id: int, period: str, *, for_show: bool = False) -> float:
    start, below = _period(tx, period)[0], accounts.below(tx, account_id)
    found = usage.usage(tx, OPERATOR, start, None, (), below, counted_only=True, for_show=for_show)
    return found[0].billing_units if found else 0


def _period(tx: Tx, period: str) -> tuple[datetime, datetime]:
    zone, length = site.zone(tx), _MONTHS[period]
    local = tx.now.astimezone(zone)
    first = (local.year * 12 + local.month - 1) // length * length
    start, end = (datetime(m // 12, m % 12 + 1, 1, tzinfo=zone) for m in (first, first + length))
    return start.astimezone(UTC), end.astimezone(UTC)
