"""Keeps a job out of the engine until the jobs that it depends on allow it.

A job can depend only on earlier ones, so there are no cycles.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import delete, select

from app.formats.dependencies import Condition, Dependency, parse_dependency
from app.jobs import states
from app.jobs.models import dependents, jobs, submissions
from app.jobs.states import Move
from app.platform import outbox
from app.platform.database import Record, Tx, chunks
from app.platform.isolation import isolating, readable_rows

_FACTS = select(
    jobs.c.id,
    jobs.c.label,
    jobs.c.submission_id,
    jobs.c.array_index,
    jobs.c.state,
    jobs.c.started_at,
    jobs.c.ended_at,
)


class _Verdict(NamedTuple):
    met: bool | None
    """None while it is still open."""
    why_not: str = ""
    not_before: datetime | None = None


_OPEN = _Verdict(None)


def subjects(dependency: Dependency | None, user_id: int, name: str) -> set[str]:
    """What must be watched for a new submission's sake."""
    conditions = dependency.conditions if dependency else ()
    return {f"job:{c.job_id}" if c.job_id else f"name:{user_id}:{name}" for c in conditions}


def unknown_jobs(tx: Tx, dependency: Dependency | None) -> list[str]:
    conditions = dependency.conditions if dependency else ()
    targets = _targets(tx, conditions)
    return [_label(each) for each in conditions if each.job_id and _label(each) not in targets]


def settle(tx: Tx, changed_job_ids: Collection[int]) -> None:
    """Frees, or cancels, the jobs whose dependency these changes have decided."""
    if not changed_job_ids or not states.any_dependents(tx):
        return
    watched: set[str] = set()
    due: set[int] = set()
    for some in chunks(changed_job_ids):
        for job in readable_rows(tx, select(jobs).where(jobs.c.id.in_(some)), jobs.c.id):
            watched |= {f"job:{job.id}", f"job:{job.submission_id}"}
            if job.state in states.ENDED:
                watched.add(f"name:{job.user_id}:{job.name}")
            if job.awaits_dependency and job.submission_id:
                due.add(job.submission_id)
    for names in chunks(watched):
        query = select(dependents.c.submission_id).where(dependents.c.subject.in_(names))
        due.update(tx.run(query).scalars())
    _, damaged = isolating(
        lambda ids: [_settle_submission(tx, each) for each in ids], sorted(due), undo=tx
    )
    reason = "Held because its dependency cannot be read. An admin can find the cause in the log."
    for some in chunks(damaged):
        stuck = select(jobs.c.id).where(jobs.c.submission_id.in_(some), jobs.c.awaits_dependency)
        moves = [Move(job_id, reason, {"reason": reason}) for job_id in tx.run(stuck).scalars()]
        states.transition(tx, moves, "held")


def _settle_submission(tx: Tx, submission_id: int) -> int:
    """Returns how many of its tasks still wait."""
    waiting = tx.run(
        select(jobs).where(
            jobs.c.submission_id == submission_id,
            jobs.c.awaits_dependency,
            jobs.c.state.in_(states.WAITING),
        )
    ).all()
    freed: dict[int, dict[str, Any]] = {}
    doomed: list[Move] = []
    if waiting:
        resolved = select(submissions.c.resolved).where(submissions.c.id == submission_id)
        dependency = parse_dependency(tx.run(resolved).scalar_one()["dependency"])
        targets = _targets(tx, dependency.conditions)
        each = [_verdicts(tx, condition, targets, waiting) for condition in dependency.conditions]
        for job, verdicts in zip(waiting, zip(*each, strict=True), strict=True):
            verdict = _combined(verdicts, any_of=dependency.any_of)
            if verdict.met:
                times = filter(None, (job.not_before, verdict.not_before))
                freed[job.id] = {"awaits_dependency": False, "not_before": max(times, default=None)}
            elif verdict.met is False:
                reason = f"Its dependency can never be met: {verdict.why_not}."
                doomed.append(Move(job.id, reason, {"reason": reason, "ended_at": tx.now}))
    tx.update_all(jobs, freed)
    outbox.post(tx, "job", freed)
    states.transition(tx, doomed, "cancelled")
    if not (left := len(waiting) - len(freed) - len(doomed)):
        tx.run(delete(dependents).where(dependents.c.submission_id == submission_id))
    return left


def _combined(verdicts: Sequence[_Verdict], *, any_of: bool) -> _Verdict:
    deciding = [verdict for verdict in verdicts if verdict.met is any_of]
    if deciding:
        return min(deciding, key=lambda each: (each.not_before is not None, each.not_before or 0))
    if any(verdict.met is None for verdict in verdicts):
        return _OPEN
    times = [verdict.not_before for verdict in verdicts if verdict.not_before]
    return verdicts[0]._replace(not_before=max(times, default=None))


def _verdicts(
    tx: Tx, condition: Condition, known: Mapping[str, Sequence[Record]], waiting: Sequence[Record]
) -> list[_Verdict]:
    """One for each waiting task of a submission."""
    first = waiting[0]
    if condition.job_id is None:
        namesake = select(jobs.c.id).where(
            jobs.c.user_id == first.user_id,
            jobs.c.name == first.name,
            jobs.c.id < first.submission_id,
            jobs.c.state.in_(states.ACTIVE),
        )
        return [_OPEN if tx.run(namesake.limit(1)).first() else _Verdict(True)] * len(waiting)
    targets = known.get(_label(condition)) if condition.job_id < first.submission_id else None
    if not targets:
        return [_Verdict(False, f"there is no job {_label(condition)}")] * len(waiting)
    whole = _verdict(condition, targets)
    if condition.kind != "aftercorr":
        return [whole] * len(waiting)
    twins = {target.array_index: _verdict(condition, [target]) for target in targets}
    return [twins.get(job.array_index, whole) for job in waiting]


def _verdict(condition: Condition, targets: Sequence[Record]) -> _Verdict:
    if condition.kind == "after":
        times = [target.started_at or target.ended_at for target in targets]
        if None in times:
            return _OPEN
        return _Verdict(True, not_before=max(times) + timedelta(minutes=condition.delay_min))
    failed = [each for each in targets if each.state in states.ENDED and each.state != "completed"]
    if failed and condition.kind in ("afterok", "aftercorr"):
        return _Verdict(False, f"job {failed[0].label} ended as {failed[0].state}")
    if any(target.state in states.ACTIVE for target in targets):
        return _OPEN
    if condition.kind == "afternotok" and not failed:
        return _Verdict(False, f"job {_label(condition)} succeeded")
    return _Verdict(True)


def _targets(tx: Tx, conditions: Sequence[Condition]) -> dict[str, list[Record]]:
    """The jobs that the conditions name, by each way of naming them."""
    found: dict[int, Record] = {}
    for ids in chunks({each.job_id for each in conditions if each.job_id}):
        query = _FACTS.where(jobs.c.id.in_(ids) | jobs.c.submission_id.in_(ids))
        found |= {row.id: row for row in tx.run(query)}
    named: dict[str, list[Record]] = {}
    for _, row in sorted(found.items()):
        for name in {row.label, str(row.id), str(row.submission_id)}:
            named.setdefault(name, []).append(row)
    return named


def _label(condition: Condition) -> str:
    task = "" if condition.array_index is None else f"_{condition.array_index}"
    return f"{condition.job_id}{task}"
