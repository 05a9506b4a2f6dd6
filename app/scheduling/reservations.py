"""Reservations and maintenance windows: whole nodes, kept for some people or for nobody."""

from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from sqlalchemy import delete, func, select

from app.formats import hostlist, units
from app.identity import accounts, audit, standing, users
from app.identity.caller import Caller
from app.identity.models import accounts as account_rows
from app.identity.models import users as user_rows
from app.identity.schemas import AccountName
from app.inventory import catalog
from app.inventory.catalog import Catalog
from app.inventory.models import reservations
from app.inventory.nodes import QUEUE_LOCK
from app.inventory.schemas import HostList, Seconds
from app.inventory.site import read_moment
from app.jobs import lookup, states
from app.jobs.models import jobs
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Invalid, NotFound, suggest
from app.platform.isolation import isolating, readable_rows
from app.platform.schemas import Input, Line, Name
from app.scheduling import scene

MAX_RESERVATIONS = 200


class NewReservation(Input):
    name: Name
    starts_at: Line = "now"
    """ISO 8601, or a form that `--begin` takes. Without an offset it is in the site's zone."""
    ends_at: Line | None = None
    duration_s: Seconds | None = None
    """Instead of `ends_at`."""
    nodes: HostList | None = None
    partition: Name | None = None
    """Stands for all of its nodes. A maintenance window that names neither takes every node."""
    maintenance: bool = False
    users: Annotated[list[Name], Field(max_length=1000)] = []
    accounts: Annotated[list[AccountName], Field(max_length=1000)] = []
    """Whose jobs may name it. An account stands for those below it too."""
    reason: Line = ""


class ReservationView(BaseModel):
    name: str
    state: Literal["coming", "active"]
    starts_at: datetime
    ends_at: datetime
    nodes: str
    maintenance: bool
    users: list[str]
    accounts: list[str]
    reason: str
    warnings: list[str] = []


def list_reservations(tx: Tx) -> list[ReservationView]:
    """Those that have not ended, soonest first."""
    return [_view(tx, row) for row in _ahead(tx)]


def create(tx: Tx, caller: Caller, new: NewReservation) -> ReservationView:
    """Jobs that are already running go on. The answer warns of those that may run into it."""
    caller.require_admin("make reservations")
    tx.lock(QUEUE_LOCK)
    site = catalog.load(tx)
    (start, end), names = _span(tx, site, new), _nodes(site, new)
    _check_holders(tx, new)
    present = _ahead(tx)
    if len(present) >= MAX_RESERVATIONS:
        raise Conflict(f"A site may have {MAX_RESERVATIONS} reservations ahead. End one first.")
    for other in present:
        if other.name == new.name:
            raise Conflict(f"There is already a reservation {new.name}.", field="name")
        shared = names.intersection(hostlist.expand(other.nodes))
        rivals = not (new.maintenance or other.maintenance)
        if rivals and shared and other.starts_at < end and start < other.ends_at:
            message = f"Reservation {other.name} has {hostlist.fold(shared)[:200]} at that time."
            raise Conflict(f"{message} Choose other nodes or times.", field="nodes")
    _check_heirs(tx, new)
    warnings = _overrunning(tx, names, start)
    row = new.model_dump(include={"name", "maintenance", "users", "accounts", "reason"})
    row["nodes"] = hostlist.fold(names)
    tx.insert_all(reservations, [row | {"starts_at": start, "ends_at": end}])
    audit.record(
        tx,
        caller,
        "reservation.create",
        row.pop("name"),
        **row,
        starts_at=str(start),
        ends_at=str(end),
    )
    catalog.replan(tx)
    return _view(tx, _require(tx, new.name)).model_copy(update={"warnings": warnings})


def end(tx: Tx, caller: Caller, name: str) -> None:
    """Its running jobs go on. Those that wait for it say that it is over."""
    caller.require_admin("end reservations")
    tx.lock(QUEUE_LOCK)
    row = _require(tx, name)
    if row.starts_at < tx.now:
        tx.update_all(reservations, {row.id: {"ends_at": tx.now}})
    else:
        tx.run(delete(reservations).where(reservations.c.id == row.id))
    audit.record(tx, caller, "reservation.end", name)
    catalog.replan(tx)


