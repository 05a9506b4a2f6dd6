"""Gathers the pages about who may come in."""

from fastapi import APIRouter

from app.pages import joining, person, roster, sign_in_settings

router = APIRouter()
for page in (joining, person, roster, sign_in_settings):
    router.include_router(page.router)
