"""How was the cluster used in this period, and which jobs are behind that figure?"""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from app.formats.measures import written
from app.inventory import site
from app.pages import periods as days
from app.pages.access import Who
from app.pages.forms import Form
from app.pages.rendering import link, render
from app.platform.database import Tx
from app.reports import drawing, listing, monthly, periods, reporting, wording
from app.reports.periods import DAY, Period
from app.reports.schemas import Behind, JobItem, Report, TopicKey
from app.web import report_files
from app.web.context import Db
from app.web.filters import behind_of
from app.web.tables import csv_file

router = APIRouter(prefix="/reports")

Download = Annotated[report_files.Form | None, Query(alias="format")]

_ROWS_SHOWN = 50


@router.get("")
def show_report(
    request: Request, caller: Who, db: Db, topic: TopicKey | None = None, as_: Download = None
) -> Response:
    form, report, topics = Form(dict(request.query_params)), None, [topic] if topic else []
    with db.read() as tx:
        period = _chosen(tx, form)
        reporting.topics_for(caller, topics)
        with form.checking(aliases={"start": "from", "end": "to"}):
            report = None if form.errors else reporting.shown(tx, caller, period, topics)
        if not (report and as_):
            return _page(request, tx, form, report, topic, reporting.topics_for(caller))
    return report_files.report_file(report, as_)


@router.get("/monthly/{month}")
def show_kept(
    request: Request,
    month: str,
    caller: Who,
    db: Db,
    topic: TopicKey | None = None,
    as_: Download = None,
) -> Response:
    with db.read() as tx:
        report = monthly.get_kept(tx, caller, month, [topic] if topic else [])
        if not as_:
            form = Form({"from": str(report.period.start), "to": str(report.period.end - DAY)})
            return _page(request, tx, form, report, topic, reporting.topics_for(caller))
    return report_files.report_file(report, as_)


@router.get("/jobs")
def show_jobs(
    request: Request,
    behind: Annotated[Behind, Depends(behind_of)],
    caller: Who,
    db: Db,
    cursor: str | None = None,
    as_: Download = None,
) -> Response:
    form = Form(dict(request.query_params))
    with db.read() as tx:
        period = _chosen(tx, form)
        if form.refusal:
            raise form.refusal
        if as_:
            return csv_file(JobItem, [listing.all_jobs(tx, caller, period, behind)], "jobs")
        return render(
            request,
            tx,
            "report_jobs.html",
            form,
            page=listing.list_jobs(tx, caller, period, behind, _ROWS_SHOWN, cursor),
            period=period,
            about=behind.about,
            title=listing.describe(behind),
            order=listing.KINDS[behind.about].order,
            written=written,
        )


def _chosen(tx: Tx, form: Form) -> Period:
    usual = periods.recent(site.today(tx))
    first, last = days.chosen(form, (usual.first, usual.last))
    return Period(first, last + DAY)


def _page(
    request: Request,
    tx: Tx,
    form: Form,
    report: Report | None,
    topic: TopicKey | None,
    keys: list[TopicKey],
) -> Response:
    def jobs_link(behind: Behind) -> str:
        # As text, so that band 0 is not taken for a blank.
        which = {name: str(value) for name, value in behind if value is not None}
        return link("/reports/jobs", **{"from": form["from"], "to": form["to"]}, **which)

    recent = periods.recent(today := site.today(tx))
    facts: dict[str, Any] = {
        "report": report,
        "topic": topic,
        "titles": {key: reporting.TITLES[key] for key in keys},
        "presets": {"30 days": (recent.first, recent.last)} | days.by_calendar(today),
        "stretches": [] if topic else reporting.stretches(tx),
        "kept": [] if topic else monthly.list_kept(tx),
    }
    facts |= {"jobs_link": jobs_link, "drawing": drawing, "day": DAY}
    facts |= {"written": written, "earlier": wording.earlier}
    return render(request, tx, "report.html", form, **facts)
