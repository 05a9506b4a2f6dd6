from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Header, Response

from app.api.access import Cursor, Limit, Who
from app.api.jobs import created
from app.jobs import again
from app.jobs.again import Again, RunAgain
from app.jobs.judging import Submit
from app.jobs.many import ManyJobs, Outcomes
from app.jobs.schemas import JobRequest, JobView
from app.jobs.troubles import Attention
from app.platform.schemas import DEFAULT_LIMIT, Page, slice_page
from app.site import attention
from app.web import many_jobs, slurm
from app.web.context import Ctx, Db

router = APIRouter(tags=["jobs"])

IdempotencyKey = Annotated[str | None, Header(alias="Idempotency-Key", max_length=255)]


@router.get("/attention")
def list_attention(
    caller: Who, db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[Attention]:
    """What needs the caller: their jobs that are in trouble, their labs' budgets and quotas that
    are nearly spent, and requests that wait for their answer."""
    with db.read() as tx:
        return slice_page(attention.items(tx, caller), limit, cursor)


@router.post("/jobs/actions")
async def act_on_many_jobs(asked: ManyJobs, caller: Who, context: Ctx) -> Outcomes:
    """Holds, releases, cancels or retries up to 5,000 jobs, and says what became of each.
    A refusal does not stop the rest, so the answer is 200 even then."""
    return await many_jobs.act(context, caller, asked)


@router.get("/jobs/{id}/again", response_model_exclude_none=True)
def get_request_again(id: str, caller: Who, db: Db, corrected: bool = False) -> Again:
    """For its owner: the request that would run it again. With `corrected`, it asks for more
    time or memory if the job ran out of that, within every limit on it."""
    with db.read() as tx:
        return again.prepare(tx, caller, id, corrected=corrected)


@router.post("/jobs/{id}/again", status_code=201, response_model=JobView)
async def run_job_again(
    id: str, caller: Who, context: Ctx, asked: RunAgain | None = None, key: IdempotencyKey = None
) -> Response:
    """Submits that request as a new job. An array's id stands for all of its tasks or, with
    `corrected`, for those that ran out."""

    def prepare() -> JobRequest:
        with context.database.read() as tx:
            return again.to_submit(tx, caller, id, asked or RunAgain())

    return created(
        await slurm.submit(context, Submit(caller, await to_thread.run_sync(prepare), key))
    )
