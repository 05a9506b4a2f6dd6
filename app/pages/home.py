"""How are my jobs doing, what needs me, and what is free?"""

from fastapi import APIRouter, Request, Response

from app.accounting import charging, labs, usage
from app.emergencies import views as emergencies
from app.identity import users
from app.jobs import views
from app.jobs.schemas import JobFilter
from app.pages import lab_frame
from app.pages.access import Who
from app.pages.queue import Tally
from app.pages.rendering import render
from app.scheduling import partitions, reservations
from app.site import attention
from app.web.context import Db

router = APIRouter()

_RECENT_JOBS = 8


@router.get("/")
def show_home(request: Request, caller: Who, db: Db) -> Response:
    mine = JobFilter(user=caller.name)
    with db.read() as tx:
        me = users.get_user(tx, caller, caller.name)
        jobs = views.list_folded(tx, caller, mine, _RECENT_JOBS).items
        used = usage.usage(tx, caller, charging.month_start(tx), None, for_show=True)
        lab_run = lab_frame.own_lab(tx, me) if me.pi_of else None
        return render(
            request,
            tx,
            "home.html",
            me=me,
            standing=labs.get_lab(tx, lab_run) if lab_run else None,
            tally=Tally(views.count_by_state(tx, mine)),
            jobs=jobs,
            news=emergencies.news(tx, caller),
            attention=attention.items(tx, caller),
            maintenance=[each for each in reservations.list_reservations(tx) if each.maintenance],
            partitions=[each for each in partitions.list_partitions(tx, caller) if each.permitted],
            labs=[each for each in used if each.account in me.accounts],
            site_units=sum(each.billing_units for each in used),
        )
