"""What came of this file of history, or of Slurm's own files?"""

from typing import Annotated, Any
from zoneinfo import available_timezones

from fastapi import APIRouter, Path, Query, Request, Response

from app.formats.sizes import human_size
from app.formats.text import decode_text
from app.identity.caller import Caller
from app.imports import uploads
from app.imports.schemas import NewImport, RejectedLine
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import redirect, render
from app.platform.errors import Invalid
from app.platform.tables import MAX_ID
from app.site.from_slurm import building
from app.site.from_slurm.building import SlurmFiles
from app.web.context import Context, Ctx, Db
from app.web.example_history import example_history
from app.web.tables import csv_file

router = APIRouter(prefix="/imports")

Id = Annotated[int, Path(ge=1, le=MAX_ID)]

_ROWS_SHOWN = 25


@router.get("")
def show_imports(
    request: Request, caller: Who, context: Ctx, cursor: str | None = None
) -> Response:
    return _list(request, caller, context, cursor)


@router.post("")
def start_import(request: Request, caller: Who, context: Ctx, form: Posted) -> Response:
    """For a large file, the page's script sends `size_bytes` and only the first piece."""
    caller.require_admin(uploads.ACTION)
    with form.checking("file", "timezone"):
        if not form.upload:
            raise Invalid("Choose a file.", field="file")
        given: dict[str, Any] = form.filled("timezone", "size_bytes", "fairshare", "same_nodes")
        name = " ".join(form.upload.name[:200].split())
        new = NewImport(**given, file_name=name, dry_run=form["action"] == "preview")
        made = uploads.begin(context.database, context.blobs, caller, new, form.upload.data)
        return redirect(f"/imports/{made.id}")
    return _list(request, caller, context, None, form)


@router.get("/example")
def download_example(caller: Who, db: Db) -> Response:
    return example_history(db, caller)


@router.get("/slurm")
def show_slurm_form(request: Request, caller: Who, db: Db) -> Response:
    caller.require_admin(building.ACTION)
    with db.read() as tx:
        return render(request, tx, "import_slurm.html", done=None)


@router.post("/slurm")
def import_slurm_site(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    """A chosen file is added to the text, so that several can be brought together."""
    caller.require_admin(building.ACTION)
    done = None
    with form.checking("text", aliases={"file": "text"}):
        if upload := form.upload:
            form.values["file"] = upload.name
            added = form.parsed("file", lambda _: decode_text(upload.data))
            form.values["text"] = f"{form['text'].rstrip()}\n{added}".lstrip("\n")
        dry_run = form["action"] != "import"
        given = SlurmFiles(file=form["text"], mock=bool(form["mock"]), dry_run=dry_run)
        with db.write(rehearsal=dry_run) as tx:
            done = building.import_site(tx, caller, given)
    with db.read() as tx:
        return render(request, tx, "import_slurm.html", form, done=done)


@router.get("/{id}")
def show_import(
    request: Request, id: Id, caller: Who, context: Ctx, cursor: str | None = None
) -> Response:
    with context.database.read() as tx:
        found = uploads.get_import(tx, context.blobs, caller, id)
        rejected = uploads.list_rejected(tx, caller, id, _ROWS_SHOWN, cursor)
        facts: dict[str, Any] = {"done": found, "rejected": rejected, "human_size": human_size}
        return render(request, tx, "import.html", **facts)


@router.post("/{id}/file", status_code=204)
def send_piece(
    id: Id, offset: Annotated[int, Query(ge=0)], caller: Who, context: Ctx, form: Posted
) -> None:
    piece = form.upload.data if form.upload else b""
    uploads.receive(context.database, context.blobs, caller, id, offset, piece)


@router.get("/{id}/rejected")
def export_rejected(id: Id, caller: Who, db: Db) -> Response:
    return csv_file(RejectedLine, uploads.all_rejected(db, caller, id), f"rejected-{id}")


def _list(
    request: Request, caller: Caller, context: Context, cursor: str | None, form: Form | None = None
) -> Response:
    with context.database.read() as tx:
        page = uploads.list_imports(tx, context.blobs, caller, _ROWS_SHOWN, cursor)
        zones = sorted(each for each in available_timezones() if "/" in each or each == "UTC")
        return render(request, tx, "imports.html", form, page=page, zones=zones)
