from typing import Annotated

from fastapi import APIRouter, Query

from app.api.access import Cursor, Limit, Who
from app.platform.schemas import DEFAULT_LIMIT, Page, slice_page
from app.scheduling import software
from app.scheduling.software import SoftwareView
from app.software import site_entries
from app.software.schemas import SoftwareDetails, SoftwareSpec
from app.web.context import Db

router = APIRouter(prefix="/software", tags=["software"])


@router.get("")
def list_software(
    db: Db,
    q: Annotated[str, Query(max_length=200)] = "",
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[SoftwareView]:
    """By name. `q` is any part of a name or a description."""
    with db.read() as tx:
        return slice_page(software.list_software(tx, q), limit, cursor)


@router.post("", status_code=201)
def add_software(spec: SoftwareSpec, caller: Who, db: Db) -> SoftwareView:
    """For admins. A job that names it as its `software` gets its OS, image and licence."""
    with db.write() as tx:
        site_entries.create(tx, caller, spec)
        return software.get_software(tx, spec.name)


@router.get("/{name}")
def get_software(name: str, db: Db) -> SoftwareView:
    """With its free seats, and the partitions that can run it."""
    with db.read() as tx:
        return software.get_software(tx, name)


@router.patch("/{name}")
def change_software(name: str, change: SoftwareDetails, caller: Who, db: Db) -> SoftwareView:
    """For admins. Fields that are left out stay as they are, and so do earlier jobs."""
    with db.write() as tx:
        site_entries.change(tx, caller, name, change)
        return software.get_software(tx, name)


@router.delete("/{name}", status_code=204)
def remove_software(name: str, caller: Who, db: Db) -> None:
    """For admins. Its jobs go on, but a template that names it must be changed."""
    with db.write() as tx:
        site_entries.remove(tx, caller, name)
