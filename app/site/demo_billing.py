"""The demo's invoices: the last whole month is in draft, and those before it are issued."""

from decimal import Decimal

from sqlalchemy import update

from app.billing import closing, disputes, drafting, fees, grants, issuing, months, views
from app.billing.models import invoices
from app.billing.months import Month
from app.billing.schemas import Decision, Grant, Grants, NewDispute
from app.identity.caller import Caller
from app.inventory import site
from app.platform.database import Tx
from app.site import setup

_MONTHS = 3
_LAB = "imaging-lab"
_GRANTS = {"DEMO-GRANT-A": 60, "DEMO-GRANT-B": 40}
_DISPUTES = (
    ("25", "An example: jobs that we had to run again after a maintenance window."),
    ("10", "An example: we gave this space back before the month ended."),
)


def fill(tx: Tx) -> None:
    admin, pi = setup.caller_named(tx, "admin"), setup.caller_named(tx, "pi")
    last = months.of(site.today(tx)).plus(-1)
    *issued, _ = every = months.between(last.plus(1 - _MONTHS), last)
    shares = [Grant(code=code, percent=Decimal(percent)) for code, percent in _GRANTS.items()]
    grants.set_grants(tx, pi, _LAB, Grants(grants=shares))
    fees.record_seats(tx, every[0].first)
    closing.notice(tx)
    for month in issued:
        _draft(tx, month)
        issuing.issue_month(tx, admin, month, views.month_view(tx, admin, month).review or "")
        issued_at = months.bounds(tx, month)[1]
        tx.run(update(invoices).where(invoices.c.month == str(month)).values(issued_at=issued_at))
    _dispute(tx, pi, admin)
    _draft(tx, last)


def _draft(tx: Tx, month: Month) -> None:
    closing.close(tx, month)
    drafting.store(tx, drafting.plan(tx, drafting.owing(tx)))


def _dispute(tx: Tx, pi: Caller, admin: Caller) -> None:
    """One is upheld, which puts an adjustment on the draft, and one is left open."""
    reference = views.list_invoices(tx, pi, 1, None, account=_LAB).items[0].reference
    first, _ = (
        disputes.raise_dispute(tx, pi, reference, NewDispute(amount=Decimal(amount), reason=reason))
        for amount, reason in _DISPUTES
    )
    disputes.decide(tx, admin, first.id, Decision(uphold=True, answer="Agreed."))
