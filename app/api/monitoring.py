"""What load balancers and monitoring call."""

from fastapi import APIRouter, Depends, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from app.api.access import signed_in
from app.inventory import site
from app.platform.errors import Unavailable
from app.scheduling import health, metrics
from app.web.context import Ctx

router = APIRouter(tags=["operations"])


@router.get("/livez")
async def check_alive() -> dict[str, str]:
    """200 while this process answers at all."""
    return {"status": "ok"}


@router.get("/readyz")
def check_ready(context: Ctx) -> dict[str, str]:
    """200 while this process can take requests: the site is set up and its storage answers."""
    with context.database.read() as tx:
        site.get_site(tx)
    context.blobs.check_writable()
    return {"status": "ok"}


@router.get("/healthz")
def check_health(context: Ctx) -> dict[str, str]:
    """200 once a submitted job would run; until then 503, with what is missing."""
    with context.database.read() as tx:
        if problems := health.problems(tx, context.settings):
            raise Unavailable(" ".join(problems))
    return {"status": "ok"}


@router.get("/metrics", dependencies=[Depends(signed_in)], response_class=Response)
def get_metrics(context: Ctx) -> Response:
    """For Prometheus. It holds only totals, which any user's token may read."""
    with context.database.read() as tx:
        text = generate_latest(metrics.SiteCollector(tx, context.blobs))
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
