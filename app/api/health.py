from fastapi import APIRouter

from app.platform.errors import Unavailable
from app.scheduling import health
from app.web.context import Ctx

router = APIRouter(tags=["operations"])


@router.get("/healthz")
def check_health(context: Ctx) -> dict[str, str]:
    """200 once a submitted job would run; until then 503, with what is missing."""
    with context.database.read() as tx:
        if problems := health.problems(tx, context.settings):
            raise Unavailable(" ".join(problems))
    return {"status": "ok"}
