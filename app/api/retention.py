from fastapi import APIRouter

from app.api.access import Who
from app.retention import settings
from app.retention.schemas import RetentionSpec
from app.web.context import Db

router = APIRouter(prefix="/settings/retention", tags=["site"])


@router.get("")
def get_retention(caller: Who, db: Db) -> RetentionSpec:
    """For admins: how long ended jobs' output, samples and events are kept."""
    with db.read() as tx:
        return settings.get(tx, caller)


@router.put("")
def set_retention(spec: RetentionSpec, caller: Who, db: Db) -> RetentionSpec:
    """For admins. A setting that is left out goes back to its default. What is older than the new
    days starts to go within a minute, and cannot be brought back."""
    with db.write() as tx:
        settings.save(tx, caller, spec)
        return spec
