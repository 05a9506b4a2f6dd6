from typing import Annotated, get_args

from fastapi import APIRouter, Query

from app.accounting import usage
from app.accounting.schemas import Grouping, UsageItem
from app.api.access import Cursor, Limit, Who
from app.platform.schemas import DEFAULT_LIMIT, Page, slice_page
from app.web import filters
from app.web.context import Db

router = APIRouter(tags=["usage"])


@router.get("/usage")
def get_usage(
    caller: Who,
    db: Db,
    start: str | None = None,
    end: str | None = None,
    group_by: Annotated[list[str] | None, Query()] = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[UsageItem]:
    """Over the half-open period, running jobs included. An absent bound is no bound.

    `group_by` takes any of `account` (the default), `user`, `partition` and `gpu_type`.
    """
    groups = filters.choices(group_by or (), get_args(Grouping), "group_by") or ["account"]
    with db.read() as tx:
        period = filters.moment(tx, start, "start"), filters.moment(tx, end, "end")
        return slice_page(usage.usage(tx, caller, *period, groups), limit, cursor)
