from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from app.accounting import usage
from app.accounting.schemas import Usage
from app.api import waiting
from app.api.access import Cursor, Limit, Who
from app.jobs import control, output, views
from app.jobs.judging import Submit
from app.jobs.schemas import AttemptView, EventView, JobChange, JobFilter, JobRequest, JobView
from app.platform.errors import Invalid
from app.platform.schemas import DEFAULT_LIMIT, Page, slice_page
from app.platform.tables import MAX_ID
from app.scheduling import extending, preview, why
from app.scheduling.schemas import Preview, Why
from app.web import filters, job_output, slurm
from app.web.context import Ctx, Db, context_of

router = APIRouter(prefix="/jobs", tags=["jobs"])

_MAX_KEY = 255
_KEY_PARAMETER = {
    "parameters": [
        {
            "name": "Idempotency-Key",
            "in": "header",
            "schema": {"type": "string", "maxLength": _MAX_KEY},
        }
    ]
}


@router.post("", status_code=201, response_model=JobView, openapi_extra=_KEY_PARAMETER)
async def submit_job(asked: JobRequest, caller: Who, request: Request) -> Response:
    """Answers once the job is on disk. For an array, the answer is its first task.

    For one of Slurm's partitions it waits up to 15 seconds more, for Slurm's id or its refusal."""
    return created(
        await slurm.submit(context_of(request), Submit(caller, asked, idempotency_key(request)))
    )


def idempotency_key(request: Request) -> str | None:
    key = request.headers.get("idempotency-key") or None
    if key and len(key) > _MAX_KEY:
        raise Invalid(f"An Idempotency-Key may be {_MAX_KEY} characters.", field="Idempotency-Key")
    return key


def created(job: JobView) -> Response:
    headers = {"Location": f"/api/v1/jobs/{job.id}"}
    return Response(job.model_dump_json(), 201, headers, media_type="application/json")


@router.post("/preview")
def preview_job(request: JobRequest, caller: Who, db: Db) -> Preview:
    with db.read() as tx:
        return preview.preview(tx, caller, request)


@router.get("")
def list_jobs(
    caller: Who,
    db: Db,
    state: Annotated[list[str] | None, Query()] = None,
    user: str | None = None,
    account: str | None = None,
    partition: str | None = None,
    name: str | None = None,
    array_id: Annotated[int | None, Query(ge=1, le=MAX_ID)] = None,
    since: str | None = None,
    until: str | None = None,
    fold_arrays: bool = False,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[JobView]:
    """Newest first. `since` and `until` bound the time of submission. With `fold_arrays`, an
    array is one item: its last task that matches, with `array_states`."""
    with db.read() as tx:
        chosen = JobFilter(
            states=filters.job_states(state or ()),
            user=user,
            account=account,
            partition=partition,
            name=name,
            array_id=array_id,
            since=filters.moment(tx, since, "since"),
            until=filters.moment(tx, until, "until"),
        )
        listing = views.list_folded if fold_arrays else views.list_jobs
        return listing(tx, caller, chosen, limit, cursor)


@router.get("/{id}")
def get_job(id: str, caller: Who, db: Db) -> JobView:
    """`id` may also be a label, such as `15_2`."""
    with db.read() as tx:
        return views.get_job(tx, caller, id)


@router.patch("/{id}")
def change_job(id: str, change: JobChange, caller: Who, db: Db) -> JobView:
    """Changes a waiting job, or the waiting tasks of an array. Of a job that runs, only
    `time_limit_s` can change: down at will, and up as far as the policy allows."""
    with db.write() as tx:
        extending.change_job(tx, caller, id, change)
        return views.get_job(tx, caller, id)


@router.get("/{id}/why")
def explain_job(id: str, db: Db) -> Why:
    """What a job waits for, its place in line, its priority, and what would start it sooner."""
    with db.read() as tx:
        return why.explain(tx, id)


@router.get("/{id}/script", response_class=PlainTextResponse)
def get_script(id: str, caller: Who, db: Db) -> str:
    with db.read() as tx:
        return views.get_script(tx, caller, id)


@router.get("/{id}/output", response_class=PlainTextResponse)
async def get_output(
    id: str,
    caller: Who,
    request: Request,
    offset: Annotated[int, Query(ge=0, le=MAX_ID)] = 0,
    max_bytes: Annotated[int, Query(ge=1, le=MAX_ID)] = output.MAX_OUTPUT_BYTES,
    attempt: Annotated[int | None, Query(ge=1, le=1_000_000)] = None,
    timeout_s: Annotated[
        float,
        Query(ge=0, le=waiting.MAX_WAIT_S, description="The longest to wait, if there is no more."),
    ] = 0,
) -> Response:
    """Resume from `X-Next-Offset` until `X-Output-Complete` is `true`. When `X-Attempt` changes,
    the job was requeued, and its output starts again at 0."""
    if timeout_s:
        await waiting.wait_for_output(request, caller, id, attempt, offset, timeout_s)
    found = await job_output.open_whole(context_of(request), caller, id, attempt)
    end = max(offset, min(found.size_bytes, offset + max_bytes))
    headers = {
        "Content-Length": str(end - offset),
        "X-Next-Offset": str(end),
        "X-Output-Complete": str(found.complete and end >= found.size_bytes).lower(),
        "X-Attempt": str(found.attempt),
    }
    return StreamingResponse(found.read(offset, end), headers=headers, media_type="text/plain")


@router.get("/{id}/events")
def list_events(
    id: str, db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[EventView]:
    with db.read() as tx:
        return slice_page(views.list_events(tx, id), limit, cursor)


@router.get("/{id}/attempts")
def list_attempts(
    id: str, db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[AttemptView]:
    with db.read() as tx:
        return slice_page(views.list_attempts(tx, id), limit, cursor)


@router.get("/{id}/usage")
def get_job_usage(id: str, db: Db) -> Usage:
    with db.read() as tx:
        return usage.job_usage(tx, id)


@router.post("/{id}/hold")
async def hold_job(id: str, caller: Who, context: Ctx) -> JobView:
    return await slurm.act(context, caller, id, control.hold)


@router.post("/{id}/release")
async def release_job(id: str, caller: Who, context: Ctx) -> JobView:
    return await slurm.act(context, caller, id, control.release)


@router.post("/{id}/cancel")
async def cancel_job(id: str, caller: Who, context: Ctx) -> JobView:
    """A running job becomes `cancelled` once its processes are gone. An array's id cancels all of
    its tasks; a task's label cancels that one."""
    return await slurm.act(context, caller, id, control.cancel)


@router.post("/{id}/requeue")
async def requeue_job(id: str, caller: Who, context: Ctx) -> JobView:
    """Stops a running job and puts it back in the queue, as one that has saved its work may ask."""
    return await slurm.act(context, caller, id, control.requeue)


@router.post("/{id}/retry")
def retry_job(id: str, caller: Who, db: Db) -> JobView:
    """Queues a failed job again under its own id. Of an array, only the tasks that failed."""
    with db.write() as tx:
        control.retry(tx, caller, id)
        return views.get_job(tx, caller, id)


@router.post("/{id}/checkpoint")
def record_checkpoint(id: str, caller: Who, db: Db) -> JobView:
    """Says that a running job has just saved its work, which preemption takes into account."""
    with db.write() as tx:
        control.record_checkpoint(tx, caller, id)
        return views.get_job(tx, caller, id)
