"""Gathers the routes. One under `/api/v1` needs a token unless it is listed as public here."""

from fastapi import APIRouter, Depends

from app.api import agents, enrolment, inventory, jobs, operations, people, site, usage
from app.api.access import signed_in
from app.web.problems import Problem

PREFIX = "/api/v1"

router = APIRouter(responses={"4XX": {"model": Problem, "description": "A problem document."}})
for feature in (jobs, inventory, enrolment, people, usage, site):
    router.include_router(feature.router, prefix=PREFIX, dependencies=[Depends(signed_in)])
router.include_router(people.public, prefix=PREFIX)
router.include_router(agents.router)
router.include_router(operations.router)
