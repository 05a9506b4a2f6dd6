from fastapi import APIRouter

from app.api.access import Cursor, Limit, Who
from app.platform.schemas import DEFAULT_LIMIT, Page
from app.scheduling import enrolment
from app.scheduling.enrolment import AgentView, EnrolledAgent, Enrolment
from app.web.context import Db

router = APIRouter(prefix="/agents", tags=["inventory"])


@router.get("")
def list_agents(
    caller: Who, db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[AgentView]:
    with db.read() as tx:
        return enrolment.list_agents(tx, caller, limit, cursor)


@router.post("", status_code=201)
def enrol_agent(asked: Enrolment, caller: Who, db: Db) -> EnrolledAgent:
    with db.write() as tx:
        return enrolment.enrol(tx, caller, asked)


@router.post("/{name}/revoke")
def revoke_agent(name: str, caller: Who, db: Db) -> AgentView:
    """Its token ends at once, its nodes go down, and their jobs are requeued."""
    with db.write() as tx:
        return enrolment.revoke(tx, caller, name)
