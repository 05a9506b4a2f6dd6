from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Path, Query, Request, Response

from app.api.access import Cursor, Limit, Who
from app.files import folders, results, settings, uploads
from app.files.schemas import (
    MAX_PATH_CHARS,
    MAX_SIZE_BYTES,
    FilesSpec,
    Folder,
    Folders,
    Listing,
    NewFolder,
    NewUpload,
    ResultListing,
    UploadView,
    Written,
)
from app.platform.schemas import DEFAULT_LIMIT, Page
from app.platform.tables import MAX_ID
from app.web import downloads, shelves
from app.web.context import Ctx, Db

router = APIRouter(tags=["files"])

Id = Annotated[int, Path(ge=0, le=MAX_ID)]
Job = Annotated[str, Path(max_length=80, description="A job's id or label, or an array's id.")]
Own = Annotated[str, Query(max_length=MAX_PATH_CHARS, description="From `~` or from `/`.")]
Inner = Annotated[str, Query(max_length=MAX_PATH_CHARS, description="From the job's folder.")]
Bytes = Annotated[int, Query(ge=0, le=MAX_SIZE_BYTES)]


def _binary(media_type: str) -> dict[str, Any]:
    return {"content": {media_type: {"schema": {"type": "string", "format": "binary"}}}}


_FILE = _binary("application/octet-stream")
_GIVES_FILE: dict[str, Any] = {"response_class": Response, "responses": {200: _FILE}}
_GIVES_ZIP: dict[str, Any] = _GIVES_FILE | {"responses": {200: _binary("application/zip")}}


@router.get("/files/folders")
def list_folders(caller: Who, context: Ctx) -> Folders:
    """The caller's home folder and their labs' folders, with why they cannot be opened, if so."""
    with context.database.read() as tx:
        return folders.list_folders(tx, caller, context.settings.node_silence_s)


@router.post("/files/folders", status_code=201)
async def make_folder(new: NewFolder, caller: Who, context: Ctx) -> Folder:
    """Makes a folder inside one of the caller's, as their Unix user."""
    shelf = await shelves.of_user(context, caller, new.path)
    await shelf.make_folder()
    return Folder(name=shelf.name, path=shelf.path)


@router.get("/files")
async def list_files(
    caller: Who, context: Ctx, path: Own = "~", limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Listing:
    """What is in one of the caller's folders: folders first, and hidden names last."""
    return await (await shelves.of_user(context, caller, path)).list(limit, cursor)


@router.get("/files/content", **_GIVES_FILE)
async def get_file(
    path: Own, caller: Who, context: Ctx, offset: Bytes = 0, length: Bytes | None = None
) -> Response:
    """One of the caller's files, or `length` bytes of it from `offset`."""
    return await downloads.send_file(await shelves.of_user(context, caller, path), offset, length)


@router.put("/files/content", openapi_extra={"requestBody": _FILE})
async def put_file(
    path: Own,
    request: Request,
    caller: Who,
    context: Ctx,
    offset: Bytes = 0,
    more: bool = False,
    replace: bool = False,
) -> Written:
    """Writes a piece of up to 8 MiB. Give `more` with all but the last, which names the file."""
    shelf = await shelves.of_user(context, caller, path)
    return await shelf.write(await request.body(), offset, more=more, replace=replace)


@router.get("/files/zip", **_GIVES_ZIP)
async def get_folder(path: Own, caller: Who, context: Ctx) -> Response:
    """All under one of the caller's folders, as a streamed zip."""
    return await downloads.send_zip(await shelves.of_user(context, caller, path))


@router.get("/files/uploads")
def list_uploads(
    caller: Who, context: Ctx, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[UploadView]:
    """The caller's uploads for jobs, newest first."""
    with context.database.read() as tx:
        return uploads.list_uploads(tx, context.blobs, caller, limit, cursor)


@router.post("/files/uploads", status_code=201)
def begin_upload(new: NewUpload, caller: Who, context: Ctx) -> UploadView:
    """Makes room on the server for a file or a folder that jobs can then take as an input."""
    with context.database.write() as tx:
        return uploads.begin(tx, context.blobs, caller, new)


@router.get("/files/uploads/{id}")
def get_upload(id: Id, caller: Who, context: Ctx) -> UploadView:
    """With `received_bytes`, from which an interrupted upload goes on."""
    with context.database.read() as tx:
        return uploads.get(tx, context.blobs, caller, id)


@router.put("/files/uploads/{id}", openapi_extra={"requestBody": _FILE})
async def send_upload(
    id: Id, request: Request, caller: Who, context: Ctx, offset: Bytes = 0
) -> UploadView:
    """Stores a piece of up to 8 MiB. A repeat stores nothing, and neither does a gap."""
    piece = (context.database, context.blobs, caller, id, offset, await request.body())
    return await to_thread.run_sync(uploads.receive, *piece)


@router.delete("/files/uploads/{id}", status_code=204)
def delete_upload(id: Id, caller: Who, context: Ctx) -> None:
    """Refused while a job that has not ended needs it."""
    with context.database.write() as tx:
        keys = uploads.remove(tx, caller, id)
    context.blobs.delete(*keys)


@router.get("/jobs/{id}/results")
async def list_results(
    id: Job,
    caller: Who,
    context: Ctx,
    path: Inner = "",
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> ResultListing:
    """What a job sent back or, on shared storage, its working folder. For owner and admins."""
    shelf = await shelves.of_job(context, caller, id, path)
    return await shelves.list_results(shelf, limit, cursor)


@router.get("/jobs/{id}/results/content", **_GIVES_FILE)
async def get_result(
    id: Job, path: Inner, caller: Who, context: Ctx, offset: Bytes = 0, length: Bytes | None = None
) -> Response:
    """One of a job's results, or `length` bytes of it from `offset`."""
    shelf = await shelves.of_job(context, caller, id, path)
    return await downloads.send_file(shelf, offset, length)


@router.get("/jobs/{id}/results/zip", **_GIVES_ZIP)
async def get_results(id: Job, caller: Who, context: Ctx, path: Inner = "") -> Response:
    """A job's results, or one folder of them, as a streamed zip."""
    return await downloads.send_zip(await shelves.of_job(context, caller, id, path))


@router.delete("/jobs/{id}/results", status_code=204)
def delete_results(id: Job, caller: Who, context: Ctx) -> None:
    """Deletes the results that the server keeps. Nothing in a working folder is touched."""
    with context.database.write() as tx:
        keys = results.remove(tx, caller, id)
    context.blobs.delete(*keys)


@router.get("/settings/files")
def get_file_settings(caller: Who, db: Db) -> FilesSpec:
    """For admins: who serves people's folders, and how much is kept for them."""
    with db.read() as tx:
        return settings.get(tx, caller)


@router.put("/settings/files")
def set_file_settings(spec: FilesSpec, caller: Who, db: Db) -> FilesSpec:
    """For admins. A setting that is left out goes back to its default."""
    with db.write() as tx:
        settings.save(tx, caller, spec)
        return spec
