"""A PI asks, an approver answers, and either may end what was granted.

All of it happens under the queue lock, so two approvals cannot both spend one allowance.
"""

from typing import Any

from sqlalchemy import func, insert, select

from app.emergencies import allowances, hardware, in_slurm, terms, views
from app.emergencies.schemas import Answer, Approval, EmergencyView, NewEmergency
from app.engine.access import account_bar
from app.engine.model import Grant
from app.formats import hostlist, units
from app.identity import accounts, audit, standing, users
from app.identity.caller import Caller
from app.inventory import catalog
from app.inventory.nodes import QUEUE_LOCK
from app.platform.database import Tx
from app.platform.errors import Conflict, Forbidden, Invalid, NotFound
from app.policy import grants, versions
from app.policy.models import emergencies
from app.scheduling import scene

MAX_WAITING = 5
"""For one account."""

_e = emergencies.c


def ask(tx: Tx, caller: Caller, new: NewEmergency) -> EmergencyView:
    account = accounts.named_in(tx, new.account, "account")
    accounts.require_pi(tx, caller, account, "ask for an emergency")
    tx.lock(QUEUE_LOCK)
    lab = standing.load(tx)[account.name]
    if account_bar(lab, tx.now.timestamp()):
        message = f"{lab.name} may not run jobs at present, and a grant would not change that."
        raise Conflict(message, field="account")
    partition, cpus, gpus = hardware.size_of(
        new, catalog.load(tx), versions.rules_in_force(tx), lab
    )
    start, end = terms.window(tx, new.starts_at, new.ends_at)
    _check_users(tx, new, account.id)
    span = (start.timestamp(), end.timestamp())
    _check_work(tx, new, Grant(0, "boost", lab.name, *span, 0, 0, partition, frozenset(new.users)))
    allowances.require(tx, lab.name, start, end)
    waiting = (_e.account_id == account.id, _e.state == "waiting", _e.ends_at > tx.now)
    if tx.run(select(func.count()).where(*waiting)).scalar_one() >= MAX_WAITING:
        raise Conflict(f"{lab.name} has {MAX_WAITING} requests waiting. Withdraw one first.")
    asked = new.model_dump(include={"users", "run_s", "reason"})
    asked |= {"partition": partition, "cpus": cpus, "gpus": gpus}
    row = asked | {"account_id": account.id, "starts_at": start, "ends_at": end, "deadline": end}
    row |= {"asked_cpus": cpus, "asked_gpus": gpus, "asked_by": caller.name, "asked_at": tx.now}
    number = tx.run(insert(emergencies).returning(_e.id), row | {"state": "waiting"}).scalar_one()
    window = {"starts_at": str(start), "ends_at": str(end)}
    audit.record(tx, caller, "emergency.ask", str(number), account=lab.name, **asked, **window)
    return views.get(tx, caller, number)


