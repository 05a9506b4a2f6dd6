"""Gathers the routes. One under `/api/v1` needs a token unless it is listed as public here."""

from typing import Any

from fastapi import Depends, FastAPI

from app.api import (
    agents,
    audit_log,
    billing,
    directory,
    emergencies,
    enrolment,
    fairshare,
    files,
    imports,
    inventory,
    job_actions,
    job_templates,
    jobs,
    labs,
    monitoring,
    notifications,
    operations,
    people,
    policy_file,
    processes,
    reports,
    retention,
    scheduling,
    site,
    slurm,
    software,
    status,
    steps,
    storage,
    switches,
    trials,
    usage,
    waiting,
)
from app.api.access import signed_in
from app.web.problems import Problem
from app.web.routing import Screened

PREFIX = "/api/v1"

_REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "A problem document."}
}


def add_routes(app: FastAPI) -> None:
    """Straight onto the application, busiest first: each level of routers costs every request."""
    private = [Depends(signed_in)]
    busiest = Screened(jobs.router, PREFIX)
    app.include_router(busiest, prefix=PREFIX, dependencies=private, responses=_REFUSALS)
    app.include_router(agents.router)
    app.include_router(Screened(steps.router))
    for feature in (
        *(processes, inventory, enrolment, people, labs, usage, fairshare, scheduling, site),
        *(switches, storage, billing, operations, imports, reports, trials, emergencies, slurm),
        *(directory, notifications, files, software, job_templates, job_actions),
        *(audit_log, status, waiting, policy_file, retention),
    ):
        router = Screened(feature.router, PREFIX)
        app.include_router(router, prefix=PREFIX, dependencies=private, responses=_REFUSALS)
    app.include_router(Screened(people.public, PREFIX), prefix=PREFIX, responses=_REFUSALS)
    app.include_router(Screened(monitoring.router), responses=_REFUSALS)
