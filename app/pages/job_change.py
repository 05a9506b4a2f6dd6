"""Changes to a job that only its owner and admins may make: a new request, advice, a new run."""

from typing import Any

from anyio import to_thread
from fastapi import APIRouter, Request, Response

from app.formats import units
from app.identity import accounts
from app.identity.caller import Caller
from app.inventory import catalog, site
from app.jobs import again, changing, control, lookup, states, views
from app.jobs.schemas import JobChange, JobFilter, JobRequest, JobView
from app.pages import job_fields, submit
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.job import address_of, job_page
from app.pages.rendering import redirect, render
from app.platform.database import Database, Tx
from app.platform.errors import Forbidden, Invalid
from app.scheduling import extending
from app.web.context import Ctx, Db

router = APIRouter(prefix="/jobs/{reference}")

_FIELDS = (
    *job_fields.COVERS,
    *("partition", "qos", "account", "begin", "dependency", "array_throttle"),
)


@router.get("/change")
def show_form(reference: str, request: Request, caller: Who, db: Db) -> Response:
    return _page(request, caller, db, reference)


@router.post("/change")
def change_job(reference: str, request: Request, caller: Who, db: Db, form: Posted) -> Response:
    changes = _edits(form)
    if not form.errors:
        with form.checking(*_FIELDS, aliases=job_fields.SHOWN_AT), db.write() as tx:
            if not changes:
                raise Invalid("Nothing was edited, so the job stays as it is.")
            extending.change_job(tx, caller, reference, JobChange.model_validate(changes))
            return redirect(address_of(tx, caller, reference))
    return _page(request, caller, db, reference, form)


@router.post("/advice")
def take_advice(
    reference: str, request: Request, caller: Who, context: Ctx, form: Posted
) -> Response:
    """Only while it waits: a job that has just started gains nothing from a shorter limit."""
    with form.checking(), context.database.write() as tx:
        changing.change(tx, caller, reference, JobChange.model_validate_json(form["change"]))
        return redirect(address_of(tx, caller, reference))
    return job_page(request, caller, context, reference, form)


@router.post("/retry")
def retry_job(
    reference: str, request: Request, caller: Who, context: Ctx, form: Posted
) -> Response:
    with form.checking(), context.database.write() as tx:
        control.retry(tx, caller, reference)
        return redirect(address_of(tx, caller, reference))
    return job_page(request, caller, context, reference, form)


@router.post("/again")
async def run_again(
    reference: str, request: Request, caller: Who, context: Ctx, form: Posted
) -> Response:
    def prepare() -> JobRequest:
        with context.database.read() as tx:
            return again.prepare(tx, caller, reference).request

    with form.checking():
        return await submit.send(context, caller, form, await to_thread.run_sync(prepare))
    return await to_thread.run_sync(job_page, request, caller, context, reference, form)


def _edits(form: Form) -> dict[str, Any]:
    """Only what differs from what the form opened with, so that the rest keeps its defaults."""
    edited = [name for name in _FIELDS if form[name].strip() != form[f"was_{name}"]]
    emptied = [name for name in edited if not form[name].strip()]
    cleared = {field: None for name in emptied for field in job_fields.COVERS.get(name, (name,))}
    return cleared | job_fields.read(form, edited)


def _page(
    request: Request, caller: Caller, db: Database, reference: str, form: Form | None = None
) -> Response:
    with db.read() as tx:
        row, _ = lookup.find_tasks(tx, reference, ())  # which refuses a job of Slurm's
        if not lookup.may_read_private(caller, row.user_id):
            raise Forbidden("Only its owner or an admin may change a job.")
        job = views.get_job(tx, caller, reference)
        whole_array = job.array_states is not None
        if whole_array:
            job = _task_to_change(tx, caller, job)
        if form is None:
            present = _as_typed(tx, job)
            names = _names(job, whole_array=whole_array)
            form = Form({key: present[n] for n in names for key in (n, f"was_{n}")})
        return render(
            request,
            tx,
            "job_change.html",
            form,
            job=job,
            reference=reference,
            whole_array=whole_array,
            offered=_names(job, whole_array=whole_array),
            back=address_of(tx, caller, reference),
            partition_names=list(catalog.load(tx).partitions),
            qos_names=job_fields.qos_names(tx),
            account_names=[a.name for a in accounts.list_accounts(tx) if job.user in a.members],
        )


def _task_to_change(tx: Tx, caller: Caller, first: JobView) -> JobView:
    """One of the tasks that a change to the whole array would reach."""
    for some in (states.WAITING, states.ON_NODES):
        chosen = JobFilter(states=list(some), array_id=first.array_id)
        for task in views.list_jobs(tx, caller, chosen, 1).items:
            return task
    return first


def _names(job: JobView, *, whole_array: bool) -> list[str]:
    """The fields that can change now."""
    if job.state not in states.WAITING:
        return ["time"] if job.state in states.ON_NODES else []
    barred = () if whole_array else ("array_throttle", "dependency" if job.array_id else "")
    return [name for name in _FIELDS if name not in barred]


def _as_typed(tx: Tx, job: JobView) -> dict[str, str]:
    return {
        "time": units.format_duration(job.time_limit_s) if job.time_limit_s else "",
        "memory": "" if job.memory_mb is None else units.format_memory(job.memory_mb),
        "cpus": f"{job.cpus_per_task:g}",
        "gpus": f"{job.gpu_type or ''}:{job.gpus}".removeprefix(":") if job.gpus else "",
        "partition": job.partition,
        "qos": job.qos or "",
        "account": job.account,
        "begin": f"{job.begin.astimezone(site.zone(tx)):%Y-%m-%d %H:%M}" if job.begin else "",
        "dependency": job.dependency or "",
        "array_throttle": str(job.array_throttle or ""),
    }
