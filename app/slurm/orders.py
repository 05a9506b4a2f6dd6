"""Carries out the open orders: each user's in turn, and several users' at once."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import ColumnElement, select

from app.formats.errors import FormatError
from app.identity.models import users
from app.inventory import slurm_link
from app.jobs import slurm_orders as order_service
from app.jobs.models import jobs
from app.jobs.slurm_models import slurm_jobs, slurm_orders
from app.platform.database import OUTAGES, Database, Record, Tx
from app.platform.runtime import Runtime
from app.slurm import copying, following, pushing
from app.slurm.commands import Commands, Outage, SlurmError
from app.slurm.submitting import Handover

_AT_ONCE = 4
_OPEN = (
    select(slurm_orders, jobs.c.user_id)
    .outerjoin(jobs, jobs.c.id == slurm_orders.c.job_id)
    .where(slurm_orders.c.open)
    .order_by(slurm_orders.c.id)
)
_JOB = (
    select(jobs, *slurm_jobs.c["number", "unix_name", "details", "raw_id", "restarts"])
    .add_columns(users.c.unix_name.label("owner"))
    .outerjoin(slurm_jobs)
    .join(users, users.c.id == jobs.c.user_id)
)
_TOO_LATE = re.compile("already (finished|completing)|no longer pending|Invalid job id")

log = logging.getLogger(__name__)


def any_open(tx: Tx) -> bool:
    return tx.run(_OPEN.limit(1)).first() is not None


def carry_out(database: Database, commands: Commands) -> None:
    def one(order: Record) -> None:
        if order.kind == "submit":
            Handover(database, commands, order).carry_out()
        elif order.kind == "policy":
            pushing.carry_out(database, commands, order)
        elif job := _owned(database, order):
            _control(database, commands, order, job)

    _for_each(database, slurm_orders.c.kind != "read", one)


def copy_output(runtime: Runtime, commands: Commands) -> None:
    """A task of its own, so that a slow file system holds up no submission."""

    def one(order: Record) -> None:
        if job := _owned(runtime.database, order):
            copying.copy(runtime, commands, order, job)

    _for_each(runtime.database, slurm_orders.c.kind == "read", one)


def _for_each(
    database: Database, chosen: ColumnElement[bool], work: Callable[[Record], None]
) -> None:
    def in_turn(some: Sequence[Record]) -> None:
        for order in some:
            try:
                work(order)
            except Outage:
                return  # the sweep asks again
            except OUTAGES:
                raise
            except Exception as error:
                if not isinstance(error, SlurmError | FormatError):
                    log.exception("Order %d for Slurm failed.", order.id)
                if order.kind != "submit":  # which Slurm may have, so it is never given up
                    with database.write() as tx:
                        order_service.close(tx, order.id, str(error))

    by_user: dict[int | None, list[Record]] = defaultdict(list)
    with database.read() as tx:
        for order in tx.run(_OPEN.where(chosen)):
            by_user[order.user_id].append(order)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(in_turn, by_user.values()))


def _owned(database: Database, order: Record) -> Record | None:
    """The job, once Slurm has it. Raises unless the worker may act as its owner."""
    with database.read() as tx:
        job = tx.run(_JOB.where(jobs.c.id == order.job_id)).first()
        allowed = slurm_link.allows(tx, "jobs")
    if job is None or job.number is None:
        if job is None or job.ended_at:
            with database.write() as tx:
                order_service.close(tx, order.id)
        return None
    if not allowed:
        raise SlurmError("Fairgate may no longer act on jobs in Slurm.")
    if job.owner != job.unix_name:
        raise SlurmError(
            f"In Slurm the job is {job.unix_name}'s, and its owner here does not have that Unix "
            "name. An admin can set it with `fairgate user change`."
        )
    return job


def _control(database: Database, commands: Commands, order: Record, job: Record) -> None:
    target = job.label.partition(":")[2]
    target = target.partition("_")[0] if order.body["whole"] else target
    try:
        commands.as_owner(job.unix_name, "control", action=order.kind, job=target)
    except SlurmError as error:
        # Some tasks of an array may have ended or started, and an order may be carried out twice.
        lines = [line for line in str(error).splitlines() if not line.startswith("slurm_")]
        if not lines or not all(map(_TOO_LATE.search, lines)):
            raise
    listing = following.list_one(database, commands, job.number)
    with database.write() as tx:
        following.record_one(tx, listing, job.number)
        following.settle_missing(tx, listing, unbroken=order.kind == "cancel", accounted_for=False)
        order_service.close(tx, order.id)
