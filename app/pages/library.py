from fastapi import APIRouter

from app.pages import job_templates, software, template_editor

router = APIRouter()
# The editor comes first, or "new" would be taken for a template's name.
for page in (software, template_editor, job_templates):
    router.include_router(page.router)
