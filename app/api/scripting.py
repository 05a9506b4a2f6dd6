from fastapi import APIRouter

from app.api import policy_file, waiting

router = APIRouter()
router.include_router(waiting.router)
router.include_router(policy_file.router)
