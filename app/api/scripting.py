from fastapi import APIRouter

from app.api import waiting

router = APIRouter()
router.include_router(waiting.router)
