"""Requests that stay open for news of jobs. Meanwhile they hold no connection and no thread."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import inf
from typing import Annotated, TypeVar

from anyio import to_thread
from fastapi import APIRouter, Header, Query, Request
from fastapi.responses import StreamingResponse

from app.api.access import Who, secret_of
from app.identity.caller import Caller
from app.jobs import arrival, lookup, news, output
from app.jobs.arrival import Arrival, Milestone
from app.jobs.news import Interest, JobNews
from app.platform.database import Tx
from app.platform.errors import Refusal, Throttled
from app.platform.schemas import Line
from app.platform.tables import MAX_ID
from app.web import filters
from app.web.context import context_of
from app.web.feed import Watcher, feed_of

Found = TypeVar("Found")

router = APIRouter(tags=["jobs"])

MAX_WAIT_S = 100  # under the two minutes for which the shipped proxy lets an answer be silent
KEEP_ALIVE_S = 15.0
_IDS_A_READ = 2000
_RECHECK_S = 5.0
"""The longest that a lost wake-up can hold back new output."""


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


@router.get("/jobs/{id}/wait")
async def wait_for_job(
    id: str,
    caller: Who,
    request: Request,
    until: Annotated[Milestone, Query(description="A job that ends counts as started.")] = "ended",
    timeout_s: Annotated[
        float, Query(ge=0, le=MAX_WAIT_S, description="The longest to wait. 0 only looks.")
    ] = 30,
) -> Arrival:
    """Answers as soon as the job has started or ended. An array's id waits for all of its tasks.

    `reached` is false if the time ran out, or too many requests are waiting. Then ask again,
    after a pause if the answer came early. A server that is stopping answers 503."""
    feed, watcher = feed_of(context_of(request)), _watcher(request, caller, timeout_s)
    straggler = partial(arrival.straggler, reference=id, until=until)
    if timeout_s and (job_id := await _read(request, straggler)) and feed.has_room_for(caller.id):
        with _watching(request, watcher):
            await feed.ready(watcher)
            while job_id and not watcher.over:
                if job_id == watcher.job_id:
                    await watcher.sleep()
                # It listens before it looks, so a change between the two is not missed.
                watcher.job_id = job_id
                job_id = None if watcher.over else await _read(request, straggler)
    if watcher.refusal:
        raise watcher.refusal
    return await _read(request, lambda tx: arrival.arrival(tx, caller, id, until))


@router.get("/events", response_class=EventStream)
async def stream_events(
    caller: Who,
    request: Request,
    user: Line | None = None,
    account: Line | None = None,
    job: Annotated[Line | None, Query(description="A job, or an array by its id.")] = None,
    state: Annotated[
        list[str] | None, Query(description="States, or `active` or `ended`. May be repeated.")
    ] = None,
    after: Annotated[
        int | None, Query(ge=0, le=MAX_ID, description="Start after this event. 0 replays all.")
    ] = None,
    timeout_s: Annotated[
        float | None,
        Query(ge=0, le=10**8, description="Close after this long, once what is past is sent."),
    ] = None,
    last_event_id: Annotated[
        int | None, Header(ge=0, le=MAX_ID, description="The last `id` received. Beats `after`.")
    ] = None,
) -> EventStream:
    """Server-Sent Events: one named `job` for each entry in a job's history, from now on.

    Connect again with `Last-Event-ID` to go on with none missed and none repeated. A block with
    only an `id` opens the stream, and keeps it alive every 15 seconds. Of a job whose history has
    been removed, only the last event is replayed, with `earlier_removed_at`."""
    states = filters.job_states(state or ())
    wanted, newest = await _read(
        request, lambda tx: (news.interest_in(tx, user, account, job, states), news.latest(tx))
    )
    if not (feed := feed_of(context_of(request))).has_room_for(caller.id):
        most = f"the most is {feed.room:,}, and half of that for one user"
        raise Throttled(f"Too many streams and waits are open: {most}.", retry_after_s=5)
    after = after if last_event_id is None else last_event_id
    # An id from before a restore may be ahead of every event.
    place = None if after is None else min(after, newest)
    watcher = _watcher(request, caller, inf if timeout_s is None else timeout_s)
    blocks = _blocks(request, watcher, wanted, place, newest)
    return EventStream(blocks, headers={"X-Accel-Buffering": "no"})  # or nginx would hold it back


async def wait_for_output(
    request: Request, caller: Caller, id: str, attempt: int | None, offset: int, timeout_s: float
) -> None:
    """Until its end is no longer at `offset`, or it is complete. Nothing tells of a change in the
    file that a job of Slurm's writes, so that is not waited for."""
    context = context_of(request)
    feed, watcher = feed_of(context), _watcher(request, caller, timeout_s)

    def is_quiet(tx: Tx) -> bool:
        found = output.open_output(tx, context.blobs, caller, id, attempt)
        return found.size_bytes == offset and not (found.complete or found.is_copied)

    if not (await _read(request, is_quiet) and feed.has_room_for(caller.id)):
        return
    watcher.job_id = job_id = await _read(request, lambda tx: int(lookup.find(tx, id).id))
    with context.listeners.listen(output.topic_of(job_id)) as woken, _watching(request, watcher):
        watcher.woken = woken  # by new bytes, as well as by the job's events
        await feed.ready(watcher)
        while not watcher.over and await _read(request, is_quiet):
            await watcher.sleep(asyncio.get_running_loop().time() + _RECHECK_S)
    if watcher.refusal:
        raise watcher.refusal


async def _blocks(
    request: Request, watcher: Watcher, wanted: Interest, place: int | None, newest: int
) -> AsyncIterator[str]:
    feed, clock = feed_of(context_of(request)), asyncio.get_running_loop().time
    closes_at, watcher.deadline, speak_at = watcher.deadline, inf, 0.0
    with _watching(request, watcher):
        await feed.ready(watcher)
        while not watcher.refusal and (through := feed.position) is not None:
            place = through if place is None else place
            if clock() >= speak_at:
                speak_at = clock() + KEEP_ALIVE_S
                yield _mark(place)
                continue
            if place >= newest and clock() >= closes_at:
                yield _mark(place)
                return
            if place >= through:
                await watcher.sleep(min(speak_at, closes_at if place >= newest else inf))
                continue
            if (recent := feed.since(place)) is not None:
                events = list(filter(wanted.covers, recent))
            else:
                through = min(through, place + _IDS_A_READ)
                past = partial(news.between, after=place, through=through, wanted=wanted)
                events = await _read(request, past)
            place = through
            if events:
                yield "".join(map(_block, events))


def _block(event: JobNews) -> str:
    # ASCII, because some clients take Unicode's own separators for the ends of lines.
    return f"id: {event.id}\nevent: job\ndata: {event.model_dump_json(ensure_ascii=True)}\n\n"


def _mark(place: int) -> str:
    """It moves the client's place past the events that its filter left out."""
    return f"id: {place}\n\n"


def _watcher(request: Request, caller: Caller, timeout_s: float) -> Watcher:
    return Watcher(caller.id, secret_of(request), asyncio.get_running_loop().time() + timeout_s)


@contextmanager
def _watching(request: Request, watcher: Watcher) -> Iterator[None]:
    async def notice_leaving() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        watcher.dismiss(Refusal("The caller has gone."))

    leaving = asyncio.create_task(notice_leaving())
    try:
        with feed_of(context_of(request)).watching(watcher):
            yield
    finally:
        leaving.cancel()


async def _read(request: Request, look: Callable[[Tx], Found]) -> Found:
    def read() -> Found:
        with context_of(request).database.read() as tx:
            return look(tx)

    return await to_thread.run_sync(read)
