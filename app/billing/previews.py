"""What any month comes to as things stand, with running jobs counted. Nothing is stored."""

from collections.abc import Iterable

from sqlalchemy import select

from app.billing import assessing, drafting, grants, lines, references, views
from app.billing.models import invoices
from app.billing.months import Month
from app.billing.schemas import InvoicePreview, LineView, OpenedLine, OwnCost
from app.formats.money import as_decimal
from app.identity import standing
from app.identity.caller import Caller
from app.inventory import site
from app.platform.database import Tx
from app.platform.errors import NotFound
from app.platform.recent import recent


def preview(tx: Tx, caller: Caller, name: str, month: Month) -> InvoicePreview:
    account, currency = references.account_for(tx, caller, name), site.get_site(tx).currency
    found, so_far = _standing(tx, account.id, month)
    total = sum(line["amount"] for line in found)
    coming = drafting.coming_adjustments(tx, [account.id]).values()
    made = tx.run(select(invoices).filter_by(account_id=account.id, month=str(month))).first()
    return InvoicePreview(
        account=account.name,
        month=str(month),
        currency=currency,
        total=as_decimal(total, currency),
        so_far=as_decimal(so_far, currency),
        invoice=references.reference_of(made.id, made.number) if made else None,
        lines=_numbered(found, str(month), currency),
        members=views.by_member(found, currency),
        grants=grants.divide(total, currency, grants.by_account(tx, [account.id])[account.id]),
        adjustments=_numbered((line for some in coming for line in some), "", currency),
    )


def open_line(
    tx: Tx, caller: Caller, name: str, month: Month, number: int, limit: int, cursor: str | None
) -> OpenedLine:
    account, currency = references.account_for(tx, caller, name), site.get_site(tx).currency
    for line in _standing(tx, account.id, month)[0][number - 1 : number]:
        return views.opened(
            line | {"line": number}, account.name, str(month), currency, limit, cursor
        )
    raise NotFound(f"The preview of {month.name} has no line {number}.")


def own_costs(tx: Tx, caller: Caller, month: Month) -> list[OwnCost]:
    currency, costs = site.get_site(tx).currency, []
    for name, account_id in standing.accounts_of(tx, caller.id).items():
        found, _ = _standing(tx, account_id, month)
        amount = as_decimal(sum(line["members"].get(caller.name, 0) for line in found), currency)
        costs.append(OwnCost(account=name, month=str(month), currency=currency, amount=amount))
    return costs


def _standing(tx: Tx, account_id: int, month: Month) -> tuple[list[lines.Line], int]:
    """Its lines, and what they come to up to today. On a large site, as of a few seconds ago."""

    def work_out(its: Tx) -> tuple[list[lines.Line], int]:
        currency = site.get_site(its).currency
        charges = assessing.charges_for(its, month, [account_id], running=True).of(account_id)
        so_far = sum(each.item.amount(each.size - each.ahead, currency) for each in charges)
        return lines.lines_of(charges, str(month), currency), so_far

    return recent(tx, ("preview", account_id, month), work_out)


def _numbered(found: Iterable[lines.Line], billed_in: str, currency: str) -> list[LineView]:
    return [
        views.line_view(line | {"line": number}, billed_in, currency)
        for number, line in enumerate(found, 1)
    ]
