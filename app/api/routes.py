"""Gathers the routes. One under `/api/v1` needs a token unless it is listed as public here."""

from typing import Any

from fastapi import Depends, FastAPI

from app.api import (
    agents,
    billing,
    directory,
    emergencies,
    enrolment,
    fairshare,
    files,
    imports,
    inventory,
    jobs,
    labs,
    library,
    long_work,
    notifications,
    operations,
    people,
    processes,
    reports,
    retention,
    scheduling,
    scripting,
    site,
    slurm,
    status,
    steps,
    storage,
    switches,
    trials,
    usage,
)
from app.api.access import signed_in
from app.web.problems import Problem

PREFIX = "/api/v1"

_REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "A problem document."}
}


def add_routes(app: FastAPI) -> None:
    """Straight onto the application, busiest first: each level of routers costs every request."""
    private = [Depends(signed_in)]
    app.include_router(jobs.router, prefix=PREFIX, dependencies=private, responses=_REFUSALS)
    app.include_router(agents.router)
    app.include_router(steps.router)
    for feature in (
        *(processes, inventory, enrolment, people, labs, usage, fairshare, scheduling, site),
        *(switches, storage, billing, long_work, imports, reports, trials, emergencies, slurm),
        *(directory, notifications, files, library, status, scripting, retention),
    ):
        app.include_router(feature.router, prefix=PREFIX, dependencies=private, responses=_REFUSALS)
    app.include_router(people.public, prefix=PREFIX, responses=_REFUSALS)
    app.include_router(operations.router, responses=_REFUSALS)
