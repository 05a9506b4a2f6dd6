"""A job's own account of why it waits."""

from dataclasses import replace
from datetime import datetime, timedelta

from sqlalchemy import select

from app.engine import blockers
from app.engine.blockers import Blocker
from app.engine.changes import JobWaiting
from app.identity.models import accounts, users
from app.inventory import catalog
from app.inventory.slurm_link import SLURM
from app.jobs import dependencies, lookup, reasons, states
from app.jobs.models import jobs, submissions
from app.platform.database import Record, Tx
from app.scheduling import advice, notices, scene, slurm_waits
from app.scheduling.schemas import PriorityTerm, Why

_MAX_FOLLOWED = 100
_JOB = (
    select(jobs, users.c.name.label("user"), accounts.c.name.label("account"))
    .add_columns(submissions.c.throttle, submissions.c.resolved)
    .join(users, users.c.id == jobs.c.user_id)
    .join(accounts, accounts.c.id == jobs.c.account_id)
    .outerjoin(submissions, submissions.c.id == jobs.c.submission_id)
)


def explain(tx: Tx, reference: str) -> Why:
    """An array's id means its first task that still waits."""
    found = lookup.find(tx, reference)
    chosen = _JOB.where(jobs.c.id == found.id)
    if lookup.means_whole_array(found, reference):
        waits = jobs.c.state.in_(states.WAITING)
        chosen = _JOB.where(jobs.c.submission_id == found.id).order_by(~waits, jobs.c.id).limit(1)
    job = tx.run(chosen).one()
    why = Why(id=job.id, label=job.label, state=job.state, reason=job.reason or "")
    if job.source == SLURM and job.state in states.WAITING:
        slurm_waits.fill_in(tx, why, job)
    elif job.state == "held":
        why.blocker = "held"
    elif job.state != "pending":
        plain = "It has ended" if job.state in states.ENDED else "It has its nodes"
        why.reason = job.reason or f"{plain}, so it is not waiting."
    else:
        shape = lookup.shapes_by_key(tx, [job.shape_key])[job.shape_key]
        _fill_in(tx, why, job, reasons.as_waiting(job, shape, job.throttle))
    return why


def in_brief(tx: Tx, reference: str) -> Why:
    """For one of our own pending jobs: what the latest outlook says of it, with no pass."""
    job = tx.run(_JOB.where(jobs.c.id == lookup.find(tx, reference).id)).one()
    wait = reasons.of_pending(tx, [job], {job.submission_id: job}, just_stored=False)[job.id]
    labels = reasons.labels_for(tx, [wait.turn.blocker])
    return Why(
        **{name: getattr(job, name) for name in ("id", "label", "state")},
        reason=wait.reason,
        blocker=wait.turn.blocker.kind,
        blocking_jobs=list(labels.values()),
        estimated_start=wait.estimated_start,
        reserved=wait.turn.reserved,
    )


def _fill_in(tx: Tx, why: Why, job: Record, waiting: JobWaiting) -> None:
    ready_at = _Runs(tx).ready_at(job) if job.awaits_dependency else None
    if job.awaits_dependency:
        since = (ready_at or tx.now).timestamp()
        waiting = replace(waiting, since=since, not_before=max(since, waiting.not_before or 0))
    prospect = scene.prospect(tx, waiting)
    turn = prospect.turn(waiting)
    if job.awaits_dependency:
        blocker = Blocker("dependency", job.resolved["dependency"][:200])
        turn = turn._replace(
            start=turn.start if ready_at else None, blocker=blocker, reserved=False
        )
    else:
        why.advice = advice.for_job(tx, job, prospect, turn)
    labels = reasons.labels_for(tx, [turn.blocker])
    when, now = catalog.load(tx).moment, tx.now.timestamp()
    why.reason = blockers.sentence(turn.blocker, waiting.shape, labels, when, now=now)
    if prospect.grant:
        why.reason += f" It goes before other jobs, under {prospect.grant.title}."
    elif turn.blocker.kind not in ("emergency", "emergency_nodes"):
        why.reason += notices.so_far(tx, job.id)
    why.blocker = turn.blocker.kind
    why.blocking_jobs = [labels.get(each, str(each)) for each in turn.blocker.jobs]
    why.place = prospect.place if prospect.is_in_line else None
    why.terms = [
        PriorityTerm(name=name, factor=factor, weight=weight, points=round(factor * weight, 3))
        for name, factor, weight in prospect.terms
    ]
    why.priority = round(sum(term.points for term in why.terms), 3)
    why.estimated_start, why.reserved = reasons.start_of(turn, tx.now), turn.reserved


class _Runs:
    """When the jobs that others depend on should run, following a chain only so far."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._starts: dict[int, datetime | None] = {}

    def ready_at(self, job: Record) -> datetime | None:
        return dependencies.ready_at(self._tx, job, self._start, self._end)

    def _end(self, job: Record) -> datetime | None:
        start = self._start(job)
        return start + timedelta(seconds=job.time_limit_s) if start and job.time_limit_s else None

    def _start(self, job: Record) -> datetime | None:
        if job.id not in self._starts and len(self._starts) < _MAX_FOLLOWED:
            self._starts[job.id] = None
            self._starts[job.id] = self._foresee(job)
        return self._starts.get(job.id)

    def _foresee(self, job: Record) -> datetime | None:
        tx = self._tx
        if job.state in states.ON_NODES:
            started_at: datetime = job.started_at or tx.now
            return started_at
        if job.state == "held":
            return None
        if job.awaits_dependency:
            return self.ready_at(job)
        turn = reasons.load_outlook(tx).turns.get(job.id)
        return reasons.start_of(turn, tx.now) if turn else None
