"""Where does my lab stand, why, and when does it recover?"""

from collections.abc import Sequence
from datetime import date
from typing import Any, get_args

from fastapi import APIRouter, Request, Response

from app.accounting import budgets, costliest, labs, standings
from app.accounting.schemas import (
    AccountStanding,
    BudgetView,
    CostlyJob,
    Grouping,
    ScoreAt,
    UsageItem,
)
from app.formats import charts, units
from app.formats.charts import Series
from app.identity import members, users
from app.identity.caller import Caller
from app.identity.schemas import MemberView
from app.inventory import site
from app.pages import lab_frame, periods
from app.pages.access import Who
from app.pages.forms import Form
from app.pages.rendering import lab_link, redirect, render
from app.platform.database import Tx
from app.platform.errors import Invalid, NotFound
from app.platform.schemas import MAX_LIMIT
from app.web.context import Db
from app.web.tables import csv_file

router = APIRouter(prefix="/fairshare")

_JOBS_SHOWN = 10
_ACCOUNTS_SHOWN = 40
_GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)


@router.get("")
def show_own_lab(request: Request, caller: Who, db: Db, account: str = "") -> Response:
    """`account` is what was typed to find another lab."""
    form = Form(dict(request.query_params))
    with db.read() as tx:
        if account.strip():
            try:
                standings.current(tx).account(account.strip())
                return redirect(lab_link(account.strip()))
            except NotFound as error:
                form.refuse("account", error.message)
        elif name := lab_frame.own_lab(tx, users.get_user(tx, caller, caller.name)):
            return _lab_page(request, tx, caller, name)
        return render(
            request,
            tx,
            "labs.html",
            form,
            lab_names=lab_frame.names_offered(tx),
            tree=labs.standings_near(tx, None, _ACCOUNTS_SHOWN),
        )


@router.get("/{account}")
def show_lab(account: str, request: Request, caller: Who, db: Db) -> Response:
    with db.read() as tx:
        return _lab_page(request, tx, caller, account)


@router.get("/{account}/{table}.csv")
def download_table(account: str, table: str, request: Request, caller: Who, db: Db) -> Response:
    form = Form(dict(request.query_params))
    with db.read() as tx:
        standings.current(tx).account(account)
        _, period = _period(tx, form)
        for name, message in form.errors.items():
            raise Invalid(message, field=name)
        match table:
            case "history":
                return csv_file(ScoreAt, [labs.history(tx, account, period)], "scores")
            case "jobs":
                jobs = costliest.costliest_jobs(tx, caller, account, period, MAX_LIMIT)
                return csv_file(CostlyJob, [jobs], "costliest-jobs")
            case "tree":
                return csv_file(AccountStanding, [labs.list_standings(tx)], "fairshare")
            case "below":
                return csv_file(AccountStanding, [labs.list_standings(tx, account)], "accounts")
            case "members":
                return csv_file(MemberView, [members.list_members(tx, account)], "members")
            case "budget":
                return csv_file(BudgetView, [[budgets.get(tx, account)]], "budget")
        for by in _GROUPINGS:
            if by == table:
                used = labs.use_by(tx, caller, account, by, period)
                return csv_file(UsageItem, [used], f"usage-by-{by}")
    raise NotFound(f"There is no table {table[:40]}.")


def _lab_page(request: Request, tx: Tx, caller: Caller, name: str) -> Response:
    form, frame = Form(dict(request.query_params)), lab_frame.facts(tx, caller, name)
    days, period = _period(tx, form)
    return render(
        request,
        tx,
        "fairshare.html",
        form,
        **frame,
        **_charts(tx, labs.history(tx, name, period)),
        presets=_presets(site.today(tx)),
        period=days,
        use=labs.use_by_each(tx, caller, name, period),
        jobs=costliest.costliest_jobs(tx, caller, name, period, _JOBS_SHOWN),
        tree=labs.standings_near(tx, name, _ACCOUNTS_SHOWN),
    )


def _presets(today: date) -> dict[str, periods.Days]:
    calendar = periods.by_calendar(today)
    recent = {f"{n} days": (today - (n - 1) * periods.DAY, today) for n in (labs.USUAL_DAYS, 90)}
    return recent | {label: calendar[label] for label in ("Last month", "This year")}


def _period(tx: Tx, form: Form) -> tuple[periods.Days, labs.Period]:
    """One that reaches today is left open, so that the roll-ups answer for today too."""
    zone = site.zone(tx)
    today = tx.now.astimezone(zone).date()
    first, last = periods.chosen(form, next(iter(_presets(today).values())))
    return (first, last), periods.bounds(first, None if first <= today <= last else last, zone)


def _charts(tx: Tx, history: Sequence[ScoreAt]) -> dict[str, Any]:
    rules, zone = standings.current(tx).rules, site.zone(tx)
    times = [each.at for each in history]
    scores = [Series("Score", [each.score for each in history])]
    if rules.algorithm == "classic":
        par = 2 ** (-1 / rules.dampening)
        scores.append(Series("Using exactly its share", [par] * len(times), reference=True))
    parts = [
        Series("Recent use", [each.used for each in history]),
        Series("Share", [each.share for each in history], reference=True),
    ]
    return {
        "score_chart": charts.over_time(times, scores, zone, "{:.2f}".format, top=1),
        "use_chart": charts.over_time(times, parts, zone, units.percent),
    }
