from typing import Annotated

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field

from app.api.access import Who
from app.inventory import site
from app.inventory.schemas import SiteSpec
from app.platform.schemas import Input, example
from app.site import applying, snapshot
from app.site.applying import Applied
from app.site.document import MAX_FILE_BYTES, read_site_file
from app.web.context import Db

router = APIRouter(tags=["site"])


class SiteView(BaseModel):
    name: str
    timezone: str
    currency: str
    demo: bool


class SiteFileUpload(Input):
    model_config = example(file='[site]\nname = "Example"\n', dry_run=True)

    file: Annotated[str, Field(max_length=MAX_FILE_BYTES)]
    """The text of a site file."""
    dry_run: bool = False
    """Answer with the difference, and change nothing."""


@router.get("/site")
def get_site(db: Db) -> SiteView:
    """Its name, time zone and currency."""
    with db.read() as tx:
        return SiteView(**site.get_site(tx).model_dump())


@router.patch("/site")
def change_site(change: SiteSpec, caller: Who, db: Db) -> SiteView:
    """What is left out stays as it is. The currency is fixed once an invoice has been issued."""
    with db.write() as tx:
        site.change_site(tx, caller, change)
        return SiteView(**site.get_site(tx).model_dump())


@router.get("/site/export", response_class=PlainTextResponse)
def export_site(caller: Who, db: Db) -> str:
    """A site file that would rebuild this site. It holds no password or token."""
    with db.read() as tx:
        return snapshot.export_site(tx, caller)


@router.post("/site/apply")
def apply_site(upload: SiteFileUpload, caller: Who, db: Db) -> Applied:
    """All of the file is applied, or none of it. What it does not name is kept."""
    caller.require_admin("apply a site file")
    file = read_site_file(upload.file)
    with db.write(rehearsal=upload.dry_run) as tx:
        return applying.apply_site_file(tx, caller, file)
