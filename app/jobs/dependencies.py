"""Keeps a job out of the engine until the jobs that it depends on allow it.

A new job can depend only on earlier ones, so only a change could make a cycle, and that is refused.
"""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Select, delete, select, update

from app.formats.dependencies import Condition, Dependency, parse_dependency
from app.formats.errors import FormatError
from app.jobs import states
from app.jobs.models import dependents, jobs, submissions
from app.jobs.states import Move
from app.platform import counters, outbox
from app.platform.database import Record, Tx, chunks
from app.platform.errors import Invalid
from app.platform.isolation import isolating, readable_rows

_FACTS = select(
    jobs.c.id,
    jobs.c.label,
    jobs.c.submission_id,
    jobs.c.array_index,
    jobs.c.state,
    jobs.c.started_at,
    jobs.c.ended_at,
    *jobs.c["user_id", "name", "awaits_dependency", "time_limit_s"],
)
_MAX_FORESEEN = 20

Foresight = Callable[[Record], datetime | None]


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


def replace(tx: Tx, waiting: Sequence[Record], text: str | None) -> None:
    """Gives the waiting jobs of a submission another dependency, or none."""
    job = waiting[0]
    try:
        dependency = parse_dependency(text) if text and text != "0" else None
    except FormatError as error:
        raise Invalid(str(error), field="dependency") from None
    for label in unknown_jobs(tx, dependency):
        raise Invalid(f"There is no job {label} to wait for.", field="dependency")
    if dependency:
        _refuse_cycle(tx, job, dependency, "dependency")
    its = submissions.c.id == job.submission_id
    resolved = tx.run(select(submissions.c.resolved).where(its)).scalar_one()
    resolved["dependency"] = dependency and str(dependency)
    horizon = counters.current(tx, "job") + 1
    tx.run(update(submissions).where(its).values(resolved=resolved, dependency_horizon=horizon))
    tx.run(delete(dependents).where(dependents.c.submission_id == job.submission_id))
    watched = subjects(dependency, job.user_id, job.name)
    tx.insert_all(dependents, [{"subject": s, "submission_id": job.submission_id} for s in watched])
    values = {"awaits_dependency": True} if dependency else _free(tx)
    tx.update_all(jobs, {t.id: values for t in waiting if dependency or t.awaits_dependency})


def follow_renaming(tx: Tx, renamed: Sequence[Record], old_names: Collection[str]) -> None:
    """A singleton waits by name, so a new name changes who waits for whom."""
    if job := next((each for each in renamed if each.awaits_dependency), None):
        dependency, _ = _stored(tx, job.submission_id)
        _refuse_cycle(tx, job, dependency, "name")
        its = select(dependents.c.subject).where(dependents.c.submission_id == job.submission_id)
        new = subjects(dependency, job.user_id, job.name) - set(tx.run(its).scalars())
        tx.insert_all(dependents, [{"subject": s, "submission_id": job.submission_id} for s in new])
    for names in chunks(f"name:{renamed[0].user_id}:{name}" for name in old_names):
        watching = select(dependents.c.submission_id).where(dependents.c.subject.in_(names))
        query = select(jobs.c.id).where(
            jobs.c.submission_id.in_(watching), jobs.c.awaits_dependency
        )
        outbox.post(tx, "job", tx.run(query).scalars().all())


def rival_of_singleton(tx: Tx, job: Record) -> Record | None:
    """For a singleton that has ended: a namesake that would not wait if it came back."""
    its = select(submissions.c.resolved).where(submissions.c.id == job.submission_id)
    text = tx.run(its).scalar_one().get("dependency")
    if not text or all(each.job_id for each in parse_dependency(text).conditions):
        return None
    others = _FACTS.where(
        jobs.c.user_id == job.user_id,
        jobs.c.name == job.name,
        jobs.c.submission_id != job.submission_id,
        jobs.c.state.in_(states.ACTIVE),
        ~jobs.c.awaits_dependency | (jobs.c.id < job.submission_id),
    )
    return tx.run(others.order_by(jobs.c.id).limit(1)).first()


