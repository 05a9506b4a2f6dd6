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
    (start, end), spent = _period(tx, row.period), _spent(tx, account_id, row.period)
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
    account = accounts.require(tx, name)
    runs = accounts.require_pi(tx, caller, account, "set its budget")
    tx.lock("identity")
    old = _row(tx, account.id)
    if old and not caller.is_admin and old.set_from not in runs:
        raise Forbidden(f"{name}'s budget was set by an admin or a PI above it. Ask them.")
    tx.run(delete(budgets).where(budgets.c.account_id == account.id))
    if spec:
        line = [name, *standing.load(tx)[name].above]
        own = [each.id for n in line if (each := accounts.require(tx, n)).id in runs]
        row = {"account_id": account.id, "set_from": None if caller.is_admin else own[-1]}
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
            {**row._mapping, **state, "blocked": row.blocks}
            for row, state in states
            if (state["spent"], state["blocks"]) != (row.spent, row.blocks)
        ]

    found, _ = isolating(outdated, tx.run(select(budgets)).all())
    return {each["account_id"]: each for each in found}


def record(tx: Tx, spending: Spending) -> None:
    if spending:
        tx.lock("identity")
        counters.outdate(tx, "budgets")
    for row in spending.values():
        unchanged = (
            budgets.c[name] == row[name] for name in ("account_id", *BudgetSpec.model_fields)
        )
        tx.run(update(budgets).where(*unchanged).values(spent=row["spent"], blocks=row["blocks"]))
    if any(row["blocks"] != row["blocked"] for row in spending.values()):
        standing.changed(tx)


def _row(tx: Tx, account_id: int) -> Record | None:
    return tx.run(select(budgets).where(budgets.c.account_id == account_id)).first()


def _state(budget: BudgetSpec | Record, spent: float) -> dict[str, Any]:
    return {"spent": spent, "blocks": budget.action == "block" and spent >= budget.billing_units}


def _spent(tx: Tx, account_id: int, period: str) -> float:
    found = usage.usage(
        tx, OPERATOR, _period(tx, period)[0], None, (), accounts.below(tx, account_id)
    )
    return found[0].billing_units if found else 0


def _period(tx: Tx, period: str) -> tuple[datetime, datetime]:
    zone, length = site.zone(tx), _MONTHS[period]
    local = tx.now.astimezone(zone)
    first = (local.year * 12 + local.month - 1) // length * length
    start, end = (datetime(m // 12, m % 12 + 1, 1, tzinfo=zone) for m in (first, first + length))
    return start.astimezone(UTC), end.astimezone(UTC)
