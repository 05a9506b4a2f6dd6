"""What is each machine doing?"""

from typing import get_args

from fastapi import APIRouter, Request, Response

from app.formats import hostlist
from app.inventory import catalog, nodes
from app.inventory.schemas import OptionalReason, Reason
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import redirect, render
from app.platform.database import Database
from app.platform.errors import Invalid
from app.platform.schemas import Line
from app.scheduling import occupancy, reservations
from app.scheduling.schemas import NodeFilter, NodeState
from app.status import node_history
from app.switching import by_hand, overview, views
from app.switching.schemas import NewSwitch
from app.web import filters
from app.web.context import Db

router = APIRouter(prefix="/nodes")

PAGE_SIZE = 100
NODES_SHOWN = 64
_SWITCHES_SHOWN = 5

_STATES: tuple[NodeState, ...] = get_args(NodeState)


@router.get("")
def show_nodes(
    request: Request,
    db: Db,
    state: str = "",
    partition: str = "",
    os: str = "",
    name: str = "",
    cursor: str | None = None,
) -> Response:
    wanted = next(iter(filters.choices([state], _STATES, "state")), None)
    any_state = NodeFilter(partition=partition or None, os=os or None, name=name.strip() or None)
    chosen, retired = (any_state.model_copy(update={"state": s}) for s in (wanted, "retired"))
    with db.read() as tx:
        counts = dict.fromkeys(_STATES, 0) | occupancy.count_by_state(tx, any_state)
        in_inventory = sum(counts.values())
        counts |= occupancy.count_by_state(tx, retired)
        return render(
            request,
            tx,
            "nodes.html",
            Form(dict(request.query_params)),
            page=occupancy.list_nodes(tx, chosen, NODES_SHOWN, cursor),
            counts=counts,
            in_inventory=in_inventory,
            wanted=wanted,
            narrowed=any_state != NodeFilter(),
            partition_names=list(catalog.load(tx).partitions),
            has_dual_boot=bool(overview.dual_boot(tx)),
        )


@router.get("/{name}")
def show_node(name: str, request: Request, db: Db) -> Response:
    return _page(request, db, name)


@router.get("/{name}/history")
def show_history(
    name: str, request: Request, caller: Who, db: Db, cursor: Line | None = None
) -> Response:
    with db.read() as tx:
        page = node_history.list_events(tx, caller, name, PAGE_SIZE, cursor)
        return render(request, tx, "node_history.html", name=name, page=page, of_jobs=False)


@router.get("/{name}/jobs")
def show_runs(name: str, request: Request, db: Db, cursor: Line | None = None) -> Response:
    with db.read() as tx:
        page = node_history.list_runs(tx, name, PAGE_SIZE, cursor)
        return render(request, tx, "node_history.html", name=name, page=page, of_jobs=True)


@router.post("/{name}")
def change_service(name: str, request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("drain, resume or retire nodes")
    why = form["reason"].strip()
    with form.checking("reason"), db.write() as tx:
        if form["action"] == "resume":
            nodes.set_service(tx, caller, name, "active", OptionalReason(reason=why or None).reason)
        elif not why:
            raise Invalid("Say why, for whoever looks at the node next.", field="reason")
        elif form["action"] == "drain":
            nodes.set_service(tx, caller, name, "drained", Reason(reason=why).reason)
        elif form["action"] == "retire":
            occupancy.retire_node(tx, caller, name, Reason(reason=why).reason)
        else:
            raise Invalid("Choose Drain, Resume or Retire.")
        return redirect(f"/nodes/{name}")
    return _page(request, db, name, form)


@router.post("/{name}/os")
def change_os(name: str, request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("switch or pin nodes")
    with form.checking(), db.write() as tx:
        if form["action"] in ("pin", "unpin"):
            by_hand.set_pin(tx, caller, name, pinned=form["action"] == "pin")
        else:
            asked = NewSwitch.model_validate({"os": form["action"], "pin": bool(form["pin"])})
            by_hand.switch(tx, caller, name, asked)
        return redirect(f"/nodes/{name}")
    return _page(request, db, name, form)


def _page(request: Request, db: Database, name: str, form: Form | None = None) -> Response:
    with db.read() as tx:
        node = occupancy.get_node(tx, name)
        ahead = reservations.list_reservations(tx)
        windows = [each for each in ahead if node.name in hostlist.expand(each.nodes)]
        past = views.list_switches(tx, _SWITCHES_SHOWN, node=name, live=False).items
        return render(request, tx, "node.html", form, node=node, windows=windows, past=past)
