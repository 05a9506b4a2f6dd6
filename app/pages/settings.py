"""Where do I change that? A form for each part of the site file that has none elsewhere."""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from app.formats import hostlist
from app.formats.errors import FormatError
from app.identity import accounts
from app.identity.schemas import AccountChange
from app.inventory import catalog, nodes, partitions, site
from app.inventory.schemas import NodeChange, PartitionChange, SiteSpec
from app.pages import asking, site_fields, site_file
from app.pages.access import Who
from app.pages.asking import Ask, Groups
from app.pages.forms import Form, Posted
from app.pages.rendering import link, redirect, render
from app.platform.database import Tx
from app.platform.errors import Invalid, NotFound
from app.platform.schemas import Line, slice_page
from app.scheduling import occupancy
from app.scheduling import partitions as load
from app.site.document import FILE_KEYS, AccountEntry, NodeEntry, PartitionEntry
from app.status import node_kinds
from app.web.context import Db

router = APIRouter(prefix="/settings")
router.include_router(site_file.router)

PAGE_SIZE = 100
_NODES = ("/settings/nodes", "Nodes")
_PARTITIONS = ("/settings/partitions", "Partitions")
_ACCOUNTS = ("/settings/accounts", "Accounts")


@router.get("")
def show_settings(request: Request, caller: Who, db: Db) -> Response:
    caller.require_admin("change the site")
    with db.read() as tx:
        return render(request, tx, "settings.html")


