"""Who changed what, and when?"""

import json
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from fastapi import APIRouter, Request, Response

from app.formats.units import format_duration, format_memory
from app.identity.schemas import AuditView
from app.inventory import site
from app.pages.access import Who
from app.pages.forms import Form
from app.pages.rendering import render
from app.platform.database import Tx
from app.platform.schemas import Line, Page
from app.status import audit_log
from app.status.schemas import AuditFilter
from app.web import filters
from app.web.context import Db
from app.web.tables import csv_file

router = APIRouter()

PAGE_SIZE = 50
_FIELDS = ("actor", "action", "subject", "start", "last")
_MAX_VALUE_CHARS = 300
_UNITS = {"s": format_duration, "mb": format_memory}
"""By a key's last word. These round nothing."""


@router.get("/audit")
def show_audit_log(request: Request, caller: Who, db: Db, cursor: Line | None = None) -> Response:
    form = Form(dict(request.query_params))
    page: Page[AuditView] = Page(items=[])
    with db.read() as tx:
        actions = audit_log.actions(tx, caller)
        with form.checking(*_FIELDS):
            page = audit_log.search(tx, caller, _chosen(tx, form), PAGE_SIZE, cursor)
        return render(
            request,
            tx,
            "audit.html",
            form,
            page=page,
            details={each.id: [*_flattened(each.detail)] for each in page.items},
            actions=actions,
            chosen=form.filled(*_FIELDS),
        )


@router.get("/audit.csv")
def download_audit_log(request: Request, caller: Who, db: Db) -> Response:
    form = Form(dict(request.query_params))
    with form.checking(*_FIELDS), db.read() as tx:
        batches = audit_log.in_batches(db, caller, _chosen(tx, form))
        return csv_file(audit_log.AuditRow, batches, "audit")
    return show_audit_log(request, caller, db)


def _chosen(tx: Tx, form: Form) -> AuditFilter:
    """People name the last day that they want, and a period ends at the start of the next."""
    last = filters.moment(tx, form["last"], "last")
    end = last and last.astimezone(site.zone(tx)) + timedelta(days=1)
    start = filters.moment(tx, form["start"], "start")
    texts = form.filled("actor", "action", "subject")
    return AuditFilter.model_validate({**texts, "start": start, "end": end})


def _flattened(detail: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in detail.items():
        name = prefix + key.replace("_", " ")
        stem, _, unit = name.rpartition(" ")
        if isinstance(value, dict):
            yield from _flattened(value, f"{name}: ")
        elif stem and unit in _UNITS and type(value) is int and value > 0:
            yield stem, _UNITS[unit](value)
        else:
            text = _readable(value)
            yield name, text if len(text) <= _MAX_VALUE_CHARS else f"{text[:_MAX_VALUE_CHARS]}…"


def _readable(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(_readable, value)) or "none"
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return "none" if value in (None, "") else str(value)
