"""Gathers the pages. One needs a session, and its POST a CSRF token, unless it is public here."""

from contextlib import suppress
from urllib.parse import quote

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse

from app.pages import (
    agents,
    announcements,
    audit_log,
    billing,
    calculators,
    emergencies,
    fairshare,
    file_settings,
    files,
    first_steps,
    home,
    imports,
    invoice,
    invoice_review,
    job,
    job_change,
    job_results,
    job_templates,
    joining,
    lab_management,
    ledger,
    node_map,
    nodes,
    notification_settings,
    notifications,
    operations,
    partitions,
    people,
    person,
    policy,
    policy_forms,
    profile,
    queue,
    reference,
    reports,
    reservations,
    retention,
    roster,
    settings,
    sign_in,
    sign_in_settings,
    slurm,
    software,
    status,
    storage,
    submit,
    switches,
    template_editor,
    trials,
    usage,
)
from app.pages.access import same_origin, signed_in
from app.pages.rendering import is_refresh, link, paced, redirect, render
from app.platform.database import OUTAGES
from app.platform.errors import Refusal, Unauthenticated
from app.web.context import context_of
from app.web.routing import Screened


def add_routes(app: FastAPI) -> None:
    public = [Depends(same_origin), Depends(paced)]
    private = [*public, Depends(signed_in)]
    app.include_router(Screened(sign_in.public), include_in_schema=False, dependencies=public)
    # The order counts where a fixed word could be taken for a name: `job`, `job_templates`,
    # `people` and `invoice` come after the pages that have such words, as in /jobs/new.
    for page in (
        *(home, queue, submit, job_change, job_results, job),
        *(template_editor, job_templates, software, files, notifications),
        *(partitions, nodes, node_map, switches, agents, reservations, slurm),
        *(sign_in, profile, joining, person, roster, people),
        *(usage, fairshare, calculators, lab_management, ledger),
        *(storage, billing, invoice_review, invoice),
        *(policy, trials, emergencies, reports, imports, operations),
        *(status, first_steps, audit_log, announcements, reference),
        *(settings, policy_forms, sign_in_settings, notification_settings, file_settings),
        retention,
    ):
        app.include_router(Screened(page.router), include_in_schema=False, dependencies=private)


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
