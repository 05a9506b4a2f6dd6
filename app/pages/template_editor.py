"""The form that makes a template, or changes one."""

from collections.abc import Sequence
from typing import Any, get_args

from fastapi import APIRouter, Request, Response

from app.identity.caller import Caller
from app.job_templates import drafts, library
from app.job_templates.schemas import MAX_FIELDS, Draft, FieldSpec, Kind, NewTemplate
from app.job_templates.values import BOUNDED
from app.jobs import again
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import redirect, render
from app.platform.database import Database
from app.software import site_entries
from app.web.context import Db

router = APIRouter(prefix="/templates")

_STARTER = NewTemplate(
    name="my-job",
    script='#!/bin/bash\nwc -l -- "$FIELD_INPUT"\n',
    flags=["--time={{time}}"],
    fields=[
        FieldSpec(name="input", type="path", label="Input file"),
        FieldSpec(name="time", type="duration", label="Time limit", default="10m"),
    ],
)
_PLAIN = ("name", "title", "description", "software", "script_name")
_PARTS = tuple(FieldSpec.model_fields)
_LAB = "lab:"


@router.get("/new")
def show_new(request: Request, caller: Who, db: Db, copy: str = "", job: str = "") -> Response:
    draft = Draft(definition=_STARTER, warnings=[])
    with db.read() as tx:
        if job:
            draft = drafts.of_request(again.prepare(tx, caller, job).request)
        elif copy:
            original = library.get(tx, caller, copy).definition
            draft.definition = original.model_copy(update={"level": "personal", "account": None})
    return draft_page(request, caller, db, draft)


@router.post("/new")
def add_template(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    return _save(request, caller, db, form, None)


@router.get("/{reference}/edit")
def show_edit(reference: str, request: Request, caller: Who, db: Db) -> Response:
    with db.read() as tx:
        chosen = library.editable(tx, caller, reference)
    return _page(request, caller, db, _as_form(chosen.definition), chosen.id)


@router.post("/{reference}/edit")
def change_template(
    reference: str, request: Request, caller: Who, db: Db, form: Posted
) -> Response:
    with db.read() as tx:
        editing = library.editable(tx, caller, reference).id
    return _save(request, caller, db, form, editing)


def draft_page(request: Request, caller: Caller, db: Database, draft: Draft) -> Response:
    return _page(request, caller, db, _as_form(draft.definition), None, draft.warnings)


def _save(
    request: Request, caller: Caller, db: Database, form: Form, editing: str | None
) -> Response:
    rows = [] if form["more"] else [row for row in range(MAX_FIELDS) if form.filled(f"f{row}_name")]
    fields = [_field(form, row) for row in rows]
    shown_at = {"account": "place", "level": "place"} | {
        f"fields.{place}.{part}": f"f{row}_{part}"
        for place, row in enumerate(rows)
        for part in _PARTS
    }
    if not (form["more"] or form.errors):
        level, _, account = form["place"].partition(":")
        given = form.filled(*_PLAIN) | {"script": form["script"], "level": level or "personal"}
        flags = [line.strip() for line in form["flags"].split("\n") if line.strip()]
        with form.checking(*_PLAIN, "script", "flags", aliases=shown_at), db.write() as tx:
            new = NewTemplate.model_validate(
                given | {"account": account or None, "flags": flags, "fields": fields}
            )
            if editing:
                return redirect(f"/templates/{library.replace(tx, caller, editing, new).id}")
            return redirect(f"/templates/{library.create(tx, caller, new).id}")
    return _page(request, caller, db, form, editing)


def _field(form: Form, row: int) -> FieldSpec | None:
    """The parts that its type has no use for are hidden, and so are passed over."""
    given: dict[str, Any] = {p: text for p in _PARTS if (text := form[f"f{row}_{p}"].strip())}
    choices = [each.strip() for each in given.pop("choices", "").split("|") if each.strip()]
    given["choices"] = choices if given.get("type") == "choice" else []
    if given.get("type") not in BOUNDED:
        given |= {"min": None, "max": None}
    with form.checking(aliases={part: f"f{row}_{part}" for part in _PARTS}):
        return FieldSpec.model_validate(given)
    return None


def _as_form(template: NewTemplate) -> Form:
    typed = {name: getattr(template, name) or "" for name in (*_PLAIN, "script")}
    typed["flags"] = "\n".join(template.flags)
    typed["place"] = _LAB + template.account if template.account else template.level
    for row, field in enumerate(template.fields):
        parts = {name: str(value or "") for name, value in field}
        parts["choices"] = " | ".join(field.choices)
        for name, bound in (("min", field.min), ("max", field.max)):
            parts[name] = "" if bound is None else f"{bound:.15g}"
        typed |= {f"f{row}_{name}": text for name, text in parts.items()}
    return Form(typed)


def _page(
    request: Request,
    caller: Caller,
    db: Database,
    form: Form,
    editing: str | None,
    warnings: Sequence[str] = (),
) -> Response:
    used = [row for row in range(MAX_FIELDS) if form.filled(f"f{row}_name", f"f{row}_label")]
    with db.read() as tx:
        labs = [(_LAB + name, f"All in {name}") for name in library.labs_to_keep_for(tx, caller)]
        return render(
            request,
            tx,
            "job_template_edit.html",
            form,
            editing=editing,
            warnings=warnings,
            rows=min(max(used, default=-1) + 2, MAX_FIELDS),
            most_rows=MAX_FIELDS,
            kinds=get_args(Kind),
            places=[("personal", "Only you"), *[("site", "Everyone")] * caller.is_admin, *labs],
            software_names=site_entries.names(tx),
        )
