"""What a job asks for with its own token: processes on its other nodes."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Request

from app import protocol
from app.api.access import secret_of
from app.jobs import steps
from app.jobs.processes import SignalName
from app.jobs.steps import News, NewStep, Place
from app.platform.schemas import Input, Page
from app.platform.wakeups import step_topic
from app.web.context import Ctx, Db
from app.web.polling import long_poll

router = APIRouter(prefix=protocol.STEP_PATH, include_in_schema=False)


class StepSignal(Input):
    signal: SignalName


def attempt_of(request: Request, db: Db) -> int:
    with db.read() as tx:
        return steps.holder(tx, secret_of(request))


AttemptId = Annotated[int, Depends(attempt_of)]
Key = Annotated[str, Path(pattern="^[0-9a-f]{1,64}$")]


@router.put("", status_code=204)
def start_step(key: Key, new: NewStep, attempt_id: AttemptId, db: Db) -> None:
    with db.write() as tx:
        steps.start(tx, attempt_id, key, new)


@router.post("/read")
async def read_step(key: Key, place: Place, attempt_id: AttemptId, context: Ctx) -> Page[News]:
    def look() -> list[News]:
        with context.database.read() as tx:
            return steps.read(tx, context.blobs, attempt_id, key, place)

    wait_s = protocol.MAX_WAIT_S
    found = await long_poll(context, step_topic(attempt_id), look, bool, wait_s)
    return Page(items=found, next=None)


@router.post("/signal", status_code=204)
def signal_step(key: Key, new: StepSignal, attempt_id: AttemptId, db: Db) -> None:
    with db.write() as tx:
        steps.signal(tx, attempt_id, key, new.signal)


@router.delete("", status_code=204)
def forget_step(key: Key, attempt_id: AttemptId, context: Ctx) -> None:
    with context.database.write() as tx:
        unwanted = steps.forget(tx, attempt_id, key)
    for blob in unwanted:
        context.blobs.delete(blob)
