"""A PI disputes an issued invoice, and an admin decides. A credit goes on a later invoice."""

from decimal import Decimal

from sqlalchemy import insert, select

from app.billing import closing, months, references
from app.billing.models import BILLING_LOCK, disputes, invoice_lines, invoices
from app.billing.references import reference_of
from app.billing.schemas import Decision, DisputeState, DisputeView, NewDispute
from app.formats import money
from app.identity import accounts as account_service
from app.identity import audit
from app.identity.caller import Caller
from app.identity.models import accounts
from app.platform import paging
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Forbidden, Invalid, NotFound
from app.platform.schemas import Page

_MOST_OPEN = 50
_EVERY = select(
    disputes, *invoices.c["number", "currency", "account_id", "month"], accounts.c.name
).select_from(disputes.join(invoices).join(accounts))


def list_disputes(
    tx: Tx,
    caller: Caller,
    limit: int,
    cursor: str | None,
    *,
    invoice: str | None = None,
    state: DisputeState | None = None,
) -> Page[DisputeView]:
    seen = references.visible(tx, caller).with_only_columns(invoices.c.id).correlate(None)
    query = _EVERY.where(disputes.c.invoice_id.in_(seen))
    if invoice:
        query = query.where(disputes.c.invoice_id == references.find(tx, caller, invoice).id)
    if state:
        query = query.where(disputes.c.state == state)
    return paging.newest_first(tx, query, disputes.c.id, limit, cursor, _view)


def require_any_pi(tx: Tx, caller: Caller) -> None:
    if not (caller.is_admin or account_service.run_by(tx, caller.id)):
        raise Forbidden("Only a PI or an admin may dispute an invoice.")


def raise_dispute(tx: Tx, caller: Caller, reference: str, asked: NewDispute) -> DisputeView:
    require_any_pi(tx, caller)
    invoice = references.find(tx, caller, reference)
    account = account_service.require(tx, invoice.account)
    account_service.require_pi(tx, caller, account, "dispute its invoices")
    if invoice.number is None:
        raise Conflict("That is still a draft. Ask an admin to look at it before it is issued.")
    tx.lock(BILLING_LOCK)
    room = _undisputed(tx, invoice, asked.line)
    amount = _within(asked.amount, room, invoice.currency, "amount", "is left to dispute")
    row = {"invoice_id": invoice.id, "line": asked.line, "amount": amount, "reason": asked.reason}
    row |= {"raised_by": caller.name, "raised_at": tx.now}
    view = _view(_find(tx, tx.run(insert(disputes).returning(disputes.c.id), row).scalar_one()))
    audit.record(tx, caller, "dispute.raise", view.invoice, id=view.id, amount=str(view.amount))
    return view


def decide(tx: Tx, caller: Caller, dispute_id: int, decision: Decision) -> DisputeView:
    caller.require_admin("decide disputes")
    tx.lock(BILLING_LOCK)
    row, credit = _find(tx, dispute_id), 0
    if row.state != "open":
        raise Conflict(f"Dispute {row.id} was {row.state} already, by {row.decided_by}.")
    if decision.uphold:
        credit = _within(decision.credit, row.amount, row.currency, "credit", "was disputed")
        closing.recheck(tx, [(row.account_id, months.parse(row.month))])
    elif decision.credit:
        raise Invalid("A rejected dispute gets no credit. Uphold it in part.", field="credit")
    outcome = {"state": "upheld" if decision.uphold else "rejected", "credit": credit}
    stamp = {"answer": decision.answer, "decided_by": caller.name, "decided_at": tx.now}
    tx.update_all(disputes, {row.id: outcome | stamp})
    view = _view(_find(tx, dispute_id))
    audit.record(tx, caller, "dispute.decide", view.invoice, id=view.id, credit=str(view.credit))
    return view


def _undisputed(tx: Tx, invoice: Record, line: int | None) -> int:
    """What it charged, less what is in dispute or has been credited."""
    its = select(invoice_lines.c.line, invoice_lines.c.amount).filter_by(invoice_id=invoice.id)
    charged = {number: max(amount, 0) for number, amount in tx.run(its)}
    earlier = tx.run(select(disputes).filter_by(invoice_id=invoice.id)).all()
    if sum(row.state == "open" for row in earlier) >= _MOST_OPEN:
        raise Conflict(f"This invoice has {_MOST_OPEN} open disputes. Wait for a decision.")
    taken = [(row.line, row.amount if row.state == "open" else row.credit) for row in earlier]
    room: int = sum(charged.values()) - sum(amount for _, amount in taken)
    if line is not None:
        if line not in charged:
            raise Invalid(f"This invoice has no line {line}.", field="line")
        room = min(room, charged[line] - sum(amount for of, amount in taken if of == line))
    if room <= 0:
        raise Conflict("No charge there is left to dispute.", field="line")
    return room


def _within(given: Decimal | None, most: int, currency: str, field: str, limit: str) -> int:
    if given is None:
        return most
    amount = money.in_smallest_units(given, currency)
    if amount.denominator != 1:
        raise Invalid(f"{currency} has {money.decimals(currency)} decimals.", field=field)
    if amount > most:
        shown = money.written(money.as_decimal(most, currency), currency)
        raise Invalid(f"Only {shown} {limit}. Give no more than that.", field=field)
    return amount.numerator


def _find(tx: Tx, dispute_id: int) -> Record:
    if row := tx.run(_EVERY.where(disputes.c.id == dispute_id)).first():
        return row
    raise NotFound(f"There is no dispute {dispute_id}.")


def _view(row: Record) -> DisputeView:
    amounts = {
        key: money.as_decimal(getattr(row, key), row.currency) for key in ("amount", "credit")
    }
    names = {"invoice": reference_of(row.invoice_id, row.number), "account": row.name}
    return DisputeView.model_validate(row._asdict() | amounts | names)
