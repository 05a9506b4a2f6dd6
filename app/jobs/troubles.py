"""A user's own jobs that need them to do something. An array counts once."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import ColumnElement, func, literal, select

from app.formats import units
from app.identity.caller import Caller
from app.identity.models import accounts
from app.jobs import again, lookup, reasons, states, use
from app.jobs.models import OWN_SOURCE, jobs, submissions
from app.jobs.slurm_models import slurm_jobs
from app.platform.database import Record, Tx
from app.platform.isolation import isolating, readable_rows

LATELY = timedelta(days=3)
NEARLY = 0.9

_MOST_OF_A_KIND = 5
_MOST_LOOKED_AT = 200
_LEAST_WARNED_LIMIT_S = 600
_ENDINGS = {
    "failed": "failed",
    "timeout": "ran out of time",
    "out_of_memory": "ran out of memory",
    "node_failed": "lost a node",
}
# Waiting does not cure these: somebody must change the job, or the site.
_LASTING = {"over_limit", "over_license", "reservation_gone", "suspended", "closed", "expired"} | {
    *("denied", "no_qos", "qos_time", "partition_time", "floor", "pinned", "unavailable")
}
_LASTING_IN_SLURM = (
    *("DependencyNeverSatisfied", "PartitionTimeLimit", "PartitionNodeLimit", "PartitionConfig"),
    *("BadConstraints", "InvalidAccount", "InvalidQOS", "AccountNotAllowed", "QOSNotAllowed"),
    *("QOSMaxWallDurationPerJobLimit", "AssocMaxWallDurationPerJobLimit"),
)


class Attention(BaseModel):
    kind: Literal[
        "failed", "timeout", "out_of_memory", "node_failed", "held", "stuck", "time_limit",
        "idle_gpus", "budget", "quota", "approvals",
    ]  # fmt: skip
    title: str
    detail: str | None = None
    job: str | None = None
    """A job's label, or an array's id."""
    account: str | None = None
    page: str
    action: str | None = None
    action_page: str | None = None


def of_user(tx: Tx, caller: Caller) -> list[Attention]:
    """What can still be saved comes first."""
    idle = [
        Attention(
            kind="idle_gpus",
            title=f"Your job {label} is not using a GPU.",
            detail=warning,
            job=label,
            page=f"/jobs/{label}",
        )
        for label, warning in use.idle_gpus(tx, caller)
    ]
    held = [
        _about(row, "held", "is held", "are held", row.reason)
        for row in _latest(tx, caller, _MOST_OF_A_KIND, jobs.c.state == "held")
    ]
    return [*_near_limit(tx, caller), *idle, *_stuck(tx, caller), *_failed(tx, caller), *held]


def _latest(
    tx: Tx, caller: Caller, most: int, *conditions: ColumnElement[bool]
) -> Sequence[Record]:
    """The last such job of each submission and state, with how many `tasks` it stands for."""
    last = func.max(jobs.c.id).label("last")
    groups = (
        select(last, func.count().label("tasks"))
        .where(jobs.c.user_id == caller.id, *conditions)
        .group_by(func.coalesce(jobs.c.submission_id, jobs.c.id), jobs.c.state)
        .order_by(last.desc())
        .limit(most)
        .subquery()
    )
    names = (accounts.c.name.label("account"), literal(caller.name).label("user"))
    joined = (
        jobs.join(groups, groups.c.last == jobs.c.id)
        .join(accounts, accounts.c.id == jobs.c.account_id)
        .outerjoin(submissions, submissions.c.id == jobs.c.submission_id)
    )
    query = select(jobs, groups.c.tasks, submissions.c.throttle, *names).select_from(joined)
    return readable_rows(tx, query.order_by(jobs.c.id.desc()), jobs.c.id)


def _reference(row: Record) -> str:
    if row.tasks > 1:
        return str(row.submission_id)
    return str(row.label if row.source == OWN_SOURCE or row.array_index is not None else row.id)


def _about(row: Record, kind: str, one: str, several: str, detail: str | None) -> Attention:
    title, page = f"{row.name} (job {row.label}) {one}.", f"/jobs/{_reference(row)}"
    if row.tasks > 1:
        title = f"{row.tasks:,} tasks of {row.name} {several}."
        page = f"/jobs?array_id={row.submission_id}&state={row.state}"
    facts = {"job": _reference(row), "account": row.account, "detail": detail}
    return Attention.model_validate({"kind": kind, "title": title, "page": page} | facts)


def _near_limit(tx: Tx, caller: Caller) -> Iterator[Attention]:
    query = select(*jobs.c["id", "started_at", "time_limit_s"]).where(
        jobs.c.state == "running",
        jobs.c.user_id == caller.id,
        jobs.c.time_limit_s >= _LEAST_WARNED_LIMIT_S,
        jobs.c.started_at <= tx.now - timedelta(seconds=NEARLY * _LEAST_WARNED_LIMIT_S),
    )
    left_s = {
        row.id: left
        for row in tx.run(query.order_by(jobs.c.started_at).limit(5 * _MOST_LOOKED_AT))
        if (left := row.time_limit_s - (tx.now - row.started_at).total_seconds())
        <= (1 - NEARLY) * row.time_limit_s
    }
    for row in _latest(tx, caller, _MOST_OF_A_KIND, jobs.c.id.in_(left_s)) if left_s else ():
        left = units.human_duration(max(round(left_s[row.id] / 60), 1) * 60)
        detail = f"About {left} of {units.human_duration(row.time_limit_s)} is left."
        found = _about(row, "time_limit", "is near its time limit", "are near their limit", detail)
        if row.source == OWN_SOURCE:
            found.action, found.action_page = "Change time limit", f"/jobs/{found.job}/change"
        yield found


def _stuck(tx: Tx, caller: Caller) -> list[Attention]:
    def sentences(some: Sequence[Record]) -> list[tuple[int, str]]:
        outlook = reasons.load_outlook(tx)
        shapes = lookup.shapes_by_key(tx, (row.shape_key for row in some))
        turns = (
            (row, outlook.turn_of(reasons.as_waiting(row, shapes[row.shape_key], row.throttle)))
            for row in some
        )
        lasting = [row for row, turn in turns if turn.blocker.kind in _LASTING]
        asked = {row.submission_id: row for row in lasting}
        waits = reasons.of_pending(tx, lasting, asked, just_stored=False)
        return [(job_id, wait.reason) for job_id, wait in waits.items()]

    due = jobs.c.not_before.is_(None) | (jobs.c.not_before <= tx.now)
    pending = _latest(tx, caller, _MOST_LOOKED_AT, jobs.c.state == "pending", due)
    own = [row for row in pending if row.source == OWN_SOURCE and not row.awaits_dependency]
    why = dict(isolating(sentences, own)[0]) if own else {}
    if slurms := {row.id: row.reason for row in pending if row.source != OWN_SOURCE}:
        barred = (slurm_jobs.c.id.in_(slurms), slurm_jobs.c.code.in_(_LASTING_IN_SLURM))
        why |= {each: slurms[each] for (each,) in tx.run(select(slurm_jobs.c.id).where(*barred))}
    return [
        _about(row, "stuck", "cannot start as it is", "cannot start as they are", why[row.id])
        for row in pending
        if row.id in why
    ][:_MOST_OF_A_KIND]


def _failed(tx: Tx, caller: Caller) -> Iterator[Attention]:
    """A failure is taken as dealt with once its owner has submitted a job of the same name."""
    lately = (jobs.c.state.in_(states.FAILED), jobs.c.ended_at >= tx.now - LATELY)
    if not (failed := _latest(tx, caller, 10 * _MOST_OF_A_KIND, *lately)):
        return
    namesakes = select(jobs.c.name, func.max(jobs.c.submitted_at)).where(
        jobs.c.user_id == caller.id,
        jobs.c.id > failed[-1].id,
        jobs.c.name.in_({row.name for row in failed}),
    )
    since = dict(tx.run(namesakes.group_by(jobs.c.name)).all())
    left = [row for row in failed if row.name not in since or since[row.name] <= row.ended_at]
    for row in left[:_MOST_OF_A_KIND]:
        found = _about(row, row.state, _ENDINGS[row.state], _ENDINGS[row.state], row.reason)
        if row.state in again.CORRECTABLE and again.has_script(tx, row.id):
            found.action = f"Run again with more {'time' if row.state == 'timeout' else 'memory'}"
            found.action_page = f"/jobs/new?again={found.job}"
        yield found
