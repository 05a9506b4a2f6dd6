"""What is in my folders, and which of it goes to a job?"""

from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Path, Request, Response

from app.files import folders, uploads
from app.files.schemas import MAX_SIZE_BYTES, Folders, NewUpload, UploadView
from app.identity.caller import Caller
from app.pages import file_views
from app.pages.access import Who
from app.pages.file_views import ROWS_SHOWN, How
from app.pages.forms import Form, Posted
from app.pages.rendering import is_refresh, link, redirect
from app.platform.errors import Invalid
from app.platform.schemas import Page
from app.platform.tables import MAX_ID
from app.web import shelves
from app.web.context import Context, Ctx

router = APIRouter()

Id = Annotated[int, Path(ge=1, le=MAX_ID)]

_UPLOADS_SHOWN = 20


def request_fields(form: Form) -> dict[str, Any]:
    """The fields of `parts/submit_files.html`, as those of a `JobRequest`."""
    workdir = form["workdir"].strip()
    if workdir == "~" or workdir.startswith("~/"):  # a relative folder is under the home folder
        workdir = workdir[2:].lstrip("/") or "."
    fields: dict[str, Any] = {"workdir": workdir, "stage": bool(form["stage"])}
    for name in ("inputs", "results"):
        fields[name] = [line.strip() for line in form[name].splitlines() if line.strip()]
    return {name: value for name, value in fields.items() if value}


@router.get("/files")
async def show_folder(
    request: Request, caller: Who, context: Ctx, path: str = "~", cursor: str = ""
) -> Response:
    """The submit form's picker asks with the header of a refresh."""
    template = "parts/file_picker.html" if is_refresh(request) else "files.html"
    return await _folder(request, caller, context, Form({"path": path}), cursor, template)


@router.get("/files/{how}")
async def open_file(request: Request, how: How, caller: Who, context: Ctx, path: str) -> Response:
    shelf = await shelves.of_user(context, caller, path)
    offered, _ = await to_thread.run_sync(_own, context, caller)
    frame = {"base": "/files", "parent": ("/files", "Files"), "trail": _trail(offered, shelf.path)}
    return await file_views.open_as(request, shelf, how, **frame)


@router.post("/files/content")
async def put_file(request: Request, caller: Who, context: Ctx, form: Posted) -> Response:
    """A whole file from the form, or a piece of one from its script."""
    with form.checking(aliases={"path": "file", "file": "file"}):
        if form.upload is None:
            raise Invalid("Choose a file.", field="file")
        shelf = await shelves.of_user(context, caller, f"{form['path']}/{form.upload.name}")
        flags = {"more": bool(form["more"]), "replace": bool(form["replace"])}
        await shelf.write(form.upload.data, _number(form, "offset"), **flags)
        if is_refresh(request):
            return Response(status_code=204)
        return redirect(link("/files", path=form["path"]))
    if form.refusal and is_refresh(request):
        raise form.refusal
    return await _folder(request, caller, context, form)


@router.post("/files/folders")
async def make_folder(request: Request, caller: Who, context: Ctx, form: Posted) -> Response:
    with form.checking(aliases={"path": "name", "name": "name"}):
        if not (name := form["name"].strip()):
            raise Invalid("Give the folder a name.", field="name")
        shelf = await shelves.of_user(context, caller, f"{form['path']}/{name}")
        await shelf.make_folder()
        return redirect(link("/files", path=shelf.path))
    return await _folder(request, caller, context, form)


@router.post("/files/uploads")
def begin_upload(caller: Who, context: Ctx, form: Posted) -> UploadView:
    """This and the next are for the submit form's script."""
    with form.checking():
        new = NewUpload(name=form["name"], size_bytes=_number(form, "size_bytes"))
        with context.database.write() as tx:
            return uploads.begin(tx, context.blobs, caller, new)
    raise Invalid(form.errors[""])


@router.post("/files/uploads/{id}")
def send_upload(id: Id, caller: Who, context: Ctx, form: Posted) -> UploadView:
    data, offset = form.upload.data if form.upload else b"", _number(form, "offset")
    return uploads.receive(context.database, context.blobs, caller, id, offset, data)


@router.post("/files/uploads/{id}/delete")
def delete_upload(id: Id, caller: Who, context: Ctx) -> Response:
    with context.database.write() as tx:
        keys = uploads.remove(tx, caller, id)
    context.blobs.delete(*keys)
    return redirect("/files")


async def _folder(
    request: Request,
    caller: Caller,
    context: Context,
    form: Form,
    cursor: str = "",
    template: str = "files.html",
) -> Response:
    offered, sent = await to_thread.run_sync(_own, context, caller)
    listing = None
    if not offered.problem:
        with form.checking():
            shelf = await shelves.of_user(context, caller, form["path"])
            listing = await shelf.list(ROWS_SHOWN, cursor)
    if template != "files.html":
        form.refusal = None  # the picker shows the message, and has not failed to load
    trail = _trail(offered, listing.path) if listing else []
    facts = {"offered": offered, "listing": listing, "uploads": sent, "trail": trail}
    return await file_views.show(request, template, form, base="/files", **facts)


def _own(context: Context, caller: Caller) -> tuple[Folders, Page[UploadView]]:
    with context.database.read() as tx:
        offered = folders.list_folders(tx, caller, context.settings.node_silence_s)
        return offered, uploads.list_uploads(tx, context.blobs, caller, _UPLOADS_SHOWN, None)


def _trail(offered: Folders, path: str) -> list[tuple[str, str]]:
    around = [(each.name, each.path) for each in offered.items if folders.is_under(path, each.path)]
    return file_views.trail(path, min(around, key=lambda top: len(top[1]), default=("/", "")))


def _number(form: Form, name: str) -> int:
    text = form[name] or "0"
    if not (text.isascii() and text.isdecimal() and len(text) < len(str(MAX_SIZE_BYTES))):
        raise Invalid(f"{name} must be a number of bytes.")
    return int(text)