@router.api_route("/site", methods=["GET", "POST"])
def edit_site(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("change the site")
    groups = site_fields.SITE
    if request.method == "POST":
        with form.checking(*asking.keys(groups)), db.write() as tx:
            spec = SiteSpec(**{key: form[key].strip() for key in asking.keys(groups)})
            site.change_site(tx, caller, spec)
            return _saved("/settings", "the site")
    with db.read() as tx:
        return _form(
            request, tx, form, "Site", groups, site.get_site(tx), ("/settings", "Settings")
        )


@router.get("/nodes")
def list_nodes(request: Request, caller: Who, db: Db, cursor: Line | None = None) -> Response:
    with db.read() as tx:
        page = node_kinds.list_kinds(tx, caller, PAGE_SIZE, cursor)
        return render(request, tx, "settings_nodes.html", page=page)


@router.api_route("/nodes/new", methods=["GET", "POST"])
def add_nodes(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("add nodes")
    groups = {**site_fields.NODE_NAMES, **site_fields.NODE}
    if request.method == "POST":
        aliases = FILE_KEYS | {"partitions": "partition"}
        with form.checking(*asking.keys(groups), aliases=aliases), db.write() as tx:
            entry = NodeEntry.model_validate(asking.entered(groups, form))
            names = hostlist.expand(entry.names)
            nodes.create_nodes(tx, caller, names, entry.spec())
            if form["partition"]:
                partitions.add_nodes(tx, caller, form["partition"], names)
            return _saved("/settings/nodes", entry.names)
    with db.read() as tx:
        choices = [("", "None yet"), *((name, name) for name in catalog.load(tx).partitions)]
        joining = Ask("partition", "Partition", "No job uses a node without one.", options=choices)
        groups["Which"] = [*groups["Which"], joining]
        return _form(request, tx, form, "Add nodes", groups, None, _NODES)


@router.api_route("/nodes/edit", methods=["GET", "POST"])
def edit_nodes(request: Request, caller: Who, db: Db, form: Posted, names: str = "") -> Response:
    """The form shows the first node. Of the others too, only what is altered in it changes."""
    caller.require_admin("change nodes")
    groups = site_fields.NODE
    with db.read() as tx:
        try:
            chosen = _existing_nodes(tx, names)
        except (Invalid, NotFound) as refusal:
            asked = Form({"names": names}, errors={"names": refusal.message}, refusal=refusal)
            page = node_kinds.list_kinds(tx, caller, PAGE_SIZE, None)
            return render(request, tx, "settings_nodes.html", asked, page=page)
        first = nodes.spec_of(nodes.require(tx, chosen[0]))
    if request.method == "POST":
        with form.checking(*asking.keys(groups), aliases=FILE_KEYS), db.write() as tx:
            entry = NodeEntry.model_validate({"names": names, **asking.entered(groups, form)})
            if changes := _changes(groups, form, entry.spec()):
                occupancy.change_nodes(tx, caller, chosen, NodeChange(**changes))
            return _saved("/settings/nodes", names)
    note = f"This shows {chosen[0]}. What you alter changes on all {len(chosen):,} nodes."
    with db.read() as tx:
        title = hostlist.fold(chosen)[:80]
        return _form(
            request, tx, form, title, groups, first, _NODES, note=note if chosen[1:] else None
        )


@router.get("/partitions")
def list_partitions(request: Request, caller: Who, db: Db) -> Response:
    caller.require_admin("change partitions")
    with db.read() as tx:
        return render(request, tx, "settings_partitions.html", listed=partitions.list_specs(tx))


@router.api_route("/partitions/new", methods=["GET", "POST"])
def add_partition(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("create partitions")
    groups = {**site_fields.PARTITION_NAME, **site_fields.PARTITION}
    if request.method == "POST":
        with form.checking(*asking.keys(groups), aliases=FILE_KEYS), db.write() as tx:
            spec = PartitionEntry.model_validate(asking.entered(groups, form)).spec()
            partitions.create_partition(tx, caller, spec)
            return _saved("/settings/partitions", spec.name)
    with db.read() as tx:
        return _form(request, tx, form, "Add a partition", groups, None, _PARTITIONS)


@router.api_route("/partitions/edit", methods=["GET", "POST"])
def edit_partition(
    request: Request, caller: Who, db: Db, form: Posted, name: Line = ""
) -> Response:
    caller.require_admin("change partitions")
    groups = site_fields.PARTITION
    with db.read() as tx:
        partitions.require(tx, name)
        old = next(spec for spec in partitions.list_specs(tx) if spec.name == name)
    if request.method == "POST":
        with form.checking(*asking.keys(groups), aliases=FILE_KEYS), db.write() as tx:
            if form["remove"]:
                load.remove_partition(tx, caller, name)
                return redirect(link("/settings/partitions", removed=name))
            entry = PartitionEntry.model_validate({"name": name, **asking.entered(groups, form)})
            if changes := _changes(groups, form, entry.spec()):
                partitions.change_partition(tx, caller, name, PartitionChange(**changes))
            return _saved("/settings/partitions", name)
    with db.read() as tx:
        warning = "Its nodes and the record of its jobs are kept."
        return _form(request, tx, form, name, groups, old, _PARTITIONS, removal=warning)


@router.get("/accounts")
def list_accounts(request: Request, caller: Who, db: Db, cursor: Line | None = None) -> Response:
    caller.require_admin("change every account")
    with db.read() as tx:
        page = slice_page(accounts.list_accounts(tx), PAGE_SIZE, cursor)
        return render(request, tx, "settings_accounts.html", page=page)


@router.api_route("/accounts/new", methods=["GET", "POST"])
def add_account(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("change every account")
    groups = {**site_fields.ACCOUNT_NAME, **site_fields.ACCOUNT}
    if request.method == "POST":
        with form.checking(*asking.keys(groups)), db.write() as tx:
            spec = AccountEntry.model_validate(asking.entered(groups, form)).spec(site.zone(tx))
            accounts.create_account(tx, caller, spec)
            return _saved("/settings/accounts", spec.name)
    with db.read() as tx:
        return _form(request, tx, form, "Add an account", groups, None, _ACCOUNTS)


@router.api_route("/accounts/edit", methods=["GET", "POST"])
def edit_account(request: Request, caller: Who, db: Db, form: Posted, name: Line = "") -> Response:
    caller.require_admin("change every account")
    groups = site_fields.ACCOUNT
    with db.read() as tx:
        old, zone = accounts.get_account(tx, name), site.zone(tx)
    old.expires_at = old.expires_at and old.expires_at.astimezone(zone).replace(tzinfo=None)
    if request.method == "POST":
        with form.checking(*asking.keys(groups)), db.write() as tx:
            entry = AccountEntry.model_validate({"name": name, **asking.entered(groups, form)})
            if changes := _changes(groups, form, entry.spec(zone)):
                accounts.change_account(tx, caller, name, AccountChange(**changes))
            return _saved("/settings/accounts", name)
    with db.read() as tx:
        return _form(request, tx, form, name, groups, old, _ACCOUNTS)


def _existing_nodes(tx: Tx, names: str) -> list[str]:
    try:
        chosen = list(dict.fromkeys(hostlist.expand(names)))
    except FormatError as error:
        raise Invalid(str(error)) from None
    nodes.check_names(chosen)
    if missing := set(chosen) - nodes.find_all(tx, chosen).keys():
        raise NotFound(f"There is no node {hostlist.fold(missing)[:200]}.")
    return chosen


def _by_file_key(spec: BaseModel) -> Mapping[str, Any]:
    return {FILE_KEYS.get(field, field): value for field, value in spec.model_dump().items()}


def _changes(groups: Groups, form: Form, new: BaseModel) -> dict[str, Any]:
    keys = asking.altered(groups, form)
    return {field: value for field, value in new if FILE_KEYS.get(field, field) in keys}


def _saved(page: str, what: str) -> Response:
    return redirect(link(page, saved=what[:80]))


def _form(
    request: Request,
    tx: Tx,
    form: Form,
    title: str,
    groups: Groups,
    present: BaseModel | None,
    back: tuple[str, str],
    *,
    note: str | None = None,
    removal: str | None = None,
) -> Response:
    if present and (request.method == "GET" or form["remove"]):
        form.values = asking.opened(groups, _by_file_key(present))
    facts = {"title": title, "groups": groups, "back": back, "note": note, "removal": removal}
    return render(request, tx, "settings_form.html", form, None, **facts)
