"""Is there room for my lab's data, and what does it cost? For those who steer: who holds what?"""

from datetime import date, datetime, time, timedelta
from typing import Literal

from fastapi import APIRouter, Request, Response

from app.billing import months, views
from app.formats import charts
from app.formats.sizes import human_size
from app.identity import accounts, users
from app.identity.caller import Caller
from app.inventory import site
from app.pages import storage_allocations, storage_import, storage_tiers
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import link, redirect
from app.pages.storage_frame import entered, page, rows
from app.platform.database import Tx
from app.platform.schemas import Page
from app.storage import access, allocations, charges, overview, requests
from app.storage.schemas import (
    AllocationView,
    ChargeView,
    LabStorage,
    NewRequest,
    PathStorage,
    UnownedPath,
)
from app.web.context import Db
from app.web.tables import csv_file

router = APIRouter(prefix="/storage")

_CHART_DAYS = 90
_REQUESTS_SHOWN = 10
_INVOICES_SHOWN = 6
_ASKED = ("account", "tier", "path", "size_bytes", "reason")


@router.get("")
def show_storage(request: Request, caller: Who, db: Db, account: str | None = None) -> Response:
    """A PI lands on their lab, unless `account` is given and blank."""
    with db.read() as tx:
        me, labs = users.get_user(tx, caller, caller.name), overview.list_labs(tx, caller)
        if account is None and not caller.sees_all_usage:
            holders = {lab.account for lab in labs}
            account = min(me.pi_of, key=lambda name: name not in holders, default=None)
        if account:
            return _lab_page(request, tx, caller, account, Form())
        return page(
            request,
            tx,
            "storage.html",
            me=me,
            tiers=overview.list_tiers(tx, caller),
            mine=[lab for lab in labs if lab.account in me.accounts],
            labs=rows(request, sorted(labs, key=lambda lab: -lab.allocated_bytes)),
            waiting=requests.list_requests(tx, caller, None, "waiting"),
            unowned=overview.list_unowned(tx, caller) if caller.sees_all_usage else [],
        )


@router.post("/requests")
def ask_for_storage(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    with form.checking(*_ASKED[1:]):
        with db.write() as tx:
            requests.ask(tx, caller, NewRequest.model_validate(entered(form, *_ASKED)))
        return redirect(link("/storage", account=form["account"]) + "#requests")
    with db.read() as tx:
        return _lab_page(request, tx, caller, form["account"], form)


@router.get("/{table}.csv")
def download(
    table: Literal["labs", "paths", "charges", "allocations", "unowned"],
    caller: Who,
    db: Db,
    account: str | None = None,
) -> Response:
    with db.read() as tx:
        if table == "labs":
            return csv_file(LabStorage, [overview.list_labs(tx, caller)], table)
        if table == "paths":
            return csv_file(PathStorage, [overview.list_paths(tx, caller, account)], table)
        if table == "unowned":
            return csv_file(UnownedPath, [overview.list_unowned(tx, caller)], table)
        if table == "allocations":
            found = allocations.list_allocations(tx, caller, account)
            return csv_file(AllocationView, [found], table)
        end = site.today(tx) + timedelta(1)
        start = end - timedelta(_CHART_DAYS) if account else None
        return csv_file(ChargeView, [overview.list_charges(tx, caller, account, start, end)], table)


def _lab_page(request: Request, tx: Tx, caller: Caller, account: str, form: Form) -> Response:
    ids = access.visible(tx, caller, account)
    today, seen = site.today(tx), access.visible(tx, caller)
    runs = charges.daily_charges(tx, today - timedelta(_CHART_DAYS), today + timedelta(1), ids)
    labs, paths = overview.list_labs(tx, caller), overview.list_paths(tx, caller, account)
    names = access.account_names(tx)
    held = [lab for lab in labs if lab.account == account]
    billed = views.list_invoices(tx, caller, _INVOICES_SHOWN, None, account=account)
    return page(
        request,
        tx,
        "storage_lab.html",
        form,
        account=account,
        may_ask=caller.is_admin or bool(accounts.run_by(tx, caller.id) & (ids or set())),
        others=sorted(names[each] for each in seen or ()),
        held=held,
        paths=paths,
        soonest=min(
            (p for p in paths if p.full_on), key=lambda p: p.full_on or today, default=None
        ),
        tiers={tier.name: tier for tier in overview.list_tiers(tx, caller)},
        trends={lab.tier: _trend(tx, [r for r in runs if r.tier == lab.tier]) for lab in held},
        asked=requests.list_requests(tx, caller, account, None)[:_REQUESTS_SHOWN],
        billed=Page(items=billed.items),
        as_month=months.parse,
    )


def _trend(tx: Tx, runs: list[charges.ChargeRun]) -> tuple[charts.Chart | None, list[date]]:
    """Use against quota, and the days on which it was carried forward."""
    days = [
        (run.first + timedelta(n), run)
        for run in runs
        if run.used_bytes is not None
        for n in range(run.days)
    ]
    zone = site.zone(tx)
    series = [
        charts.Series("Used", [run.used_bytes or 0 for _, run in days]),
        charts.Series("Allocated", [run.allocated_bytes for _, run in days], reference=True),
    ]
    times = [datetime.combine(day, time(), zone) for day, _ in days]
    carried = [day for day, run in days if run.reading == "carried"]
    return charts.over_time(times, series, zone, human_size), carried


for module in (storage_allocations, storage_import, storage_tiers):
    router.include_router(module.router)
