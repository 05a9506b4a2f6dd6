"""Who used how much?"""

from fastapi import APIRouter, Request, Response

from app.accounting import usage
from app.accounting.schemas import Usage
from app.identity import users
from app.inventory import site
from app.pages import periods
from app.pages.access import Who
from app.pages.forms import Form
from app.pages.rendering import render
from app.policy import versions
from app.web.context import Db

router = APIRouter()

_MEMBERS_SHOWN = 100


@router.get("/usage")
def show_usage(request: Request, caller: Who, db: Db) -> Response:
    form = Form(dict(request.query_params))
    with db.read() as tx:
        zone = site.zone(tx)
        presets = periods.by_calendar(tx.now.astimezone(zone).date())
        first, last = periods.chosen(form, presets["This month"])
        start, end = periods.bounds(first, last, zone)
        labs = usage.usage(tx, caller, start, end, for_show=True)
        members = usage.usage(tx, caller, start, end, ("account", "user"), for_show=True)
        return render(
            request,
            tx,
            "usage.html",
            form,
            presets=presets,
            period=(first, last),
            labs=labs,
            total={name: sum(getattr(lab, name) for lab in labs) for name in Usage.model_fields},
            members=members[:_MEMBERS_SHOWN],
            member_count=len(members),
            me=users.get_user(tx, caller, caller.name),
            policy=versions.in_force(tx).policy,
        )
