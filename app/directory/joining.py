"""Asking to join a lab, and a PI's or an admin's answer."""

from datetime import timedelta
from typing import Any

from sqlalchemy import Select, func, or_, select

from app.directory.models import JoinRequest, join_requests
from app.directory.schemas import JoinRequestView, JoinState, NewJoinRequest
from app.identity import accounts as account_service
from app.identity import audit, members, standing
from app.identity.caller import Caller
from app.identity.models import Account, accounts, users
from app.identity.schemas import MemberChange
from app.platform import paging
from app.platform.database import Tx
from app.platform.errors import Conflict, Forbidden, NotFound
from app.platform.schemas import Page

MAX_WAITING = 5
MAX_A_DAY = 20

_WAITING = join_requests.c.state == "waiting"
_VIEWS = (
    select(
        join_requests,
        accounts.c.name.label("account"),
        users.c.name.label("user"),
        *users.c["full_name", "email"],
    )
    .join(accounts, accounts.c.id == join_requests.c.account_id)
    .join(users, users.c.id == join_requests.c.user_id)
)


def ask(tx: Tx, caller: Caller, new: NewJoinRequest) -> JoinRequestView:
    tx.lock("identity")
    account = account_service.named_in(tx, new.account, "account")
    if account.name in standing.accounts_of(tx, caller.id):
        raise Conflict(f"You are in {account.name} already.", field="account")
    _require_open(tx, account.name)
    own = join_requests.c.user_id == caller.id
    waiting = tx.run(select(join_requests.c.account_id).where(own, _WAITING)).scalars().all()
    if account.id in waiting:
        raise Conflict(f"You have asked {account.name} already.", field="account")
    if len(waiting) >= MAX_WAITING:
        raise Conflict(f"You have {MAX_WAITING} requests waiting. Withdraw one first.")
    today = join_requests.c.asked_at > tx.now - timedelta(days=1)
    if tx.run(select(func.count()).where(own, today)).scalar_one() >= MAX_A_DAY:
        raise Conflict(f"You have asked {MAX_A_DAY} times within a day. Try again tomorrow.")
    made = JoinRequest(account_id=account.id, user_id=caller.id, note=new.note, asked_at=tx.now)
    tx.add(made)
    tx.flush()
    return get(tx, caller, made.id)


def get(tx: Tx, caller: Caller, request_id: int) -> JoinRequestView:
    if row := tx.run(_visible(tx, caller).where(join_requests.c.id == request_id)).first():
        return JoinRequestView(**row._mapping)
    raise NotFound(f"There is no request {request_id} to join a lab.")


def list_requests(
    tx: Tx,
    caller: Caller,
    limit: int,
    cursor: str | None = None,
    *,
    state: JoinState | None = None,
    mine: bool = False,
) -> Page[JoinRequestView]:
    query = _visible(tx, caller)
    if state:
        query = query.where(join_requests.c.state == state)
    if mine:
        query = query.where(join_requests.c.user_id == caller.id)
    return paging.newest_first(
        tx, query, join_requests.c.id, limit, cursor, lambda row: JoinRequestView(**row._mapping)
    )


def awaiting(tx: Tx, caller: Caller) -> list[JoinRequestView]:
    """Others' requests that the caller may answer, oldest first."""
    query = _visible(tx, caller).where(_WAITING, users.c.id != caller.id, ~users.c.disabled)
    rows = tx.run(query.order_by(join_requests.c.id).limit(1000))
    return [JoinRequestView(**row._mapping) for row in rows]


def may_answer(tx: Tx, caller: Caller, account: str) -> bool:
    account_id = account_service.require(tx, account).id
    return caller.is_admin or account_id in account_service.run_by(tx, caller.id)


def decide(
    tx: Tx, caller: Caller, request_id: int, state: JoinState, answer: str = ""
) -> JoinRequestView:
    tx.lock("identity")
    view, row = get(tx, caller, request_id), tx.get_one(JoinRequest, request_id)
    if state != "withdrawn":
        account_service.require_pi(tx, caller, tx.get_one(Account, row.account_id), "answer this")
    elif row.user_id != caller.id:
        raise Forbidden(f"Only {view.user} may withdraw this. Decline it instead.")
    if row.state != "waiting":
        raise Conflict(f"This request was {row.state} already, by {row.decided_by}.")
    if state == "approved":
        _require_open(tx, view.account)
        members.set_member(tx, caller, view.account, view.user, MemberChange())
    row.state, row.answer, row.decided_at, row.decided_by = state, answer, tx.now, caller.name
    if state != "withdrawn":
        audit.record(tx, caller, f"join.{state}", view.account, user=view.user, answer=answer)
    return get(tx, caller, request_id)


def _require_open(tx: Tx, name: str) -> None:
    if standing.load(tx)[name].closed:
        raise Conflict(f"{name} is closed, and takes no new members.", field="account")


def _visible(tx: Tx, caller: Caller) -> Select[*tuple[Any, ...]]:
    if caller.is_admin:
        return _VIEWS
    run = join_requests.c.account_id.in_(account_service.run_by(tx, caller.id))
    return _VIEWS.where(or_(join_requests.c.user_id == caller.id, run))
