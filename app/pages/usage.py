"""Who used how much?"""

from datetime import date, datetime, time, timedelta

from fastapi import APIRouter, Request, Response

from app.accounting import usage
from app.accounting.schemas import Usage
from app.identity import users
from app.inventory import site
from app.pages.access import Who
from app.pages.forms import Form
from app.pages.rendering import render
from app.policy import versions
from app.web.context import Db

router = APIRouter()

_DAY = timedelta(days=1)


@router.get("/usage")
def show_usage(request: Request, caller: Who, db: Db) -> Response:
    """The period is `from` and `to`: whole days in the site's zone, both included."""
    form = Form(dict(request.query_params))
    with db.read() as tx:
        zone = site.zone(tx)
        presets = _presets(tx.now.astimezone(zone).date())
        first, last = _period(form, presets["This month"])
        start, end = (datetime.combine(day, time(), zone) for day in (first, last + _DAY))
        labs = usage.usage(tx, caller, start, end)
        return render(
            request,
            tx,
            "usage.html",
            form,
            presets=presets,
            period=(first, last),
            labs=labs,
            total={name: sum(getattr(lab, name) for lab in labs) for name in Usage.model_fields},
            members=usage.usage(tx, caller, start, end, ("account", "user")),
            me=users.get_user(tx, caller, caller.name),
            weights=versions.in_force(tx).policy.weights,
        )


def _presets(today: date) -> dict[str, tuple[date, date]]:
    month = today.replace(day=1)
    next_month = (month + 31 * _DAY).replace(day=1)
    return {
        "This month": (month, next_month - _DAY),
        "Last month": ((month - _DAY).replace(day=1), month - _DAY),
        "This year": (date(today.year, 1, 1), date(today.year, 12, 31)),
    }


def _period(form: Form, usual: tuple[date, date]) -> tuple[date, date]:
    """The usual one where the form is blank or has errors."""
    first, last = _day(form, "from", usual[0]), _day(form, "to", usual[1])
    if first > last and not form.errors:
        form.refuse("to", "The period ends before it starts.")
    return usual if form.errors else (first, last)


def _day(form: Form, name: str, usual: date) -> date:
    form.values[name] = form[name].strip() or usual.isoformat()
    try:
        day = date.fromisoformat(form[name])
    except ValueError:
        day = date.min
    if not 1900 <= day.year <= 9998:
        form.refuse(name, "Write a date such as 2026-03-01.")
    return day
