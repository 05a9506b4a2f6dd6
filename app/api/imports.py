from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import PlainTextResponse

from app.api.access import Cursor, Limit, Who
from app.api.storage import FILE_BODY
from app.imports import uploads
from app.imports.schemas import ImportView, NewImport, RejectedLine
from app.platform.schemas import DEFAULT_LIMIT, Page
from app.platform.tables import MAX_ID
from app.site.from_slurm import building
from app.site.from_slurm.building import SiteImport, SlurmFiles
from app.web.context import Ctx, Db
from app.web.example_history import example_history
from app.web.tables import Format, csv_file

router = APIRouter(prefix="/imports", tags=["imports"])

Id = Annotated[int, Path(ge=1, le=MAX_ID)]


async def _body(request: Request, caller: Who) -> bytes:
    caller.require_admin(uploads.ACTION)
    return await request.body()


Piece = Annotated[bytes, Depends(_body)]


@router.post("", status_code=202, openapi_extra={"requestBody": FILE_BODY})
def start_import(
    start: Piece, new: Annotated[NewImport, Query()], caller: Who, context: Ctx
) -> ImportView:
    """The body is the file, gzipped or not. For one over 8 MiB, give `size_bytes` and its start."""
    return uploads.begin(context.database, context.blobs, caller, new, start)


@router.put("/{id}/file", openapi_extra={"requestBody": FILE_BODY})
def send_piece(
    id: Id, piece: Piece, offset: Annotated[int, Query(ge=0)], caller: Who, context: Ctx
) -> ImportView:
    return uploads.receive(context.database, context.blobs, caller, id, offset, piece)


@router.get("")
def list_imports(
    caller: Who, context: Ctx, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[ImportView]:
    with context.database.read() as tx:
        return uploads.list_imports(tx, context.blobs, caller, limit, cursor)


@router.get("/example", response_class=PlainTextResponse)
def download_example(caller: Who, db: Db) -> Response:
    """A synthetic month of sacct's output, to try an import with. For admins."""
    return example_history(db, caller)


@router.get("/{id}")
def get_import(id: Id, caller: Who, context: Ctx) -> ImportView:
    with context.database.read() as tx:
        return uploads.get_import(tx, context.blobs, caller, id)


@router.get("/{id}/rejected", response_model=Page[RejectedLine])
def list_rejected(
    id: Id,
    caller: Who,
    db: Db,
    as_: Format = "json",
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[RejectedLine] | Response:
    if as_ == "csv":
        return csv_file(RejectedLine, uploads.all_rejected(db, caller, id), f"rejected-{id}")
    with db.read() as tx:
        return uploads.list_rejected(tx, caller, id, limit, cursor)


@router.post("/slurm")
def import_slurm_site(given: SlurmFiles, caller: Who, db: Db) -> SiteImport:
    """Adds or changes the nodes, partitions, accounts, users and rules that Slurm's files name."""
    with db.write(rehearsal=given.dry_run) as tx:
        return building.import_site(tx, caller, given)
