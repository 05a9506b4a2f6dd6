from fastapi import APIRouter

from app.api.access import Cursor, Limit, Who
from app.inventory import slurm_link
from app.inventory.schemas import SlurmSpec
from app.platform.schemas import DEFAULT_LIMIT, Page, slice_page
from app.slurm import differences, views
from app.slurm.schemas import Applied, Chosen, Difference, ShareItem, SlurmStatus
from app.web import slurm
from app.web.context import Ctx, Db

router = APIRouter(prefix="/slurm", tags=["slurm"])


@router.get("")
def get_slurm(caller: Who, db: Db) -> SlurmStatus:
    """Whether a Slurm is attached, what Fairgate may do there, and how old its news is."""
    with db.read() as tx:
        return views.status(tx, caller)


@router.patch("")
def configure_slurm(spec: SlurmSpec, caller: Who, db: Db) -> SlurmStatus:
    """Attaches the site, if it is not yet. Fields that are left out stay as they are."""
    with db.write() as tx:
        slurm_link.configure(tx, caller, spec)
        return views.status(tx, caller)


@router.get("/fairshare")
def list_slurm_shares(
    caller: Who, db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[ShareItem]:
    """As `sshare` last gave them."""
    with db.read() as tx:
        return slice_page(views.list_shares(tx, caller), limit, cursor)


@router.get("/difference")
def get_slurm_difference(caller: Who, db: Db) -> Difference:
    """Where Slurm differs from the site's accounts and policy."""
    with db.read() as tx:
        return differences.difference(tx, caller)


@router.post("/apply")
async def apply_to_slurm(chosen: Chosen, caller: Who, context: Ctx) -> Applied:
    """Takes keys of the difference. Each change has its own `error`, if Slurm refused it."""
    return await slurm.apply(context, caller, chosen)
