"""Gathers the pages. One needs a session, and its POST a CSRF token, unless it is public here."""

from contextlib import suppress
from urllib.parse import quote

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import PlainTextResponse

from app.pages import (
    agents,
    billing,
    calculators,
    directory,
    emergencies,
    fairshare,
    files,
    home,
    imports,
    job,
    job_change,
    lab_management,
    ledger,
    library,
    long_work,
    nodes,
    notifications,
    partitions,
    people,
    policy,
    profile,
    queue,
    reports,
    reservations,
    retention,
    scripting,
    sign_in,
    slurm,
    status,
    storage,
    submit,
    switches,
    trials,
    usage,
)
from app.pages.access import same_origin, signed_in
from app.pages.rendering import is_refresh, link, paced, redirect, render
from app.platform.database import OUTAGES
from app.platform.errors import Refusal, Unauthenticated
from app.web.context import context_of

router = APIRouter(include_in_schema=False, dependencies=[Depends(same_origin), Depends(paced)])
router.include_router(sign_in.public)
# These come before `job`, which would take "new" for a job's label, and "change" for an action.
for page in (
    *(directory, notifications, files, library, status, scripting, retention),
    *(sign_in, home, queue, submit, job_change, job),
    *(partitions, nodes, agents, policy, reservations, usage, profile, people),
    *(fairshare, calculators, lab_management, ledger, switches, storage, billing),
    *(long_work, imports, reports, trials, emergencies, slurm),
):
    router.include_router(page.router, dependencies=[Depends(signed_in)])


def refusal_page(request: Request, refusal: Refusal) -> Response:
    if is_refresh(request):
        return PlainTextResponse(refusal.message, refusal.status)
    if isinstance(refusal, Unauthenticated):
        return redirect(link("/sign-in", next=_wanted(request)))
    if refusal.status < 500:  # past that, the database may be what failed
        with suppress(*OUTAGES), context_of(request).database.read() as tx:
            return render(request, tx, "error.html", refusal=refusal)
    return render(request, None, "error.html", refusal=refusal)


def _wanted(request: Request) -> str | None:
    """The page to come back to after signing in. A POST cannot be repeated."""
    # `request.url` would cut the path at a ? or # in an account's name.
    path, query = quote(request.scope["path"], safe="/:"), request.scope["query_string"]
    if request.method != "GET" or path == "/":
        return None
    return f"{path}?{query.decode(errors='replace')}" if query else path
