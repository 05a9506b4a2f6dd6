"""A grant in one of Slurm's partitions, whose queue the engine cannot play forward."""

from dataclasses import replace

from sqlalchemy import select

from app.emergencies import hardware
from app.emergencies.schemas import EmergencyView, Outcome, Preview
from app.engine.changes import JobRunning
from app.engine.model import NO_END, Grant
from app.engine.state import State
from app.formats import hostlist
from app.inventory import catalog
from app.inventory.slurm_link import SLURM
from app.jobs import holdings
from app.jobs.models import attempts, jobs
from app.platform.database import Tx
from app.platform.errors import Conflict
from app.policy import versions
from app.scheduling import feed

NO_PREEMPTION = "That partition is Slurm's, which stops no job on request. Grant another kind."
_UNKNOWN = "Not known, since Slurm's queue cannot be played forward here."
_APPLIED = "It takes effect once an admin applies it, on the Slurm page."
_RUNNING = (
    select(*attempts.c["id", "job_id", "started_at"], jobs.c.time_limit_s)
    .join(jobs, jobs.c.id == attempts.c.job_id)
    .where(attempts.c.live, jobs.c.source == SLURM)
)


def covers(tx: Tx, grant: Grant) -> bool:
    site = catalog.load(tx)
    theirs = [each.name for each in site.partitions_of(SLURM)]
    if grant.partition:
        return grant.partition in theirs
    return bool(theirs) and not site.partitions_of("fairgate")


def state_of(tx: Tx) -> State:
    """With Slurm's running jobs, so that the nodes which free soonest are reserved."""
    state, rows = State(), tx.run(_RUNNING).all()
    for change in feed.everything(tx):
        state.apply(change)
    held = holdings.of_attempts(tx, [row.id for row in rows])
    for row in rows:
        ends_at = row.started_at.timestamp() + row.time_limit_s if row.time_limit_s else NO_END
        state.apply(JobRunning(row.job_id, tuple(held.get(row.id, ())), ends_at=ends_at))
    return state


def preview(tx: Tx, asked: EmergencyView, grant: Grant) -> Preview:
    rules = versions.in_force(tx).policy.emergencies
    boost = Outcome(kind="boost", summary=_APPLIED)
    try:
        wanted = replace(grant, kind="reservation")
        nodes = hardware.as_reservation(state_of(tx), versions.rules_in_force(tx), wanted).nodes
        reservation = Outcome(kind="reservation", summary=_APPLIED, nodes=hostlist.fold(nodes))
    except Conflict as refusal:
        reservation = Outcome(kind="reservation", summary=refusal.message, obstacle=refusal.message)
    boost.surcharge_percent = rules.surcharge_percent("boost")
    reservation.surcharge_percent = rules.surcharge_percent("reservation")
    preemption = Outcome(kind="preemption", summary=NO_PREEMPTION, obstacle=NO_PREEMPTION)
    return Preview(
        deadline=asked.deadline,
        work_jobs=0,
        resolution_s=0,
        is_played=False,
        without=Outcome(kind=None, summary=_UNKNOWN),
        grants=[boost, reservation, preemption],
        mildest=None,
    )
