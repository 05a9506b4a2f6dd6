from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query

from app.accounting import calculators, costliest, labs
from app.accounting.schemas import (
    AccountStanding,
    Batch,
    BatchEffect,
    Calculated,
    Calculation,
    CostlyJob,
    Hardware,
    HardwareEffect,
    Lab,
    Recovery,
    ScoreAt,
    SharesNeeded,
    UsageItem,
)
from app.api.access import Cursor, Limit, Who
from app.platform.schemas import DEFAULT_LIMIT, Page
from app.web import filters
from app.web.context import Db
from app.web.tables import Format, listed, single

router = APIRouter(prefix="/fairshare", tags=["fairshare"])

Target = Annotated[float, Query(alias="score", gt=0, le=1)]


@router.get("", response_model=Page[AccountStanding])
def list_standings(
    db: Db,
    account: str | None = None,
    as_: Format = "json",
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Any:
    """The account tree, each account before those below it: all of it, or from `account` down."""
    with db.read() as tx:
        found = labs.list_standings(tx, account)
    return listed(AccountStanding, found, as_, limit, cursor, "fairshare")


@router.post("/calculate")
def calculate(asked: Calculation) -> Calculated:
    """Scores for a tree of the caller's own. It reads nothing of the site."""
    return calculators.calculate(asked)


@router.get("/{account}", response_model=Lab)
def get_lab(account: str, db: Db, as_: Format = "json") -> Any:
    with db.read() as tx:
        return single(labs.get_lab(tx, account), as_, "standing")


@router.get("/{account}/history", response_model=Page[ScoreAt])
def get_history(
    account: str,
    db: Db,
    start: str | None = None,
    end: str | None = None,
    as_: Format = "json",
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Any:
    """Oldest first: a point an hour for 35 days, and a point a day before that."""
    with db.read() as tx:
        found = labs.history(tx, account, filters.period(tx, start, end))
    return listed(ScoreAt, found, as_, limit, cursor, "scores")


@router.get("/{account}/usage", response_model=Page[UsageItem])
def get_use(
    account: str,
    caller: Who,
    db: Db,
    by: Literal["user", "partition", "gpu_type", "account"] = "user",
    start: str | None = None,
    end: str | None = None,
    as_: Format = "json",
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Any:
    """With the accounts below it. Without a period: the last 30 days."""
    with db.read() as tx:
        found = labs.use_by(tx, caller, account, by, filters.period(tx, start, end))
    return listed(UsageItem, found, as_, limit, cursor, f"usage-by-{by}")


@router.get("/{account}/jobs", response_model=Page[CostlyJob])
def get_costliest_jobs(
    account: str,
    caller: Who,
    db: Db,
    start: str | None = None,
    end: str | None = None,
    as_: Format = "json",
    limit: Limit = 10,
) -> Any:
    """The costliest. One who does not run the lab sees only their own."""
    with db.read() as tx:
        found = costliest.costliest_jobs(tx, caller, account, filters.period(tx, start, end), limit)
    return listed(CostlyJob, found, as_, limit, None, "costliest-jobs")


@router.post("/{account}/batch", response_model=BatchEffect)
def try_batch(account: str, planned: Batch, db: Db, as_: Format = "json") -> Any:
    """What a planned batch would cost, and do to the score."""
    with db.read() as tx:
        return single(calculators.batch(tx, account, planned), as_, "batch")


@router.get("/{account}/recovery", response_model=Recovery)
def get_recovery(account: str, db: Db, target: Target = 0.5, as_: Format = "json") -> Any:
    """When it reaches a score, if it runs nothing more and the cluster's total stays level."""
    with db.read() as tx:
        return single(calculators.recovery(tx, account, target), as_, "recovery")


@router.get("/{account}/shares", response_model=SharesNeeded)
def get_shares_needed(account: str, db: Db, target: Target = 0.5, as_: Format = "json") -> Any:
    with db.read() as tx:
        return single(calculators.shares_needed(tx, account, target), as_, "shares")


@router.post("/{account}/hardware", response_model=HardwareEffect)
def try_hardware(account: str, bought: Hardware, db: Db, as_: Format = "json") -> Any:
    """The shares that some new nodes would be worth, and what they would do to the score."""
    with db.read() as tx:
        return single(calculators.hardware(tx, account, bought), as_, "hardware")
