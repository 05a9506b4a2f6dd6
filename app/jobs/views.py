"""Reads jobs. Everyone signed in sees the queue; private fields are for the owner and admins."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, func, literal, select

from app.engine.model import Allocation
from app.engine.outlook import Outlook, explain
from app.identity.caller import Caller
from app.identity.models import accounts, users
from app.inventory import site
from app.jobs import holdings, lookup, states
from app.jobs.environment import task_count
from app.jobs.models import attempts, job_events, jobs, last_pass, submissions
from app.jobs.schemas import (
    PRIVATE_FIELDS,
    AllocationView,
    AttemptView,
    EventView,
    JobFilter,
    JobView,
)
from app.platform.bulk import among
from app.platform.database import Record, Tx
from app.platform.errors import NotFound
from app.platform.isolation import isolating, readable_rows
from app.platform.schemas import Page, number_cursor, page_of

_JOBS = (
    select(
        jobs,
        users.c.name.label("user"),
        accounts.c.name.label("account"),
        attempts.c.mock,
        attempts.c.gpu_type,
        attempts.c.launch_error,
    )
    .join(users, users.c.id == jobs.c.user_id)
    .join(accounts, accounts.c.id == jobs.c.account_id)
    .outerjoin(attempts, attempts.c.id == jobs.c.attempt_id)
)
ROW_COLUMNS = tuple(_JOBS.selected_columns.keys())
_BY_ID = _JOBS.where(among(jobs.c.id))
_ASKED = select(submissions.c.id, submissions.c.resolved, submissions.c.warnings).where(
    among(submissions.c.id)
)
_LABELS = select(jobs.c.id, jobs.c.label).where(among(jobs.c.id))
_OUTLOOK = select(last_pass.c.outlook)
_OWN_COLUMNS = (
    *("id", "label", "name", "user", "account", "partition", "state", "reason", "nice"),
    *("exit_code", "array_index", "time_limit_s", "attempt_count"),
    *("submitted_at", "started_at", "ended_at"),
)


def get_job(tx: Tx, caller: Caller, reference: str) -> JobView:
    job_id = lookup.find(tx, reference).id
    return views_by_id(tx, {job_id: caller})[job_id]


def views_by_id(tx: Tx, readers: Mapping[int, Caller]) -> dict[int, JobView]:
    """Each job as its own reader may see it."""
    rows = tx.run_among(_BY_ID, readers).all()
    return {view.id: view for view in views_of(tx, rows, readers)}


def list_jobs(
    tx: Tx, caller: Caller, chosen: JobFilter, limit: int, cursor: str | None = None
) -> Page[JobView]:
    """Newest first."""
    query = _JOBS.where(*_conditions(chosen)).order_by(jobs.c.id.desc()).limit(limit + 1)
    if cursor:
        query = query.where(jobs.c.id < number_cursor(cursor))
    rows, following = page_of(readable_rows(tx, query, jobs.c.id), limit, lambda row: row.id)
    return Page(items=views_of(tx, rows, {row.id: caller for row in rows}), next=following)


def count_by_state(tx: Tx, chosen: JobFilter) -> dict[str, int]:
    query = select(jobs.c.state, func.count()).where(*_conditions(chosen)).group_by(jobs.c.state)
    return {state: count for state, count in tx.run(query)}  # noqa: C416


def may_manage(tx: Tx, caller: Caller, reference: str) -> bool:
    return lookup.may_manage(tx, caller, lookup.find(tx, reference))


def get_script(tx: Tx, caller: Caller, reference: str) -> str:
    job = lookup.find_own(tx, caller, reference, "script")
    query = select(submissions.c.script).where(submissions.c.id == job.submission_id)
    script: str | None = tx.run(query).scalar()
    if script is None:
        raise NotFound(f"Job {job.label} came without its script.")
    return script


def list_events(tx: Tx, reference: str) -> list[EventView]:
    query = select(job_events).where(job_events.c.job_id == lookup.find(tx, reference).id)
    return [EventView(**row._mapping) for row in tx.run(query.order_by(job_events.c.id))]


def list_attempts(tx: Tx, reference: str) -> list[AttemptView]:
    query = select(attempts).where(attempts.c.job_id == lookup.find(tx, reference).id)
    rows = tx.run(query.order_by(attempts.c.number)).all()
    held = holdings.of_attempts(tx, [row.id for row in rows])
    return [
        AttemptView(
            **row._mapping,
            allocations=[
                AllocationView(**each._asdict(), cpus=each.millicpus / 1000)
                for each in held[row.id]
            ],
            elapsed_s=_elapsed_s(row, tx.now),
            used_cpus=row.used_millicpus and row.used_millicpus / 1000,
        )
        for row in rows
    ]


def load_outlook(tx: Tx) -> Outlook:
    stored = tx.run(_OUTLOOK).scalars().all()
    return next(iter(isolating(lambda some: [Outlook.from_json(*some)], stored)[0]), Outlook())


def in_partition(name: str) -> ColumnElement[bool]:
    listed = literal(",") + jobs.c.partition + ","
    # REPLACE, unlike SQLite's LIKE, minds case and has no wildcards.
    return func.replace(listed, f",{name},", "") != listed


def _conditions(chosen: JobFilter) -> list[ColumnElement[bool]]:
    conditions: list[ColumnElement[bool]] = []
    if chosen.states:
        conditions.append(jobs.c.state.in_(chosen.states))
    for name, table, column in (
        (chosen.user, users, jobs.c.user_id),
        (chosen.account, accounts, jobs.c.account_id),
    ):
        if name:
            named = select(table.c.id).where(table.c.name == name).correlate(None)
            conditions.append(column == named.scalar_subquery())
    if chosen.partition:
        conditions.append(in_partition(chosen.partition))
    if chosen.name:
        conditions.append(jobs.c.name.icontains(chosen.name, autoescape=True))
    if chosen.array_id:
        conditions.append(jobs.c.submission_id == chosen.array_id)
    if chosen.since:
        conditions.append(jobs.c.submitted_at >= chosen.since)
    if chosen.until:
        conditions.append(jobs.c.submitted_at < chosen.until)
    return conditions


def views_of(
    tx: Tx,
    rows: Sequence[Record],
    readers: Mapping[int, Caller],
    asked: Mapping[int, Record] | None = None,
) -> list[JobView]:
    """Takes rows of `ROW_COLUMNS` and, if the caller has them already, their submissions.

    A job whose other records are damaged shows its own row alone, if that can be shown.
    """

    def bare(row: Record) -> JobView:
        own = {name: row._mapping[name] for name in _OWN_COLUMNS}
        return JobView(**own, node_names=[], array_id=None, elapsed_s=_elapsed_s(row, tx.now))

    whole, damaged = isolating(lambda some: _whole_views(tx, some, readers, asked), rows)
    if not damaged:
        return whole
    by_id = {each.id: each for each in whole + isolating(lambda s: [*map(bare, s)], damaged)[0]}
    return [by_id[row.id] for row in rows if row.id in by_id]


def _whole_views(
    tx: Tx,
    rows: Sequence[Record],
    readers: Mapping[int, Caller],
    asked: Mapping[int, Record] | None,
) -> list[JobView]:
    if asked is None:
        found = tx.run_among(_ASKED, {row.submission_id for row in rows})
        asked = {each.id: each for each in found}
    placed = [row.attempt_id for row in rows if row.attempt_id and row.state not in states.WAITING]
    held = holdings.of_attempts(tx, placed)
    reasons = _reasons(tx, [row for row in rows if row.state == "pending"], asked)
    views = []
    for row in rows:
        submission = asked.get(row.submission_id)
        fields = dict(submission.resolved) if submission else {}
        private = lookup.may_read_private(readers[row.id], row.user_id)
        if not private:
            fields |= dict.fromkeys(PRIVATE_FIELDS)
        elif submission:
            fields["warnings"] = submission.warnings
        columns = row._mapping
        fields |= {name: columns[name] for name in _OWN_COLUMNS}
        fields |= {
            "reason": (private and row.launch_error) or reasons.get(row.id, row.reason),
            "array_id": None if row.array_index is None else row.submission_id,
            "elapsed_s": _elapsed_s(row, tx.now),
            "node_names": [],
        }
        if row.attempt_id in held:
            fields |= _as_placed(row, held[row.attempt_id], fields)
        views.append(JobView(**fields))
    return views


def _as_placed(row: Record, held: Sequence[Allocation], asked: Mapping[str, Any]) -> dict[str, Any]:
    def same(values: Collection[int]) -> int | None:
        return next(iter(values)) if len(values) == 1 else None

    gpus = [len(each.gpu_indexes) for each in held]
    return {
        "node_names": [each.node for each in held],
        "nodes": len(held),
        "tasks": task_count(asked.get("tasks"), asked.get("gpus_per_job"), held),
        "cpus": sum(each.millicpus for each in held) / 1000,
        "memory_mb": same({each.memory_mb for each in held}),
        "gpus": same(set(gpus)),
        "gpus_per_job": asked.get("gpus_per_job")
        or (None if same(set(gpus)) else sum(gpus) or None),
        "gpu_type": row.gpu_type,
        "mock": row.mock,
    }


def _reasons(tx: Tx, pending: Sequence[Record], asked: Mapping[int, Record]) -> dict[int, str]:
    if not pending:
        return {}
    outlook = load_outlook(tx)
    shapes = lookup.shapes_by_key(tx, (row.shape_key for row in pending))
    ahead = {outlook.blockers[key].job_id for key in shapes if key in outlook.blockers}
    labels = {each.id: each.label for each in tx.run_among(_LABELS, ahead)} if ahead else {}
    reasons = {}
    for row in pending:
        if row.awaits_dependency:
            dependency = asked[row.submission_id].resolved["dependency"]
            reasons[row.id] = f"Waiting for its dependency, {dependency[:200]}."
        elif row.not_before and row.not_before > tx.now:
            moment = row.not_before.astimezone(site.zone(tx))
            reasons[row.id] = f"It may not start before {moment:%Y-%m-%d %H:%M %Z}."
        else:
            shape = shapes[row.shape_key]
            reasons[row.id] = explain(outlook, row.id, row.submission_id, shape, labels)
    return reasons


def _elapsed_s(row: Record, now: datetime) -> float | None:
    if row.started_at is None:
        return None
    return max(float(((row.ended_at or now) - row.started_at).total_seconds()), 0)
