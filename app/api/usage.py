from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, get_args

from fastapi import APIRouter, Query

from app.accounting import auditing, corrections, usage
from app.accounting.schemas import (
    Corrected,
    Correction,
    Grouping,
    LedgerItem,
    UsageItem,
    Verification,
)
from app.api.access import Cursor, Limit, Who
from app.platform.schemas import DEFAULT_LIMIT, MAX_LIMIT, Page
from app.web import filters
from app.web.context import Db
from app.web.tables import Format, csv_file, listed

router = APIRouter(tags=["usage"])


@router.get("/usage", response_model=Page[UsageItem])
def get_usage(
    caller: Who,
    db: Db,
    start: str | None = None,
    end: str | None = None,
    group_by: Annotated[list[str] | None, Query()] = None,
    as_: Format = "json",
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Any:
    """Over the half-open period, running jobs included. An absent bound is no bound.

    `group_by` takes any of `account` (the default), `user`, `partition` and `gpu_type`.
    """
    groups = filters.choices(group_by or (), get_args(Grouping), "group_by") or ["account"]
    with db.read() as tx:
        found = usage.usage(tx, caller, *filters.period(tx, start, end), groups, for_show=True)
    return listed(UsageItem, found, as_, limit, cursor, "usage")


@router.get("/ledger", response_model=Page[LedgerItem])
def list_ledger(
    caller: Who,
    db: Db,
    account: str | None = None,
    job: str | None = None,
    kind: Literal["use", "lost", "correction"] | None = None,
    start: str | None = None,
    end: str | None = None,
    as_: Format = "json",
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Any:
    """Newest first: the caller's own entries, and those of the accounts that they run."""

    def page(size: int, after: str | None) -> Page[LedgerItem]:
        with db.read() as tx:
            period = filters.period(tx, start, end)
            return auditing.list_entries(
                tx, caller, size, after, account=account, job=job, kind=kind, period=period
            )

    def batches(each: Page[LedgerItem]) -> Iterator[Sequence[LedgerItem]]:
        yield each.items
        while each.next:
            yield (each := page(MAX_LIMIT, each.next)).items

    first = page(limit, cursor)  # before the answer begins, so that it can still be a refusal
    return csv_file(LedgerItem, batches(first), "ledger") if as_ == "csv" else first


@router.post("/ledger/corrections", status_code=201)
def correct_ledger(asked: Correction, caller: Who, db: Db) -> Corrected:
    with db.write() as tx:
        return corrections.correct(tx, caller, asked)


@router.get("/ledger/verify")
def verify_ledger(caller: Who, db: Db) -> Verification:
    """Checks the ledger against the attempts and the policy, and the roll-ups against it."""
    with db.read() as tx:
        return auditing.verify(tx, caller)


@router.post("/ledger/rebuild", status_code=204)
def rebuild_rollups(caller: Who, db: Db) -> None:
    with db.write() as tx:
        auditing.rebuild(tx, caller)
