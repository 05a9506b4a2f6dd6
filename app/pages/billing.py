"""What does my lab owe this month, and what was it billed before?"""

from typing import Any

from fastapi import APIRouter, Request, Response

from app.billing import disputes, grants, months, previews, revenue, views
from app.billing.schemas import MAX_GRANTS, Grants, InvoicePreview, InvoiceSummary
from app.formats.money import parse_decimal
from app.identity import accounts, standing
from app.identity.caller import Caller
from app.pages import invoice
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.invoice import render_bills
from app.pages.rendering import link, redirect
from app.platform.database import Database, Tx
from app.platform.errors import Invalid, NotFound
from app.platform.schemas import Page
from app.policy import versions
from app.web.context import Db
from app.web.invoice_files import LineNumber

router = APIRouter()

_ROWS_SHOWN = 25
_SPARE_GRANTS = 2


@router.get("/invoices")
def show_invoices(request: Request, caller: Who, db: Db) -> Response:
    return _page(request, db, caller, Form(dict(request.query_params)))


@router.post("/invoices/grants")
def set_grants(request: Request, account: str, caller: Who, db: Db, form: Posted) -> Response:
    names = [(f"code_{row}", f"percent_{row}") for row in range(MAX_GRANTS)]
    with db.read() as tx:
        accounts.require_pi(tx, caller, accounts.require(tx, account), "set its grant codes")
    with form.checking(*(name for pair in names for name in pair)):
        wanted = []
        for code, percent in (pair for pair in names if form.filled(*pair)):
            for blank in {code, percent} - form.filled(code, percent).keys():
                raise Invalid("Give both a code and its percentage.", field=blank)
            wanted.append({"code": form[code], "percent": form.parsed(percent, parse_decimal)})
        asked = Grants.model_validate({"grants": wanted})
        with db.write() as tx:
            grants.set_grants(tx, caller, account, asked)
        return redirect(link("/invoices", account=account, done="grants"))
    form.values["account"] = account
    return _page(request, db, caller, form)


@router.get("/invoices/preview/lines/{line}")
def show_preview_line(
    request: Request,
    line: LineNumber,
    caller: Who,
    db: Db,
    account: str = "",
    month: str = "",
    cursor: str = "",
) -> Response:
    with db.read() as tx:
        chosen = months.given(tx, month)
        opened = previews.open_line(tx, caller, account, chosen, line, invoice.DETAILS, cursor)
        parent = link("/invoices", account=account, month=month), f"{account}, {chosen.name}"
        return render_bills(request, tx, "invoice_line.html", line=opened, parent=parent)


def _page(request: Request, db: Database, caller: Caller, form: Form) -> Response:
    with db.read() as tx:
        usual = "" if caller.sees_all_usage else next(iter(_own_labs(tx, caller)), "")
        name = form["account"].strip() or usual
        facts: dict[str, Any] = {"policy": versions.in_force(tx).policy}
        preview = _preview(tx, caller, name, form) if name else None
        if preview:
            return render_bills(
                request, tx, "invoices_lab.html", form, **facts, **_lab(tx, caller, preview, form)
            )
        if not caller.sees_all_usage:
            costs = previews.own_costs(tx, caller, months.given(tx, None))
            pis = {each.account: accounts.get_account(tx, each.account).pis for each in costs}
            return render_bills(
                request, tx, "invoices_member.html", form, **facts, costs=costs, pis=pis
            )
        return render_bills(
            request,
            tx,
            "invoices.html",
            form,
            **facts,
            past=_past(tx, caller, form, None),
            by_month=revenue.by_month(tx, caller),
            disputes=disputes.list_disputes(tx, caller, _ROWS_SHOWN, None, state="open"),
        )


def _preview(tx: Tx, caller: Caller, name: str, form: Form) -> InvoicePreview | None:
    """None if the committee or an admin has mistyped the name."""
    month = months.given(tx, None)
    with form.checking("month"):
        month = months.given(tx, form["month"])
    try:
        return previews.preview(tx, caller, name, month)
    except NotFound as error:
        if not caller.sees_all_usage:
            raise
        form.refuse("account", error.message)
        return None


def _lab(tx: Tx, caller: Caller, preview: InvoicePreview, form: Form) -> dict[str, Any]:
    tree = standing.load(tx)
    own = frozenset(_own_labs(tx, caller))
    if "code_0" not in form.values:
        for row, each in enumerate(preview.grants):
            form.values |= {f"code_{row}": each.code, f"percent_{row}": f"{each.percent:f}"}
    filled = [row for row in range(MAX_GRANTS) if form.filled(f"code_{row}", f"percent_{row}")]
    form.values |= {"account": preview.account, "month": form["month"] or preview.month}
    return {
        "preview": preview,
        "past": _past(tx, caller, form, preview.account),
        "labs": sorted(name for name, each in tree.items() if each.is_in(own)),
        "below": sorted(name for name, each in tree.items() if preview.account in each.above),
        "may_divide": caller.is_admin or tree[preview.account].is_in(own),
        "grant_rows": min(max(filled, default=0) + 1 + _SPARE_GRANTS, MAX_GRANTS),
    }


def _own_labs(tx: Tx, caller: Caller) -> list[str]:
    """Those that the caller runs and belongs to, their default first."""
    run = accounts.run_by(tx, caller.id)
    return [name for name, key in standing.accounts_of(tx, caller.id).items() if key in run]


def _past(tx: Tx, caller: Caller, form: Form, account: str | None) -> Page[InvoiceSummary]:
    return views.list_invoices(tx, caller, _ROWS_SHOWN, form["cursor"], account=account)
