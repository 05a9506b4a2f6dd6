"""The form that submits a script, with a preview of what would become of it."""

import hashlib
import secrets
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from pydantic import ValidationError

from app.formats.errors import FormatError
from app.formats.script import MAX_SCRIPT_BYTES
from app.formats.text import decode_script
from app.identity import accounts, users
from app.identity.caller import Caller
from app.job_templates import drafts
from app.jobs import again as running_again
from app.jobs import applications, reading
from app.jobs.judging import Submit
from app.jobs.schemas import JobRequest
from app.pages import files, job_fields, template_editor
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import is_refresh, redirect, render
from app.platform.database import Database, Tx
from app.platform.errors import Refusal
from app.scheduling import partitions, preview, scene
from app.software import site_entries
from app.web import slurm
from app.web.context import Context, Ctx, Db

router = APIRouter()

EXAMPLE = """\
#!/bin/bash
#SBATCH --job-name=hello
#SBATCH --cpus-per-task=1
#SBATCH --mem=256M
#SBATCH --time=00:05:00

echo "Job $SLURM_JOB_ID is running on $(hostname)."
for step in 1 2 3 4 5; do
    echo "Step $step of 5"
    sleep 1
done
echo "Done."
"""
WINDOWS_EXAMPLE = """\
@echo off
REM SBATCH --job-name=hello
REM SBATCH --nodes=1
REM SBATCH --time=00:05:00

echo Job %SLURM_JOB_ID% is running on %COMPUTERNAME%.
"""

_TOO_LONG = (
    f"A script may be at most {MAX_SCRIPT_BYTES >> 20} MiB. Keep data in files that it reads."
)
_OVERRIDES = (*job_fields.PLAIN, *job_fields.COVERS)
FILE_FIELDS = ("workdir", "inputs", "results", "stage")
_FIELDS = ("script", *_OVERRIDES, *FILE_FIELDS)
_SHOWN_AT = job_fields.SHOWN_AT | {"script_name": "script", "interpreter": "script"}
_SHOWN_AT |= {"max_nodes": "nodes"}
# The form stands for these in full. The rest of an earlier job's request comes along unseen.
_IN_FORM = {"script", "script_name", *job_fields.PLAIN, *FILE_FIELDS, "max_nodes"}
_IN_FORM |= {fields[0] for fields in job_fields.COVERS.values()}
_CARRIED_AS = {"submit_environment": "environment", "submit_dir": "folder", "output": "output file"}
_CARRIED_AS |= {"error": "error file", "licenses": "licences"}
# A list shows the script's choice as its first entry, which has no value.
_LISTS = ("account", "partition", "qos", "os", "software")


@dataclass
class _Filled:
    asked: JobRequest | None = None
    """None when the form has errors, which it then holds."""
    said: dict[str, str] | None = None
    """What the script's directives put in each field. None while it cannot be read."""
    carried: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@router.get("/jobs/new")
def show_form(
    request: Request,
    caller: Who,
    db: Db,
    partition: str = "",
    os: str = "",
    software: str = "",
    again: str = "",
) -> Response:
    form, notes = Form({"partition": partition, "software": software}), []
    with db.read() as tx:
        if again:
            earlier = running_again.prepare(tx, caller, again, corrected=True)
            form, notes = Form(_as_typed(earlier.request) | {"again": again}), earlier.notes
        else:
            chosen = site_entries.find(tx, software)
            on_windows = (chosen.os if chosen else os) == "windows"
            form.values["script"] = WINDOWS_EXAMPLE if on_windows else EXAMPLE
    return _page(request, caller, db, form, replace(_read(db, caller, form), notes=notes))


@router.post("/jobs/new")
async def submit_job(request: Request, caller: Who, context: Ctx, form: Posted) -> Response:
    db = context.database
    filled = await to_thread.run_sync(_read, db, caller, form)
    if filled.asked and not form["preview"]:
        with form.checking(*_FIELDS, aliases=_SHOWN_AT):
            if not form["as_template"]:
                return await send(context, caller, form, filled.asked)
            draft = await to_thread.run_sync(drafts.of_request, filled.asked)
            return await to_thread.run_sync(template_editor.draft_page, request, caller, db, draft)
    return await to_thread.run_sync(_page, request, caller, db, form, filled)


async def send(context: Context, caller: Caller, form: Form, asked: JobRequest) -> Response:
    job = await slurm.submit(context, Submit(caller, asked, _key(form, asked)))
    return redirect(f"/jobs/{job.id}")