def approve(tx: Tx, caller: Caller, number: int, approval: Approval) -> EmergencyView:
    asked = _to_decide(tx, caller, number)
    grant = terms.grant_of(tx, asked, approval)
    start, end = terms.moment_of(grant.starts_at), terms.moment_of(grant.ends_at)
    allowances.require(tx, asked.account, start, end)
    is_slurms = in_slurm.covers(tx, grant)
    if approval.kind == "preemption" and is_slurms:
        raise Conflict(in_slurm.NO_PREEMPTION, field="kind")
    if approval.kind == "reservation":
        state = in_slurm.state_of(tx) if is_slurms else scene.read(tx)
        grant = hardware.as_reservation(state, versions.rules_in_force(tx), grant)
    percent = versions.in_force(tx).policy.emergencies.surcharge_percent(approval.kind)
    granted = approval.model_dump(include={"kind", "answer"})
    granted |= {"cpus": grant.millicpus // 1000, "gpus": grant.gpus, "starts_at": start}
    granted |= {"ends_at": end, "surcharge_percent": percent, "nodes": hostlist.fold(grant.nodes)}
    grants.changed(tx)
    return _change(tx, caller, number, "approve", _decided(tx, caller, "approved") | granted)


def decline(tx: Tx, caller: Caller, number: int, answer: Answer) -> EmergencyView:
    _to_decide(tx, caller, number)
    values = _decided(tx, caller, "declined") | answer.model_dump()
    return _change(tx, caller, number, "decline", values)


def withdraw(tx: Tx, caller: Caller, number: int) -> EmergencyView:
    tx.lock(QUEUE_LOCK)
    account_id = tx.run(select(_e.account_id).where(_e.id == number)).scalar()
    if not caller.is_admin and account_id not in accounts.run_by(tx, caller.id):
        raise Forbidden("Only a PI of its lab or an admin may withdraw a request.")
    asked = views.get(tx, caller, number)
    require_waiting(asked)
    return _change(tx, caller, number, "withdraw", _decided(tx, caller, "withdrawn"))


def end(tx: Tx, caller: Caller, number: int) -> EmergencyView:
    """Its running jobs go on, at the ordinary price. The hours that are left go back to the lab."""
    tx.lock(QUEUE_LOCK)  # which charging holds too, so none of the time after now is charged yet
    found = views.get(tx, caller, number)
    if not caller.sees_all_usage:
        accounts.require_pi(tx, caller, accounts.require(tx, found.account), "end its emergency")
    if not found.may_end:
        raise Conflict(f"Emergency {number} is {found.state}, so there is no grant to end.")
    grants.changed(tx)
    window = {"starts_at": min(found.starts_at, tx.now), "ends_at": tx.now}
    return _change(tx, caller, number, "end", window | {"ended_by": caller.name})


def require_approver(caller: Caller, action: str) -> None:
    if not caller.sees_all_usage:
        raise Forbidden(f"Only the committee or an admin may {action}.")


def require_waiting(asked: EmergencyView) -> None:
    if asked.state == "lapsed":
        raise Conflict(f"The deadline of request {asked.id} has passed.")
    if asked.state != "waiting":
        fate = "approved" if asked.kind else asked.state
        raise Conflict(f"Request {asked.id} was {fate} by {asked.decided_by}.")


def _to_decide(tx: Tx, caller: Caller, number: int) -> EmergencyView:
    require_approver(caller, "answer a request for an emergency")
    tx.lock(QUEUE_LOCK)
    asked = views.get(tx, caller, number)
    require_waiting(asked)
    if not asked.may_decide:
        raise Forbidden("Nobody answers their own request. Another approver must do that.")
    return asked


def _decided(tx: Tx, caller: Caller, state: str) -> dict[str, Any]:
    return {"state": state, "decided_by": caller.name, "decided_at": tx.now}


def _change(
    tx: Tx, caller: Caller, number: int, action: str, values: dict[str, Any]
) -> EmergencyView:
    tx.update_all(emergencies, {number: values})
    changed = views.get(tx, caller, number)
    detail = changed.model_dump(mode="json", include={"account", *values})
    audit.record(tx, caller, f"emergency.{action}", str(number), **detail)
    return changed


def _check_users(tx: Tx, new: NewEmergency, account_id: int) -> None:
    within = set(accounts.below(tx, account_id))
    for name in new.users:
        try:
            user_id = users.require(tx, name).id
        except NotFound as error:
            raise Invalid(error.message, field="users") from None
        if within.isdisjoint(
            {*standing.accounts_of(tx, user_id).values(), *accounts.run_by(tx, user_id)}
        ):
            raise Invalid(f"{name} is not in {new.account}.", field="users")


def _check_work(tx: Tx, new: NewEmergency, grant: Grant) -> None:
    length_s = grant.ends_at - grant.starts_at
    if new.run_s and new.run_s > length_s:
        raise Invalid(
            f"The work needs {units.human_duration(new.run_s)}, and the window is only "
            f"{units.human_duration(length_s)} long.",
            field="run_s",
        )
    if not (new.run_s or hardware.waiting_under(scene.read(tx), grant)):
        raise Invalid(
            f"Say how long the work needs. {new.account} has no job waiting there, with a time "
            "limit that fits the window, from which to tell.",
            field="run_s",
        )
