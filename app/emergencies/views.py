"""Everyone sees what was granted. A request and its reason are for the lab's PIs and approvers."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Select, func, literal, or_, select

from app.emergencies.schemas import EmergencyView, Record, State, Touched
from app.identity import accounts as account_service
from app.identity.caller import Caller
from app.identity.models import accounts, users
from app.jobs.models import attempts, jobs
from app.platform import database, paging
from app.platform.database import Tx
from app.platform.errors import NotFound
from app.platform.schemas import Page
from app.policy.models import emergencies
from app.scheduling.models import emergency_effects

_MAX_JOBS = 100
_REMEMBERED = timedelta(days=1)

_e, _effects = emergencies.c, emergency_effects.c
_ROWS = select(emergencies, accounts.c.name.label("account")).join(accounts)
_JOBS = (
    select(jobs.c.label.label("job"), jobs.c.name, jobs.c.state)
    .add_columns(users.c.name.label("user"), accounts.c.name.label("account"))
    .join(users, users.c.id == jobs.c.user_id)
    .join(accounts, accounts.c.id == jobs.c.account_id)
    .order_by(jobs.c.id.desc())
    .limit(_MAX_JOBS)
)
_MADE_WAY = _JOBS.add_columns(_effects.effect, _effects.emergency_id).join(
    emergency_effects, _effects.job_id == jobs.c.id
)


def list_emergencies(
    tx: Tx, caller: Caller, limit: int, cursor: str | None = None, among: Collection[State] = ()
) -> Page[EmergencyView]:
    """Newest first. With `among`, only those in these states."""
    query = _visible(tx, caller)
    if among:
        query = query.where(or_(*(_in_state(each, tx.now) for each in among)))
    return paging.newest_first(tx, query, _e.id, limit, cursor, lambda row: _view(tx, caller, row))


def awaiting(tx: Tx, caller: Caller) -> list[EmergencyView]:
    """Those that the caller may decide, the soonest to begin first."""
    query = _ROWS.where(_in_state("waiting", tx.now)).order_by(_e.starts_at, _e.id)
    rows = tx.run(query).all() if caller.sees_all_usage else []
    return [view for row in rows if (view := _view(tx, caller, row)).may_decide]


def get(tx: Tx, caller: Caller, number: int) -> EmergencyView:
    row = tx.run(_visible(tx, caller).where(_e.id == number)).first()
    if row is None:
        raise NotFound(f"There is no emergency {number} that you may see.")
    return _view(tx, caller, row)


def record(tx: Tx, caller: Caller, number: int) -> Record:
    get(tx, caller, number)
    under = attempts.c.emergency_id == number
    served = select(attempts.c.job_id).where(under)
    held = select(func.sum(attempts.c.millicpus), func.sum(attempts.c.gpus))
    millicpus, gpus = tx.run(held.where(under, attempts.c.live)).one()
    by_effect = select(_effects.effect, func.count()).group_by(_effects.effect)
    counts = dict(tx.run(by_effect.where(_effects.emergency_id == number)).all())
    marks = literal("served").label("effect"), literal(number).label("emergency_id")
    lists = [_JOBS.add_columns(*marks).where(jobs.c.id.in_(served))]
    its = _MADE_WAY.where(_effects.emergency_id == number)
    lists += [its.where(_effects.effect == each) for each in ("preempted", "delayed")]
    return Record(
        served=tx.run(select(func.count(attempts.c.job_id.distinct())).where(under)).scalar_one(),
        delayed=counts.get("delayed", 0),
        preempted=counts.get("preempted", 0),
        cpus_held=(millicpus or 0) / 1000,
        gpus_held=gpus or 0,
        jobs=[Touched(**row._mapping) for query in lists for row in tx.run(query)],
    )


def news(tx: Tx, caller: Caller) -> list[tuple[EmergencyView, list[Touched]]]:
    """Those that are granted and not over, each with the caller's jobs that made way for it.

    One that is over stays for a day, for those whom it affected.
    """
    recent = _ROWS.where(_e.state == "approved", _e.ends_at > tx.now - _REMEMBERED)
    found = []
    for row in tx.run(recent.order_by(_e.starts_at, _e.id)).all():
        own = _MADE_WAY.where(_effects.emergency_id == row.id, jobs.c.user_id == caller.id)
        touched = [Touched(**each._mapping) for each in tx.run(own)]
        if touched or row.ends_at > tx.now:
            found.append((_view(tx, caller, row), touched))
    return found


def _visible(tx: Tx, caller: Caller) -> Select[*tuple[Any, ...]]:
    if caller.sees_all_usage:
        return _ROWS
    runs = account_service.run_by(tx, caller.id)
    return _ROWS.where((_e.state == "approved") | _e.account_id.in_(runs))


def _in_state(state: State, now: datetime) -> ColumnElement[bool]:
    ahead, approved = _e.ends_at > now, _e.state == "approved"
    return {
        "waiting": (_e.state == "waiting") & ahead,
        "lapsed": (_e.state == "waiting") & ~ahead,
        "coming": approved & (_e.starts_at > now),
        "active": approved & (_e.starts_at <= now) & ahead,
        "over": approved & ~ahead,
    }.get(state, _e.state == state)


def _state(row: database.Record, now: datetime) -> State:
    if row.state == "approved":
        return "over" if row.ends_at <= now else "coming" if row.starts_at > now else "active"
    stored: State = row.state
    return "lapsed" if stored == "waiting" and row.ends_at <= now else stored


def _view(tx: Tx, caller: Caller, row: database.Record) -> EmergencyView:
    state, runs_it = _state(row, tx.now), row.account_id in account_service.run_by(tx, caller.id)
    own = runs_it or caller.name in (row.asked_by, *row.users)
    insider = runs_it or caller.sees_all_usage
    return EmergencyView(
        **{**row._mapping, "state": state} | ({} if insider else {"reason": None, "answer": None}),
        may_decide=state == "waiting" and caller.sees_all_usage and not own,
        may_withdraw=state == "waiting" and (runs_it or caller.is_admin),
        may_end=state in ("coming", "active") and insider,
    )