def _ahead(tx: Tx) -> list[Record]:
    query = select(reservations).where(reservations.c.ends_at > tx.now)
    return readable_rows(tx, query.order_by("starts_at", "name"), reservations.c.id)


def _require(tx: Tx, name: str) -> Record:
    known = {row.name: row for row in _ahead(tx)}
    if name not in known:
        raise NotFound(f"There is no reservation {name[:80]}.{suggest(name[:80], known)}")
    return known[name]


def _view(tx: Tx, row: Record) -> ReservationView:
    return ReservationView(**row._mapping, state="coming" if row.starts_at > tx.now else "active")


def _span(tx: Tx, site: Catalog, new: NewReservation) -> tuple[datetime, datetime]:
    if bool(new.ends_at) == bool(new.duration_s):
        raise Invalid("Give either its end or its duration.", field="ends_at")
    start = read_moment(tx, new.starts_at, "starts_at")
    if new.ends_at:
        end = read_moment(tx, new.ends_at, "ends_at")
    else:
        end = start + timedelta(seconds=new.duration_s or 0)
    if end <= max(start, tx.now):
        what = "before it starts" if end <= start else "which is in the past"
        raise Invalid(f"It would end at {site.moment(end.timestamp())}, {what}.", field="ends_at")
    return max(start, tx.now), end


def _nodes(site: Catalog, new: NewReservation) -> set[str]:
    names = set(hostlist.expand(new.nodes or ""))
    if unknown := names - site.nodes.keys():
        raise Invalid(f"There is no node {hostlist.fold(unknown)[:200]}.", field="nodes")
    if new.partition:
        if new.partition not in site.partitions:
            hint = suggest(new.partition, site.partitions)
            raise Invalid(f"There is no partition {new.partition}.{hint}", field="partition")
        names |= {node.name for node in site.nodes.values() if new.partition in node.partitions}
    elif new.maintenance and not new.nodes:
        names = set(site.nodes)
    if not names:
        raise Invalid("Name its nodes, or a partition that has some.", field="nodes")
    return names


def _check_holders(tx: Tx, new: NewReservation) -> None:
    if new.maintenance and (new.users or new.accounts):
        raise Invalid("A maintenance window runs no jobs, so name nobody.", field="users")
    if not (new.maintenance or new.users or new.accounts):
        raise Invalid("Name the users or accounts that it is for.", field="users")
    for name in new.accounts:
        accounts.named_in(tx, name, "accounts")
    for name in new.users:
        try:
            users.require(tx, name)
        except NotFound as error:
            raise Invalid(error.message, field="users") from None


def _check_heirs(tx: Tx, new: NewReservation) -> None:
    """Jobs that name an earlier reservation of this name would enter this one unchecked."""
    key = (jobs.c.shape_key, user_rows.c.name, account_rows.c.name)
    query = (
        select(*key, func.min(jobs.c.label))
        .join(user_rows, user_rows.c.id == jobs.c.user_id)
        .join(account_rows, account_rows.c.id == jobs.c.account_id)
        .where(jobs.c.state.in_(states.ACTIVE))
    )
    rows = tx.run(query.group_by(*key)).all()
    found, _ = isolating(
        lambda keys: [*lookup.shapes_by_key(tx, keys).values()], [*{row[0] for row in rows}]
    )
    naming = {shape.key for shape in found if shape.reservation == new.name}
    for shape_key, user, account, label in rows:
        if shape_key in naming and not (
            user in new.users or standing.load(tx)[account].is_in(frozenset(new.accounts))
        ):
            raise Conflict(
                f"Job {label} still names an earlier reservation {new.name}, and this one is not "
                "for it. Choose another name, or change or cancel the job.",
                field="name",
            )


def _overrunning(tx: Tx, names: set[str], start: datetime) -> list[str]:
    state = scene.state(tx)
    there = {job_id for name in names for job_id in state.held.get(name, ())}
    late = sorted(each for each in there if state.running[each].ends_at > start.timestamp())
    if not late:
        return []
    labels = tx.run(select(jobs.c.label).where(jobs.c.id.in_(late[:10])).order_by(jobs.c.id))
    return [
        f"{units.plural(len(late), 'running job')} may not have ended by then, and will not be "
        f"stopped: {', '.join(labels.scalars())}{', …' if late[10:] else '.'}"
    ]
