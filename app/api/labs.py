from typing import Any

from fastapi import APIRouter

from app.accounting import budgets
from app.accounting.schemas import BudgetSpec, BudgetView
from app.api.access import Cursor, Limit, Who
from app.identity import members
from app.identity.schemas import MemberChange, MemberView
from app.platform.schemas import DEFAULT_LIMIT, Page
from app.web.context import Db
from app.web.tables import Format, listed, single

router = APIRouter(prefix="/accounts/{name}", tags=["people"])


@router.get("/members", response_model=Page[MemberView])
def list_members(
    name: str, db: Db, as_: Format = "json", limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Any:
    with db.read() as tx:
        return listed(MemberView, members.list_members(tx, name), as_, limit, cursor, "members")


@router.put("/members/{user}")
def set_member(
    name: str, user: str, caller: Who, db: Db, change: MemberChange | None = None
) -> MemberView:
    """Adds a member, or changes one's caps."""
    with db.write() as tx:
        return members.set_member(tx, caller, name, user, change or MemberChange())


@router.delete("/members/{user}", status_code=204)
def remove_member(name: str, user: str, caller: Who, db: Db) -> None:
    with db.write() as tx:
        members.remove_member(tx, caller, name, user)


@router.get("/budget", response_model=BudgetView)
def get_budget(name: str, db: Db, as_: Format = "json") -> Any:
    with db.read() as tx:
        return single(budgets.get(tx, name), as_, "budget")


@router.put("/budget")
def set_budget(name: str, spec: BudgetSpec, caller: Who, db: Db) -> BudgetView:
    with db.write() as tx:
        budgets.set_budget(tx, caller, name, spec)
        return budgets.get(tx, name)


@router.delete("/budget", status_code=204)
def remove_budget(name: str, caller: Who, db: Db) -> None:
    with db.write() as tx:
        budgets.set_budget(tx, caller, name, None)
