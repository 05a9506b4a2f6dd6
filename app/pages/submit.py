"""The form that submits a script, with a preview of what would become of it."""

import hashlib
import secrets

from anyio import to_thread
from fastapi import APIRouter, Request, Response

from app.formats.errors import FormatError
from app.formats.script import MAX_SCRIPT_BYTES
from app.formats.text import decode_script
from app.identity import accounts, users
from app.identity.caller import Caller
from app.jobs.schemas import JobRequest
from app.jobs.submitting import Submit
from app.pages import job_fields
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import is_refresh, redirect, render
from app.platform.database import Database
from app.scheduling import partitions, preview
from app.web import slurm
from app.web.context import Ctx, Db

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
_OVERRIDES = ("name", "account", "partition", "qos", "os", *job_fields.COVERS)
_FIELDS = ("script", *_OVERRIDES)
_SHOWN_AT = job_fields.SHOWN_AT | {"script_name": "script", "interpreter": "script"}


@router.get("/jobs/new")
def show_form(request: Request, caller: Who, db: Db, partition: str = "", os: str = "") -> Response:
    form = Form({"script": WINDOWS_EXAMPLE if os == "windows" else EXAMPLE, "partition": partition})
    return _page(request, caller, db, form, _read(form))


@router.post("/jobs/new")
async def submit_job(request: Request, caller: Who, context: Ctx, form: Posted) -> Response:
    asked = await to_thread.run_sync(_read, form)
    if asked and not form["preview"]:
        with form.checking(*_FIELDS, aliases=_SHOWN_AT):
            job = await slurm.submit(context, Submit(caller, asked, _key(form, asked)))
            return redirect(f"/jobs/{job.id}")
    return await to_thread.run_sync(_page, request, caller, context.database, form, asked)


def _read(form: Form) -> JobRequest | None:
    """None when the form has errors, which it then holds."""
    _take_upload(form)
    if len(form["script"].encode(errors="replace")) > MAX_SCRIPT_BYTES:
        form.refuse("script", _TOO_LONG)
    elif not form["script"].strip():
        form.refuse("script", "Paste a script, or choose a file.")
    fields = job_fields.read(form, (*_OVERRIDES, "script_name"))
    if not form.errors:
        with form.checking(*_FIELDS, aliases=_SHOWN_AT):
            return JobRequest(script=form["script"], **fields)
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


def _page(
    request: Request, caller: Caller, db: Database, form: Form, asked: JobRequest | None
) -> Response:
    previewed = None
    with db.read() as tx:
        if asked and not form.errors:
            with form.checking(*_FIELDS, aliases=_SHOWN_AT):
                previewed = preview.preview(tx, caller, asked)
        if request.method == "GET" or form["preview"]:
            form.refusal = None  # to foresee a refusal is a preview's success
        if is_refresh(request):
            return render(request, tx, "parts/preview.html", form, preview=previewed)
        own = users.get_user(tx, caller, caller.name).accounts
        return render(
            request,
            tx,
            "submit.html",
            form,
            preview=previewed,
            idempotency_key=secrets.token_urlsafe(16),
            account_names=[a.name for a in accounts.list_accounts(tx)] if caller.is_admin else own,
            qos_names=job_fields.qos_names(tx),
            partitions=[each for each in partitions.list_partitions(tx, caller) if each.permitted],
        )
