"""Which nodes are kept back, when, and for whom?"""

from typing import Any

from fastapi import APIRouter, Request, Response

from app.inventory import catalog
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import redirect, render
from app.platform.database import Database
from app.scheduling import reservations
from app.scheduling.reservations import NewReservation, ReservationView
from app.web.context import Db

router = APIRouter(prefix="/reservations")

_TEXTS = ("name", "starts_at", "ends_at", "nodes", "partition", "reason")
_LISTS = ("users", "accounts")


@router.get("")
def show_reservations(request: Request, db: Db) -> Response:
    return _page(request, db)


@router.post("")
def make_reservation(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    """Answers with the page, which tells of running jobs that may not end in time."""
    caller.require_admin("make reservations")
    fields: dict[str, Any] = {"maintenance": form["kind"] == "maintenance", **form.filled(*_TEXTS)}
    for name in _LISTS:
        fields[name] = [each.strip() for each in form[name].split(",") if each.strip()]
    if "ends_at" not in fields:
        form.refuse("ends_at", "Say when it ends.")
        return _page(request, db, form)
    with form.checking(*_TEXTS, *_LISTS):
        with db.write() as tx:
            made = reservations.create(tx, caller, NewReservation.model_validate(fields))
        return _page(request, db, made=made)
    return _page(request, db, form)


@router.post("/{name}/end")
def end_reservation(name: str, caller: Who, db: Db) -> Response:
    with db.write() as tx:
        reservations.end(tx, caller, name)
    return redirect("/reservations")


def _page(
    request: Request, db: Database, form: Form | None = None, made: ReservationView | None = None
) -> Response:
    with db.read() as tx:
        return render(
            request,
            tx,
            "reservations.html",
            form,
            windows=reservations.list_reservations(tx),
            partition_names=list(catalog.load(tx).partitions),
            made=made,
        )
