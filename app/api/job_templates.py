from anyio import to_thread
from fastapi import APIRouter, Response

from app.api.access import Cursor, Limit, Who
from app.api.job_actions import IdempotencyKey
from app.api.jobs import created
from app.job_templates import drafts, filling, library
from app.job_templates.schemas import Draft, Filling, NewTemplate, TemplateSummary, TemplateView
from app.jobs.judging import Submit
from app.jobs.schemas import JobRequest, JobView
from app.platform.schemas import DEFAULT_LIMIT, Page
from app.web import slurm
from app.web.context import Ctx, Db

router = APIRouter(prefix="/templates", tags=["templates"])


@router.get("")
def list_templates(
    caller: Who, db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[TemplateSummary]:
    """The caller's own, then their labs', the site's, and those that come with Fairgate."""
    with db.read() as tx:
        return library.list_templates(tx, caller, limit, cursor)


@router.post("", status_code=201)
def add_template(new: NewTemplate, caller: Who, db: Db) -> TemplateView:
    """Anyone may keep their own, a PI their lab's, and an admin the site's."""
    with db.write() as tx:
        return library.create(tx, caller, new)


@router.post("/draft")
def draft_template(asked: JobRequest) -> Draft:
    """A template that would make this request, for `POST /templates`. Stores nothing."""
    return drafts.of_request(asked)


@router.get("/{id}")
def get_template(id: str, caller: Who, db: Db) -> TemplateView:
    """`id` may also be a name: the caller's own comes first, then the site's, then a lab's."""
    with db.read() as tx:
        return library.get(tx, caller, id)


@router.put("/{id}")
def replace_template(id: str, new: NewTemplate, caller: Who, db: Db) -> TemplateView:
    """It keeps its level, unless the body gives one."""
    with db.write() as tx:
        return library.replace(tx, caller, id, new)


@router.delete("/{id}", status_code=204)
def remove_template(id: str, caller: Who, db: Db) -> None:
    """Jobs that were made from it are not touched."""
    with db.write() as tx:
        library.remove(tx, caller, id)


@router.post("/{id}/fill", response_model_exclude_defaults=True)
def fill_template(id: str, given: Filling, caller: Who, db: Db) -> JobRequest:
    """The request that these values make, for `POST /jobs/preview`. Stores nothing."""
    with db.read() as tx:
        return filling.fill(tx, library.get(tx, caller, id).definition, given)


@router.post("/{id}/submit", status_code=201, response_model=JobView)
async def submit_template(
    id: str, given: Filling, caller: Who, context: Ctx, key: IdempotencyKey = None
) -> Response:
    """Fills it in and submits that, answering as `POST /jobs` does."""
    asked = await to_thread.run_sync(fill_template, id, given, caller, context.database)
    return created(await slurm.submit(context, Submit(caller, asked, key)))
