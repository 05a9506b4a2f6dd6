from fastapi import APIRouter

from app.api import job_actions, job_templates, software

router = APIRouter()
for each in (software, job_templates, job_actions):
    router.include_router(each.router)
