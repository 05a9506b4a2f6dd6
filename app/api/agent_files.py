"""The exchanges of `app.protocol.files`."""

import math
from functools import partial
from operator import attrgetter
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import JSONResponse

from app import protocol
from app.api.access import Agent
from app.files import bundles, orders, staging
from app.files.bundles import BRIEFLY
from app.inventory.agents import AgentCaller
from app.platform.database import Record
from app.platform.errors import Invalid, NotFound
from app.platform.tables import MAX_ID
from app.protocol import PIECE_BYTES, FileAnswer, FileOrders, FileReceipt, FileWatch
from app.web.context import Context, Ctx
from app.web.polling import long_poll

router = APIRouter(include_in_schema=False)

Key = Annotated[str, Path(max_length=64)]
AttemptId = Annotated[int, Path(ge=1, le=MAX_ID)]
Offset = Annotated[int, Query(ge=0, le=2**53)]

_WAIT_S = 10.0
_BYTES = "application/octet-stream"


@router.post(protocol.FILE_WATCH_PATH)
async def watch(asked: FileWatch, agent: Agent, context: Ctx) -> FileOrders:
    def look() -> FileOrders:
        with context.database.read() as tx:
            return orders.orders_for(tx, agent, asked)

    wait_s = 0 if math.isnan(asked.wait_s) else min(asked.wait_s, protocol.MAX_WAIT_S)
    topic = orders.watch_topic(agent.id)
    return await long_poll(context, topic, look, lambda found: bool(found.orders), wait_s)


@router.post(protocol.FILE_ORDER_PATH)
def answer_order(key: Key, answer: FileAnswer, agent: Agent, context: Ctx) -> FileReceipt:
    with context.database.write() as tx:
        return orders.record_answer(tx, context.blobs, agent, key, answer)


@router.get(protocol.FILE_ORDER_PATH)
def take_piece(key: Key, agent: Agent, context: Ctx) -> Response:
    order = _order(context, agent, key)
    if order is None or order.body["kind"] != "write":
        raise NotFound("Nobody is waiting for that order.")
    with context.blobs.open(orders.piece_key(key, 0)) as piece:
        return Response(piece.read(), media_type=_BYTES)


@router.put(protocol.FILE_ORDER_PATH)
async def give_piece(
    key: Key, offset: Offset, request: Request, agent: Agent, context: Ctx
) -> FileReceipt:
    """Waits while the reader is too far behind, and then stores nothing if it still is."""
    data, find = await request.body(), partial(_order, context, agent, key)
    if (order := await to_thread.run_sync(find)) is None:
        return FileReceipt(closed=True)
    if order.bundle_id is not None:
        return await to_thread.run_sync(_add_to_copy, context, order, offset, data)
    number, astray = divmod(offset, PIECE_BYTES)
    if astray or not 0 < len(data) <= PIECE_BYTES:
        raise Invalid(f"Send the bytes in pieces of {PIECE_BYTES:,}.")

    def store() -> FileReceipt | None:
        if context.blobs.size(orders.piece_key(key, number - orders.PIECES_AHEAD)):
            return None
        context.blobs.put(orders.piece_key(key, number), data)
        context.database.waker.send({orders.order_topic(key)})
        if find() is None:  # the reader has gone, and has cleared up already
            context.blobs.delete_under(orders.pieces_key(key))
            return FileReceipt(closed=True)
        return FileReceipt(offset + len(data))

    stored = await long_poll(context, orders.order_topic(key), store, bool, _WAIT_S)
    return stored or FileReceipt(offset)


@router.get(protocol.STAGE_PATH)
async def take_inputs(
    attempt_id: AttemptId, agent: Agent, context: Ctx, offset: Offset | None = None
) -> Response:
    def find() -> staging.Staged:
        with context.database.read() as tx:
            return staging.find(tx, agent, attempt_id)

    def order_copies() -> None:
        with context.database.write() as tx:
            stale = staging.order_copies(tx, agent, attempt_id, context.settings.node_silence_s)
        context.blobs.delete(*stale)

    def look() -> protocol.Inputs:
        with context.database.read() as tx:
            return staging.inputs(tx, agent, attempt_id)

    staged = await to_thread.run_sync(find)
    if offset is not None:
        piece = await to_thread.run_sync(staging.read_inputs, context.blobs, staged, offset)
        return Response(piece, media_type=_BYTES)
    if staged.uncopied:
        await to_thread.run_sync(order_copies)
    inputs = await long_poll(context, orders.COPIES_TOPIC, look, attrgetter("ready"), _WAIT_S)
    return JSONResponse(protocol.encode(inputs))


@router.post(protocol.STAGE_PATH)
def declare_results(
    attempt_id: AttemptId, found: FileAnswer, agent: Agent, context: Ctx
) -> FileReceipt:
    with context.database.write() as tx:
        return staging.declare_results(tx, context.blobs, agent, attempt_id, found)


@router.put(protocol.STAGE_PATH)
async def give_results(
    attempt_id: AttemptId, offset: Offset, request: Request, agent: Agent, context: Ctx
) -> FileReceipt:
    data = await request.body()

    def store() -> FileReceipt:
        with context.database.read() as tx:
            staging.find(tx, agent, attempt_id)
            bundle = staging.results_of(tx, attempt_id)
        if bundle is None:
            raise NotFound("List the results first.")
        if (held := bundles.append(context.blobs, bundle, offset, data)) == bundle.size_bytes:
            with context.database.write() as tx:
                bundles.finish(tx, bundle)
        return FileReceipt(held)

    return await to_thread.run_sync(store)


def _order(context: Context, agent: AgentCaller, key: str) -> Record | None:
    with context.database.read() as tx:
        return orders.find(tx, key, agent)


def _add_to_copy(context: Context, order: Record, offset: int, data: bytes) -> FileReceipt:
    with context.database.read() as tx:
        bundle = bundles.find(tx, order.bundle_id, BRIEFLY)
        stale = order.expires_at < tx.now + orders.LIFE / 2
    held = bundles.append(context.blobs, bundle, offset, data)
    if stale or held == bundle.size_bytes:
        with context.database.write() as tx:
            orders.renew(tx, order.key)
            if held == bundle.size_bytes:
                bundles.finish(tx, bundle)
                orders.end_copy(tx, order)
    return FileReceipt(held)
