"""The three exchanges of `app.protocol`."""

import math
from functools import partial
from operator import attrgetter
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Path, Query, Request
from pydantic import BeforeValidator

from app import protocol
from app.api import agent_files
from app.api.access import Agent
from app.jobs import output
from app.platform.errors import Invalid, TooLarge
from app.platform.tables import MAX_ID
from app.platform.wakeups import agent_topic
from app.web.context import Ctx
from app.web.polling import await_news

router = APIRouter(include_in_schema=False)

_KINDS_OF_FACT = ("nodes", "attempts", "boots")
_MAX_LISTED = 1024
_MAX_NUMBER = 2**53


@router.post(protocol.WATCH_PATH)
async def watch(asked: protocol.Watch, agent: Agent, context: Ctx) -> protocol.Orders:
    _check_numbers(asked.revision, asked.wait_s)
    look = partial(context.look_for_orders, (agent, asked))
    wait_s = min(asked.wait_s, protocol.MAX_WAIT_S)
    return await await_news(context, agent_topic(agent.id), look, attrgetter("has_news"), wait_s)


def _few_enough(body: Any) -> Any:
    """Before Pydantic, which checks every item of a list and would count none."""
    if any(len(_list_at(body, kind)) > protocol.MAX_FACTS for kind in _KINDS_OF_FACT):
        raise TooLarge(f"A report may hold at most {protocol.MAX_FACTS:,} facts of each kind.")
    inner = [_list_at(body, "machine", "containment", "limits")]
    for fact in _list_at(body, "attempts"):
        inner += _list_at(fact, "reading", "gpus"), _list_at(fact, "reading", "processes")
    if max(map(len, inner)) > _MAX_LISTED:
        raise TooLarge(f"A list in a fact may hold at most {_MAX_LISTED:,} items.")
    return body


def _list_at(plain: Any, *names: str) -> list[Any]:
    for name in names:
        plain = plain.get(name) if isinstance(plain, dict) else None
    return plain if isinstance(plain, list) else []


Facts = Annotated[protocol.Report, BeforeValidator(_few_enough)]


@router.post(protocol.REPORT_PATH, status_code=204)
async def report(facts: Facts, agent: Agent, context: Ctx) -> None:
    of_nodes = (part for node in facts.nodes for part in (node.name, node.os, node.boot_id or ""))
    for text in (facts.boot_id, *of_nodes):
        if len(text) > 200 or not text.isprintable():
            raise Invalid("A name in the report is too long, or is not plain text.")
    _check_numbers(*(fact.order_id for fact in facts.boots))
    for fact in facts.attempts:
        _check_numbers(fact.attempt_id, fact.elapsed_s, fact.age_s, fact.exit_code, fact.pid)
        _check_numbers(fact.checkpoint_s)
        if usage := fact.usage:
            _check_numbers(*protocol.encode(usage).values())
        if fact.reading or fact.token_digest:
            _check_within([protocol.encode(fact.reading), fact.token_digest])
    _check_within(protocol.encode(facts.machine))
    await context.report((agent, facts))


@router.put(protocol.OUTPUT_PATH)
async def append_output(
    attempt_id: Annotated[int, Path(ge=1, le=MAX_ID)],
    offset: Annotated[int, Query(ge=0, le=MAX_ID)],
    request: Request,
    agent: Agent,
    context: Ctx,
) -> protocol.OutputReceipt:
    data = await request.body()
    if len(data) > protocol.MAX_CHUNK_BYTES:
        raise TooLarge(f"Send output in pieces of at most {protocol.MAX_CHUNK_BYTES:,} bytes.")

    def store() -> protocol.OutputReceipt:
        with context.database.read() as tx:
            wanted = output.destination(tx, agent, attempt_id)
        if wanted is None:
            return protocol.OutputReceipt(0, closed=True)
        receipt = output.append(context.blobs, wanted.key, offset, data)
        if wanted.topics:
            context.database.waker.send(wanted.topics)
        return receipt

    return await to_thread.run_sync(store)


router.include_router(agent_files.router)


def _check_within(plain: Any) -> None:
    if isinstance(plain, dict | list):
        for each in plain.values() if isinstance(plain, dict) else plain:
            _check_within(each)
    elif not isinstance(plain, str):
        _check_numbers(plain)
    elif len(plain) > protocol.MAX_MESSAGE_CHARS or not plain.isprintable():
        raise Invalid("A text in the report is too long, or is not plain text.")


def _check_numbers(*numbers: float | None) -> None:
    for number in numbers:
        if number is not None and (abs(number) > _MAX_NUMBER or math.isnan(number)):
            raise Invalid("A number in the request is out of range.")
