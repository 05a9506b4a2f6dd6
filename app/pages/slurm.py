"""Is Slurm being followed, what may Fairgate do there, and where do the two differ?"""

from typing import get_args

from anyio import to_thread
from fastapi import APIRouter, Request, Response

from app.identity.caller import Caller
from app.inventory import slurm_link
from app.inventory.schemas import Allowance, SlurmSpec
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import is_refresh, redirect, render
from app.platform.database import Database
from app.slurm import differences, views
from app.slurm.schemas import Applied, Chosen
from app.web import slurm
from app.web.context import Ctx, Db

router = APIRouter(prefix="/slurm")


@router.get("")
def show_slurm(request: Request, caller: Who, db: Db) -> Response:
    return _page(request, caller, db, Form())


@router.post("")
def configure_slurm(caller: Who, db: Db, form: Posted) -> Response:
    allow = [each for each in get_args(Allowance) if form[each]]
    with db.write() as tx:
        slurm_link.configure(tx, caller, SlurmSpec(allow=allow, discover=bool(form["discover"])))
    return redirect("/slurm")


@router.post("/apply")
async def apply_to_slurm(request: Request, caller: Who, context: Ctx, form: Posted) -> Response:
    caller.require_admin("apply the policy to Slurm")
    applied = None
    with form.checking():
        applied = await slurm.apply(context, caller, Chosen(keys=form["keys"].split()))
    return await to_thread.run_sync(_page, request, caller, context.database, form, applied)


def _page(
    request: Request, caller: Caller, db: Database, form: Form, applied: Applied | None = None
) -> Response:
    with db.read() as tx:
        status = views.status(tx, caller)
        compares = status.attached and caller.sees_all_usage and not is_refresh(request)
        return render(
            request,
            tx,
            "slurm.html",
            form,
            status=status,
            difference=differences.difference(tx, caller) if compares else None,
            applied=applied,
            runs_as_root=slurm_link.is_root(),
        )
