"""What a request needs of an order that it waits for."""

from datetime import timedelta

from sqlalchemy import delete, select

from app.identity.caller import Caller
from app.inventory import catalog, slurm_link
from app.inventory.nodes import QUEUE_LOCK
from app.jobs import lookup
from app.jobs import slurm_orders as order_service
from app.jobs.models import job_events, jobs, submissions
from app.jobs.slurm_models import slurm_orders
from app.platform.database import Record, Tx
from app.slurm import views

WAIT_S = 15


def order(tx: Tx, order_id: int) -> Record:
    return tx.run(select(slurm_orders).where(slurm_orders.c.id == order_id)).one()


def patience_s(tx: Tx) -> float:
    """None is spent on a Slurm that is known to be away."""
    return 0 if views.freshness(tx).stale else WAIT_S


def withdraw_refused(tx: Tx, refused: Record) -> bool:
    """As for any partition, a job that is refused to the caller's face leaves nothing behind.

    Returns False for one whose submitter has been told its id.
    """
    if tx.now - refused.created_at > timedelta(seconds=WAIT_S + 1):
        return False
    tx.lock(QUEUE_LOCK)
    its = jobs.c.submission_id == refused.job_id
    tx.run(delete(job_events).where(job_events.c.job_id.in_(select(jobs.c.id).where(its))))
    tx.run(delete(jobs).where(its))
    tx.run(delete(submissions).where(submissions.c.id == refused.job_id))
    return True


def stale_output(tx: Tx, caller: Caller, reference: str) -> Record | None:
    """The job, if it is Slurm's, the caller may read it, and its file is worth another look."""
    if not catalog.load(tx).attached:
        return None
    job = lookup.find(tx, reference)
    if job.source != slurm_link.SLURM or not lookup.may_read_private(caller, job.user_id):
        return None
    return job if order_service.output_is_stale(tx, job) else None