def ready_at(tx: Tx, job: Record, start_of: Foresight, end_of: Foresight) -> datetime | None:
    """When a job's dependency should be met, given when each of the others should start and end."""
    dependency, _ = _stored(tx, job.submission_id)
    moments = []
    for condition in dependency.conditions:
        others = _awaited(tx, job, [condition])
        twins = [each for each in others if each.array_index == job.array_index]
        # The last task of an array is the last to start.
        chosen = twins if condition.kind == "aftercorr" and twins else others[-_MAX_FORESEEN:]
        times = [*map(start_of if condition.kind == "after" else end_of, chosen)]
        last = max(filter(None, times), default=tx.now) + timedelta(minutes=condition.delay_min)
        moments.append(None if None in times else max(last, tx.now))
    if dependency.any_of:
        return min(filter(None, moments), default=None)
    return None if None in moments else max(filter(None, moments))


def _refuse_cycle(tx: Tx, job: Record, dependency: Dependency, field: str) -> None:
    if cycle := _cycle(tx, job, dependency):
        raise Invalid(
            f"That makes a cycle, so none of them could start: job {' waits for '.join(cycle)}.",
            field=field,
        )


def _cycle(tx: Tx, job: Record, dependency: Dependency) -> list[str]:
    """The labels along a way from the job back to itself, if there is one."""
    paths = deque([(job, dependency, [str(job.submission_id)])])
    seen: set[int] = set()
    while paths:
        waiter, awaited, path = paths.popleft()
        for other in _awaited(tx, waiter, awaited.conditions):
            if other.submission_id == job.submission_id:
                return [*path, path[0]]
            if other.awaits_dependency and other.submission_id not in seen:
                seen.add(other.submission_id)
                theirs, _ = _stored(tx, other.submission_id)
                paths.append((other, theirs, [*path, str(other.submission_id)]))
    return []


def _awaited(tx: Tx, job: Record, conditions: Sequence[Condition]) -> list[Record]:
    """The jobs that have not ended, among those that the conditions name."""
    named = _targets(tx, conditions)
    found = [each for c in conditions if c.job_id for each in named.get(_label(c), ())]
    if any(condition.job_id is None for condition in conditions):
        found += tx.run(_namesakes(job).order_by(jobs.c.id))
    return [each for each in found if each.state in states.ACTIVE]


def _namesakes(job: Record) -> Select[*tuple[Any, ...]]:
    return _FACTS.where(
        jobs.c.user_id == job.user_id,
        jobs.c.name == job.name,
        jobs.c.id < job.submission_id,
        jobs.c.state.in_(states.ACTIVE),
    )


def _stored(tx: Tx, submission_id: int) -> tuple[Dependency, int]:
    """A submission's dependency, and the id below which it may name jobs."""
    query = select(submissions.c.resolved, submissions.c.dependency_horizon)
    resolved, horizon = tx.run(query.where(submissions.c.id == submission_id)).one()
    return parse_dependency(resolved["dependency"]), horizon or submission_id


def _free(tx: Tx) -> dict[str, Any]:
    return {"awaits_dependency": False, "eligible_at": tx.now, "entered_at": None}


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
        dependency, horizon = _stored(tx, submission_id)
        targets = _targets(tx, [c for c in dependency.conditions if (c.job_id or 0) < horizon])
        each = [_verdicts(tx, condition, targets, waiting) for condition in dependency.conditions]
        for job, verdicts in zip(waiting, zip(*each, strict=True), strict=True):
            verdict = _combined(verdicts, any_of=dependency.any_of)
            if verdict.met:
                times = filter(None, (job.not_before, verdict.not_before))
                freed[job.id] = _free(tx) | {"not_before": max(times, default=None)}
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
        namesake = tx.run(_namesakes(first).limit(1)).first()
        return [_OPEN if namesake else _Verdict(True)] * len(waiting)
    targets = known.get(_label(condition))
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
