"""Turns a template and its facts into a response."""

from collections.abc import AsyncIterator
from contextlib import nullcontext
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from app.formats import figures, units
from app.inventory import site
from app.jobs import states
from app.notifications import views as notifications
from app.pages import access
from app.pages.forms import Form
from app.platform import recent
from app.platform.database import Tx
from app.platform.errors import Refusal
from app.platform.resources import TEMPLATES
from app.slurm import views as slurm_views
from app.status import announcements
from app.web.context import context_of
from app.web.problems import headers_for

REFRESH_HEADER = "X-Refresh"


def link(path: str, /, **query: object) -> str:
    """Leaves out blank parameters, so that an address holds only what was chosen."""
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given, safe=',/')}" if given else path


def lab_link(account: str, page: str = "", /, **query: object) -> str:
    """An account's name may hold any character but a slash."""
    return link(f"/fairshare/{quote(account, safe='')}{page and '/'}{page}", **query)


_templates = Environment(
    loader=FileSystemLoader(TEMPLATES),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"link": link, "lab_link": lab_link, "states": states}
_templates.filters |= {
    "clock": units.format_duration,
    "compact": figures.compact,
    "counted": figures.counted,
    "duration": figures.duration,
    "fraction": units.percent,
    "memory": units.human_memory,
    "moment": figures.moment,
    "number": figures.number,
    "percent": figures.percent,
    "resource_time": figures.resource_time,
}


def is_refresh(request: Request) -> bool:
    """Whether an open page is asking for its live regions again."""
    return REFRESH_HEADER in request.headers


async def paced(request: Request) -> AsyncIterator[None]:
    """A dependency of every page."""
    counts = request.method == "GET" and is_refresh(request)
    with context_of(request).pacer.counting() if counts else nullcontext():
        yield


def redirect(url: str) -> RedirectResponse:
    return RedirectResponse(url, 303)


def render(
    request: Request,
    tx: Tx | None,
    template: str,
    form: Form | None = None,
    refusal: Refusal | None = None,
    **facts: Any,
) -> HTMLResponse:
    """A refusal, given or in the form, sets the status. Only the error page goes without `tx`."""
    form = form or Form()
    refusal = refusal or form.refusal
    query = dict(request.query_params)

    def here(**changes: object) -> str:
        """This page with some parameters changed, from its first row."""
        kept = {name: value for name, value in query.items() if name != "cursor"}
        return link(request.url.path, **kept | changes)

    visitor = tx and access.find_visitor(request, tx)
    frame: dict[str, Any] = {"unread_count": 0, "announcements": [], "totals_age_s": 0}
    if tx and visitor and not is_refresh(request):
        frame["unread_count"] = notifications.unread_count(tx, visitor.caller.id)
        frame["announcements"] = announcements.current(tx)
        frame["totals_age_s"] = recent.OLDEST_S if recent.is_large(tx) else 0
    shared = {
        "site": tx and site.find_site(tx),
        "now": tx and tx.now.astimezone(site.zone(tx)),
        "visitor": visitor,
        "slurm": tx and slurm_views.freshness(tx),
        "refreshing": is_refresh(request),
        "least_rest_ms": context_of(request).pacer.rest_ms,
        "path": request.url.path,
        "query": query,
        "here": here,
        "form": form,
        "refusal": refusal,
    }
    page = _templates.get_template(template).render(shared | frame | facts)
    if refusal is None:
        return HTMLResponse(page)
    return HTMLResponse(page, refusal.status, headers_for(refusal))