def choices(tx: Tx, caller: Caller) -> dict[str, Any]:
    """The facts that every form for a new job needs."""
    own = users.get_user(tx, caller, caller.name).accounts
    open_to = (each for each in partitions.list_partitions(tx, caller) if each.permitted)
    return {
        "idempotency_key": secrets.token_urlsafe(16),
        "account_names": [a.name for a in accounts.list_accounts(tx)] if caller.is_admin else own,
        "timed_on_request": scene.is_slow(tx),
        "qos_names": job_fields.qos_names(tx),
        "offered": [(each.name, each.name + " (simulated)" * each.mock) for each in open_to],
    }


def foreseen(tx: Tx, caller: Caller, form: Form, asked: JobRequest) -> dict[str, Any]:
    """The facts of a form's preview."""
    timed = form["preview"] == "timed" or not scene.is_slow(tx)
    return {"preview": preview.preview(tx, caller, asked, timed=timed), "untimed": not timed}


def _as_typed(asked: JobRequest) -> dict[str, str]:
    typed = job_fields.as_typed(dict(asked))
    typed |= {name: getattr(asked, name) or "" for name in ("script", "script_name", "workdir")}
    typed |= {name: "\n".join(getattr(asked, name) or ()) for name in ("inputs", "results")}
    return typed | {"stage": "1" if asked.stage else ""}


def _read(db: Database, caller: Caller, form: Form) -> _Filled:
    """A field that still shows what the script said is no override, so it follows the script."""
    _take_upload(form)
    if len(form["script"].encode(errors="replace")) > MAX_SCRIPT_BYTES:
        form.refuse("script", _TOO_LONG)
    elif not form["script"].strip():
        form.refuse("script", "Paste a script, or choose a file.")
    edited = [name for name in _OVERRIDES if form[name].strip() not in ("", _shown(form, name))]
    filled = _Filled(said=None if form.errors else _said(db, form))
    fields = job_fields.read(form, (*edited, "script_name")) | files.request_fields(form)
    if filled.said is not None:
        for name in _OVERRIDES:
            form.values[f"said_{name}"] = filled.said.get(name, "")
    for name in {*_OVERRIDES} - {*edited}:
        form.values[name] = _shown(form, name)
    with form.checking(*_FIELDS, aliases=_SHOWN_AT):
        if form["again"]:
            with db.read() as tx:
                earlier = running_again.prepare(tx, caller, form["again"]).request
            unseen = _IN_FORM | ({"gpu_type"} if earlier.gpus else set())
            filled.carried = earlier.model_dump(exclude_defaults=True, exclude=unseen)
        if not form.errors:
            base = JobRequest(script=form["script"], **filled.carried)
            filled.asked = running_again.overridden(base, fields)
    return filled


def _shown(form: Form, name: str) -> str:
    return "" if name in _LISTS else form[f"said_{name}"]


def _said(db: Database, form: Form) -> dict[str, str] | None:
    with suppress(Refusal, ValidationError), db.read() as tx:
        given: dict[str, Any] = form.filled("script_name", "software")
        asked = reading.read(JobRequest(script=form["script"], **given))
        with suppress(Refusal):  # which the preview will give
            applications.lay_on(tx, asked)
        options = dict(asked.options)
        return job_fields.as_typed(options | ({"os": "windows"} if options["interpreter"] else {}))
    return None


def _take_upload(form: Form) -> None:
    """A browser forgets a chosen file when the form comes back, so it moves into the text box."""
    if form.upload is None:
        return
    try:
        text = decode_script(form.upload.data, form.upload.name)
    except FormatError as error:
        form.refuse("script", str(error))
        return
    if len(text) > MAX_SCRIPT_BYTES:
        form.refuse("script", _TOO_LONG)
    else:
        form.values |= {"script": text, "script_name": form.upload.name[:200]}


def _key(form: Form, asked: JobRequest) -> str | None:
    """Covers the request too, so that a form that is reached by Back and edited is a new job."""
    if not form["idempotency_key"]:
        return None
    text = form["idempotency_key"] + asked.model_dump_json()
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _page(request: Request, caller: Caller, db: Database, form: Form, filled: _Filled) -> Response:
    facts: dict[str, Any] = {"preview": None, "said": filled.said}
    with db.read() as tx:
        if filled.asked and not form.errors:
            with form.checking(*_FIELDS, aliases=_SHOWN_AT):
                facts |= foreseen(tx, caller, form, filled.asked)
        if request.method == "GET" or form["preview"]:
            form.refusal = None  # to foresee a refusal is a preview's success
        if is_refresh(request):
            return render(request, tx, "parts/preview.html", form, **facts)
        return render(
            request,
            tx,
            "submit.html",
            form,
            **facts | choices(tx, caller),
            software_names=site_entries.names(tx),
            notes=filled.notes,
            carried=sorted({_CARRIED_AS.get(k, k).replace("_", " ") for k in filled.carried}),
        )
