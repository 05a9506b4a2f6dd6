"""Lets a request wait a little for the Slurm worker, so that it can answer with what Slurm said.

If Slurm is slow or away, the order stays open, and the request answers with things as they stand.
"""

from collections.abc import Callable
from math import inf
from typing import TypeVar

from anyio import to_thread

from app.identity.caller import Caller
from app.inventory import slurm_link
from app.jobs import slurm_orders, views
from app.jobs.judging import Submit
from app.jobs.schemas import JobView
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Invalid, Refusal
from app.slurm import pushing, waiting
from app.slurm.schemas import Applied, Chosen
from app.web.context import Context, Unverified
from app.web.polling import long_poll

Found = TypeVar("Found")
Action = Callable[[Tx, Caller, str], int | None]

_RECHECK_S = 1


async def submit(context: Context, asked: Submit | Unverified) -> JobView:
    """For any partition."""
    job = await context.store(asked)
    if job.source != slurm_link.SLURM:
        return job
    order = await _read(context, lambda tx: slurm_orders.latest(tx, job.id, "submit"))
    if order is None:
        return job
    ended = await _settled(context, order.id)
    if ended.error and await _write(context, lambda tx: waiting.withdraw_refused(tx, ended)):
        raise Invalid(f"{slurm_orders.REFUSED}\n{ended.error}")
    # Only its owner can have sent this request.
    return await _read(context, lambda tx: views.as_its_owner_sees(tx, job.id))


async def act(context: Context, caller: Caller, reference: str, action: Action) -> JobView:
    """On any job."""

    def begin(tx: Tx) -> tuple[int | None, JobView]:
        return action(tx, caller, reference), views.get_job(tx, caller, reference)

    order_id, job = await _write(context, begin)
    if order_id is None:
        return job
    if error := (await _settled(context, order_id)).error:
        raise Conflict(f"Slurm refused that.\n{error}")
    same = str(job.id) if job.array_states or job.array_id is None else reference
    return await _read(context, lambda tx: views.get_job(tx, caller, same))


async def fetch_output(
    context: Context, caller: Caller, reference: str, wait_s: float = inf
) -> Refusal | None:
    """Has the worker copy what is new of a Slurm job's output. Returns why it may not, if so."""
    job = await _read(context, lambda tx: waiting.stale_output(tx, caller, reference))
    if job is None:
        return None
    try:
        await _read(context, lambda tx: slurm_link.require(tx, "jobs"))
    except Refusal as refusal:
        return refusal
    order_id = await _write(context, lambda tx: slurm_orders.fetch_output(tx, job))
    error = (await _settled(context, order_id, wait_s)).error
    return Conflict(error) if error else None


async def apply(context: Context, caller: Caller, chosen: Chosen) -> Applied:
    def begin(tx: Tx) -> tuple[int, Applied]:
        order_id = pushing.ask(tx, caller, chosen)
        return order_id, pushing.outcome(tx, order_id)

    order_id, asked = await _write(context, begin)
    if not await _read(context, waiting.patience_s):
        return asked
    await _settled(context, order_id)
    return await _read(context, lambda tx: pushing.outcome(tx, order_id))


async def _settled(context: Context, order_id: int, most_s: float = inf) -> Record:
    def look() -> Record:
        with context.database.read() as tx:
            return waiting.order(tx, order_id)

    wait_s = min(most_s, await _read(context, waiting.patience_s))
    topic = slurm_orders.topic(order_id)
    return await long_poll(context, topic, look, lambda row: not row.open, wait_s, _RECHECK_S)


async def _read(context: Context, look: Callable[[Tx], Found]) -> Found:
    def run() -> Found:
        with context.database.read() as tx:
            return look(tx)

    return await to_thread.run_sync(run)


async def _write(context: Context, change: Callable[[Tx], Found]) -> Found:
    def run() -> Found:
        with context.database.write() as tx:
            return change(tx)

    return await to_thread.run_sync(run)
