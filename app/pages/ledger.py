"""What exactly was charged, and does it all add up?"""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

from fastapi import APIRouter, Request, Response

from app.accounting import auditing, corrections
from app.accounting.schemas import Correction, LedgerItem, Verification
from app.formats.units import parse_amount
from app.identity.caller import Caller
from app.inventory import site
from app.pages import periods
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import link, redirect, render
from app.platform.database import Database, Tx
from app.platform.errors import Conflict, Invalid, NotFound
from app.platform.schemas import MAX_LIMIT, Page
from app.web import filters
from app.web.context import Db
from app.web.tables import csv_file

router = APIRouter()

_ROWS_SHOWN = 50
_FILTERS = ("account", "job", "kind", "from", "to")
_KINDS = get_args(LedgerItem.model_fields["kind"].annotation)
_CORRECTED = {"job": "label", "account": "lab", "user": "user", "reason": "reason"}
"""A correction's fields, and their names on a page whose filters have taken `job` and `account`."""


@router.get("/ledger")
def show_ledger(request: Request, caller: Who, db: Db) -> Response:
    return _page(request, db, caller, Form(dict(request.query_params)))


@router.get("/ledger.csv")
def download_ledger(request: Request, caller: Who, db: Db) -> Response:
    form = Form(dict(request.query_params))

    def page(cursor: str | None) -> Page[LedgerItem]:
        with db.read() as tx:
            return _entries(tx, caller, form, MAX_LIMIT, cursor)

    def batches(each: Page[LedgerItem]) -> Iterator[Sequence[LedgerItem]]:
        yield each.items
        while each.next:
            yield (each := page(each.next)).items

    # The first is read before the answer begins, so that it can still be a refusal.
    return csv_file(LedgerItem, batches(page(None)), "ledger")


@router.post("/ledger/verify")
def verify_ledger(request: Request, caller: Who, db: Db) -> Response:
    """A POST, since it reads the whole ledger and a browser may fetch a link unasked."""
    with db.read() as tx:
        checked = auditing.verify(tx, caller)
    return _page(request, db, caller, Form(), checked)


@router.post("/ledger/corrections")
def correct_ledger(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("correct the ledger")
    with form.checking("billing_units", aliases=_CORRECTED):
        fields: dict[str, Any] = {n: form[at].strip() or None for n, at in _CORRECTED.items()}
        fields["billing_units"] = form.parsed("billing_units", parse_amount)
        asked = Correction.model_validate(fields | {"reason": form["reason"].strip()})
        try:
            with db.write() as tx:
                corrections.correct(tx, caller, asked)
        except (NotFound, Conflict) as error:
            raise Invalid(error.message, field="job") from None
        return redirect(link("/ledger", kind="correction", done="corrected"))
    return _page(request, db, caller, form)


def _entries(
    tx: Tx, caller: Caller, form: Form, limit: int, cursor: str | None
) -> Page[LedgerItem]:
    period = periods.bounds(*periods.given(form), site.zone(tx))
    for name in form.errors.keys() & _FILTERS:
        raise Invalid(form.errors[name], field=name)
    chosen = form.filled("account", "job")
    for kind in filters.choices([form["kind"]], _KINDS, "kind"):
        chosen["kind"] = kind
    try:
        return auditing.list_entries(tx, caller, limit, cursor, **chosen, period=period)
    except NotFound as error:
        raise Invalid(error.message, field="job") from None


def _page(
    request: Request, db: Database, caller: Caller, form: Form, checked: Verification | None = None
) -> Response:
    with db.read() as tx:
        entries: Page[LedgerItem] = Page(items=[])
        with form.checking(*_FILTERS):
            entries = _entries(tx, caller, form, _ROWS_SHOWN, form["cursor"])
        return render(
            request,
            tx,
            "ledger.html",
            form,
            entries=entries,
            chosen=form.filled(*_FILTERS),
            checked=checked,
        )
