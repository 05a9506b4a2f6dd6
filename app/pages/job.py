"""Why does this job wait, or what became of it?"""

import re
import secrets
from contextlib import suppress
from typing import Annotated, Literal

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from app.accounting import usage
from app.identity.caller import Caller
from app.inventory import catalog
from app.jobs import again, control, output, processes, use, views
from app.jobs.models import OWN_SOURCE
from app.jobs.processes import NewSignal
from app.jobs.schemas import JobFilter, JobView
from app.pages import use_charts
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.queue import Tally
from app.pages.rendering import is_refresh, link, redirect, render
from app.pages.tail import Tail, read_tail
from app.platform.database import Tx
from app.platform.errors import NotFound, Refusal
from app.platform.tables import MAX_ID
from app.scheduling import scene, why
from app.scheduling.schemas import Why
from app.web import job_output, slurm
from app.web.context import Context, Ctx

router = APIRouter(prefix="/jobs/{reference}")

_FIRST_OUTPUT_S = 3
_ACTIONS = {"hold": control.hold, "release": control.release, "cancel": control.cancel}


@router.get("")
async def show_job(reference: str, request: Request, caller: Who, context: Ctx) -> Response:
    wait_s = 0 if is_refresh(request) else _FIRST_OUTPUT_S
    unread = await slurm.fetch_output(context, caller, reference, wait_s)
    return await to_thread.run_sync(job_page, request, caller, context, reference, None, unread)


@router.get("/tail")
async def follow_output(
    reference: str,
    caller: Who,
    context: Ctx,
    attempt: int = 0,
    offset: Annotated[int, Query(ge=0, le=MAX_ID)] = 0,
) -> Tail:
    found, _ = await job_output.open_latest(context, caller, reference, None, wait_s=0)
    return await to_thread.run_sync(read_tail, found, attempt, offset)


@router.get("/output")
async def download_output(
    reference: str,
    caller: Who,
    context: Ctx,
    attempt: Annotated[int | None, Query(ge=1, le=1_000_000)] = None,
) -> Response:
    found = await job_output.open_whole(context, caller, reference, attempt)
    name = re.sub("[^A-Za-z0-9_]", "-", reference)
    headers = {
        "Content-Length": str(found.size_bytes),
        "Content-Disposition": f'attachment; filename="job-{name}.out"',
    }
    body = found.read(0, found.size_bytes)
    return StreamingResponse(body, headers=headers, media_type="text/plain")


@router.post("/signal")
def signal_job(
    reference: str, request: Request, caller: Who, context: Ctx, form: Posted
) -> Response:
    with form.checking(), context.database.write() as tx:
        processes.signal(tx, caller, reference, NewSignal(signal=form["signal"]))
        return redirect(address_of(tx, caller, reference))
    return job_page(request, caller, context, reference, form)


@router.post("/{action}")
async def act_on_job(
    reference: str,
    action: Literal["hold", "release", "cancel"],
    request: Request,
    caller: Who,
    context: Ctx,
    form: Posted,
) -> Response:
    """An array's id stands for all of its tasks, and a task's label for that one."""
    with form.checking():
        return redirect(_address(await slurm.act(context, caller, reference, _ACTIONS[action])))
    return await to_thread.run_sync(job_page, request, caller, context, reference, form)


def address_of(tx: Tx, caller: Caller, reference: str) -> str:
    """The page of the job, or of the whole array, that a reference stands for."""
    return _address(views.get_job(tx, caller, reference))


def _address(job: JobView) -> str:
    return link("/jobs", array_id=job.array_id) if job.array_states else f"/jobs/{job.label}"


def job_page(
    request: Request,
    caller: Caller,
    context: Context,
    reference: str,
    form: Form | None = None,
    unread: Refusal | None = None,
) -> Response:
    with context.database.read() as tx:
        job = views.get_job(tx, caller, reference)
        private = caller.is_admin or caller.name == job.user
        exact = str(job.id) if job.array_id is None else job.label
        script = tail = array = None
        written = output.open_output(tx, context.blobs, caller, reference) if private else None
        if written and not is_refresh(request):
            tail = read_tail(written)
            with suppress(NotFound):  # an imported job may have none
                script = views.get_script(tx, caller, reference)
        if job.array_id:
            array = Tally(views.count_by_state(tx, JobFilter(array_id=job.array_id)))
        waits, is_slow = (
            None,
            job.source == OWN_SOURCE and job.state == "pending" and scene.is_slow(tx),
        )
        in_brief = is_slow and "why" not in request.query_params
        if job.state == "pending":
            waits = why.in_brief(tx, exact) if in_brief else why.explain(tx, exact)
        attempts, used = views.list_attempts(tx, reference), use.of_job(tx, reference)
        held = attempts[-1].allocations if attempts else []
        has_processes = private and job.state == "running" and job.os == "linux" and not job.mock
        has_processes &= job.source == OWN_SOURCE
        return render(
            request,
            tx,
            "job.html",
            form,
            job=job,
            array=array,
            why=waits,
            in_brief=in_brief,
            stands_still=is_slow and not in_brief,
            sentence=_with_links(waits) if waits else [],
            private=private,
            script=script,
            tail=tail,
            unread=unread.message if unread else written and written.problem,
            output_removed_at=written and written.complete and written.removed_at,
            may_manage=views.may_manage(tx, caller, reference),
            may_run_again=caller.name == job.user and again.has_script(tx, job.id),
            idempotency_key=secrets.token_urlsafe(16),
            attempts=attempts,
            used=used,
            use_charts=list(use_charts.draw(used, held, catalog.load(tx).zone)),
            processes=processes.list_processes(tx, caller, job.label) if has_processes else None,
            capped_mb=output.MAX_OUTPUT_BYTES >> 20 if written and written.capped else None,
            events=views.list_events(tx, reference),
            charged=usage.job_usage(tx, reference),
        )


def _with_links(waits: Why) -> list[tuple[str, bool]]:
    """Its reason in pieces, each with whether it is the label of a job in the way."""
    label = "|".join(map(re.escape, waits.blocking_jobs))
    listed = rf"\b[Jj]obs? ((?:(?:{label})\b(?:, | and )?)+)"
    if not label or not (found := re.search(listed, waits.reason)):
        return [(waits.reason, False)]
    start, end = found.span(1)
    pieces = [waits.reason[:start], *re.split("(, | and )", found[1]), waits.reason[end:]]
    return [(piece, piece in waits.blocking_jobs) for piece in pieces]
