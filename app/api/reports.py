from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Depends, Query, Response

from app.api.access import Cursor, Limit, Who
from app.inventory import site
from app.platform.database import Tx
from app.platform.schemas import DEFAULT_LIMIT, Page, slice_page
from app.reports import listing, monthly, periods, reporting, rollups
from app.reports.periods import Period
from app.reports.schemas import Behind, JobItem, Kept, Report, Stretch, TopicKey, Verification
from app.web.context import Db
from app.web.filters import behind_of, choices
from app.web.report_files import report_file
from app.web.tables import Format, csv_file

router = APIRouter(prefix="/reports", tags=["reports"])

AnyFormat = Annotated[Literal["json", "csv", "pdf"], Query(alias="format")]


class _Days:
    """Whole days in the site's zone. `end` is the first that is left out."""

    def __init__(
        self, start: str | None = None, end: str | None = None, month: str | None = None
    ) -> None:
        self._given = (start, end, month)

    def period(self, tx: Tx) -> Period:
        return periods.parse(*self._given, site.today(tx))


def _topics(topic: Annotated[list[str] | None, Query()] = None) -> list[TopicKey]:
    return choices(topic or (), get_args(TopicKey), "topic")


Days = Annotated[_Days, Depends()]
Topics = Annotated[list[TopicKey], Depends(_topics)]


@router.get("", response_model=Report)
def get_report(
    days: Days, topics: Topics, caller: Who, db: Db, as_: AnyFormat = "json"
) -> Report | Response:
    """Of the last 30 days, a `month`, or from `start` until `end`, against the period before."""
    with db.read() as tx:
        report = reporting.shown(tx, caller, days.period(tx), topics)
    return report if as_ == "json" else report_file(report, as_)


@router.get("/jobs", response_model=Page[JobItem])
def list_jobs_behind(
    days: Days,
    behind: Annotated[Behind, Depends(behind_of)],
    caller: Who,
    db: Db,
    as_: Format = "json",
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[JobItem] | Response:
    """Takes the `jobs` of a figure or a row. Only the committee and admins get other labs' jobs."""
    with db.read() as tx:
        if as_ == "csv":
            return csv_file(
                JobItem, [listing.all_jobs(tx, caller, days.period(tx), behind)], "jobs"
            )
        return listing.list_jobs(tx, caller, days.period(tx), behind, limit, cursor)


@router.get("/periods")
def list_periods(db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None) -> Page[Stretch]:
    """The stretches of time that have jobs, the latest first."""
    with db.read() as tx:
        return slice_page(reporting.stretches(tx), limit, cursor)


@router.get("/monthly")
def list_monthly(db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None) -> Page[Kept]:
    with db.read() as tx:
        return slice_page(monthly.list_kept(tx), limit, cursor)


@router.get("/monthly/{month}", response_model=Report)
def get_monthly(
    month: str, topics: Topics, caller: Who, db: Db, as_: AnyFormat = "json"
) -> Report | Response:
    """As it was made, on the morning after the month."""
    with db.read() as tx:
        report = monthly.get_kept(tx, caller, month, topics)
    return report if as_ == "json" else report_file(report, as_)


@router.get("/verify")
def verify_reports(caller: Who, db: Db) -> Verification:
    """Sums every day again, and compares that with the sums that reports are made from."""
    with db.read() as tx:
        return rollups.verify(tx, caller)


@router.post("/rebuild", status_code=204)
def rebuild_reports(caller: Who, db: Db) -> None:
    with db.write() as tx:
        rollups.rebuild(tx, caller)
