"""Why a job waits in Slurm: Slurm's own reason, priority and estimate."""

from datetime import UTC, datetime

from sqlalchemy import func, or_, select

from app.formats.slurm_reasons import reason_of
from app.inventory import slurm_link
from app.jobs import lookup
from app.jobs.models import jobs
from app.jobs.slurm_models import slurm_jobs
from app.platform.database import Record, Tx
from app.scheduling.schemas import PriorityTerm, Why

_WEIGHTS = {"size": "jobsize", "association": "assoc"}
_IN_LINE = ("resources", "priority", "next_pass")


def fill_in(tx: Tx, why: Why, job: Record) -> None:
    seen = tx.run(select(slurm_jobs).where(slurm_jobs.c.id == job.id)).first()
    why.blocker = "held" if job.state == "held" else reason_of((seen and seen.code) or "None")[0]
    if seen is None or seen.priority is None or job.state == "held":
        return
    why.priority = seen.priority
    if seen.estimate_s:
        why.estimated_start = max(datetime.fromtimestamp(seen.estimate_s, UTC), tx.now)
    config = slurm_link.fact(tx, "config") or {}
    points = dict(seen.terms or {})
    for name, each in points.items():
        weight = int(config.get(f"priorityweight{_WEIGHTS.get(name, name)}", 0)) or each
        why.terms.append(PriorityTerm(name=name, factor=each / weight, weight=weight, points=each))
    if points and (rest := seen.priority - sum(points.values())):
        why.terms.append(PriorityTerm(name="other", factor=rest, weight=1, points=rest))
    if why.blocker in _IN_LINE:
        why.place = 1 + _ahead(tx, job, seen)


def _ahead(tx: Tx, job: Record, seen: Record) -> int:
    theirs = slurm_jobs.c.priority
    before = (theirs > seen.priority) | ((theirs == seen.priority) & (jobs.c.id < job.id))
    beside = or_(*map(lookup.in_partition, job.partition.split(",")))
    query = select(func.count()).select_from(slurm_jobs.join(jobs))
    ready = slurm_jobs.c.code.in_(("Resources", "Priority", "None"))
    count: int = tx.run(query.where(slurm_jobs.c.watched, ready, before, beside)).scalar_one()
    return count
