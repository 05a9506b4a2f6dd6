"""Which templates can I use, and what would become of one that I fill in?"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from anyio import to_thread
from fastapi import APIRouter, Request, Response

from app.identity.caller import Caller
from app.job_templates import filling, library, values
from app.job_templates.schemas import Filling, TemplateView
from app.jobs.schemas import JobRequest
from app.pages import files, submit
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import is_refresh, redirect, render
from app.platform.database import Database
from app.platform.schemas import DEFAULT_LIMIT
from app.web.context import Ctx, Db

router = APIRouter(prefix="/templates")

_OVERRIDES = ("name", "account", "partition", "qos")
_VALUE = "value_"


@router.get("")
def show_templates(request: Request, caller: Who, db: Db, cursor: str | None = None) -> Response:
    with db.read() as tx:
        page = library.list_templates(tx, caller, DEFAULT_LIMIT, cursor)
        return render(request, tx, "job_templates.html", page=page)


@router.get("/{reference}")
def show_template(reference: str, request: Request, caller: Who, db: Db) -> Response:
    with db.read() as tx:
        fields = library.get(tx, caller, reference).definition.fields
    form = Form()
    for each in fields:
        default = str(each.default or "")
        is_box = each.type == "boolean"
        form.values[_VALUE + each.name] = values.read(each, default) if is_box else default
    return _page(request, caller, db, form, *_read(db, caller, reference, form))


@router.post("/{reference}")
async def submit_template(
    reference: str, request: Request, caller: Who, context: Ctx, form: Posted
) -> Response:
    db = context.database
    chosen, asked = await to_thread.run_sync(_read, db, caller, reference, form)
    if asked and not form["preview"]:
        with _checking(form):
            return await submit.send(context, caller, form, asked)
    return await to_thread.run_sync(_page, request, caller, db, form, chosen, asked)


@router.post("/{reference}/remove")
def remove_template(reference: str, caller: Who, db: Db) -> Response:
    with db.write() as tx:
        library.remove(tx, caller, reference)
    return redirect("/templates")


@contextmanager
def _checking(form: Form) -> Iterator[None]:
    with form.checking(*_OVERRIDES, *submit.FILE_FIELDS):
        try:
            yield
        except filling.BadValues as refusal:
            for name, message in refusal.errors.items():
                form.refuse(_VALUE + name, message)


def _read(
    db: Database, caller: Caller, reference: str, form: Form
) -> tuple[TemplateView, JobRequest | None]:
    with db.read() as tx:
        chosen = library.get(tx, caller, reference)
        with _checking(form):
            given = Filling(
                values={each.name: form[_VALUE + each.name] for each in chosen.definition.fields},
                overrides=form.filled(*_OVERRIDES) | files.request_fields(form),
            )
            return chosen, filling.fill(tx, chosen.definition, given)
    return chosen, None


def _page(
    request: Request,
    caller: Caller,
    db: Database,
    form: Form,
    chosen: TemplateView,
    asked: JobRequest | None,
) -> Response:
    facts: dict[str, Any] = {"preview": None, "said": None}
    with db.read() as tx:
        if asked and not form.errors:
            with _checking(form):
                facts |= submit.foreseen(tx, caller, form, asked)
        labels = {_VALUE + each.name: f"{each.shown}: " for each in chosen.definition.fields}
        facts["faults"] = [labels.get(name, "") + text for name, text in form.errors.items()]
        if request.method == "GET" or form["preview"]:
            form.refusal = None  # to foresee a refusal is a preview's success
        if request.method == "GET":
            form.errors.clear()  # nothing has been typed yet
        if is_refresh(request):
            return render(request, tx, "parts/preview.html", form, **facts)
        facts |= submit.choices(tx, caller)
        return render(request, tx, "job_template.html", form, chosen=chosen, **facts)
