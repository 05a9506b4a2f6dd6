"""Reads jobs. Everyone signed in sees the queue; private fields are for the owner and admins."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, func, or_, select

from app.engine.model import Allocation
from app.formats import hostlist
from app.formats.errors import FormatError
from app.identity.caller import Caller
from app.identity.models import accounts, users
from app.inventory.slurm_link import SLURM
from app.jobs import arrays, holdings, lookup, reasons, slurm_orders, states
from app.jobs.environment import task_count
from app.jobs.models import OWN_SOURCE, attempts, job_events, jobs, submissions
from app.jobs.schemas import (
    PRIVATE_FIELDS,
    AllocationView,
    AttemptView,
    EventView,
    JobFilter,
    JobView,
)
from app.jobs.slurm_models import slurm_jobs
from app.platform import counters
from app.platform.bulk import among
from app.platform.database import Record, Tx
from app.platform.errors import NotFound
from app.platform.isolation import isolating, readable_rows
from app.platform.recent import is_large, recent
from app.platform.records import quick
from app.platform.schemas import Page, number_cursor, page_of

_JOBS = (
    select(
        jobs,
        users.c.name.label("user"),
        accounts.c.name.label("account"),
        attempts.c.mock,
        attempts.c.gpu_type,
        attempts.c.launch_error,
        attempts.c.checkpoint_at,
    )
    .join(users, users.c.id == jobs.c.user_id)
    .join(accounts, accounts.c.id == jobs.c.account_id)
    .outerjoin(attempts, attempts.c.id == jobs.c.attempt_id)
)
ROW_COLUMNS = tuple(_JOBS.selected_columns.keys())
_BY_ID = _JOBS.where(among(jobs.c.id))
_NEWEST_FIRST = _BY_ID.order_by(jobs.c.id.desc())
_ASKED = select(*submissions.c["id", "resolved", "warnings", "throttle", "synthetic"]).where(
    among(submissions.c.id)
)
_NODE_LISTS = select(*attempts.c["id", "node_list"]).where(among(attempts.c.id))
_MIRRORED = select(*slurm_jobs.c["id", "details", "estimate_s"]).where(among(slurm_jobs.c.id))
_SEARCHED_ID = re.compile(r"(?:slurm:)?([0-9]{1,18})([_+][0-9]{1,9})?")
_MAX_HOSTS = 10_000
_FEW_MATCHES = 1000
_OWN_COLUMNS = (
    *("id", "label", "source", "name", "user", "account", "partition", "state", "reason", "nice"),
    *("exit_code", "array_index", "time_limit_s", "attempt_count"),
    *("submitted_at", "started_at", "ended_at", "first_estimate", "checkpoint_at"),
)


def get_job(tx: Tx, caller: Caller, reference: str) -> JobView:
    job = lookup.find(tx, reference)
    view = views_by_id(tx, {job.id: caller})[job.id]
    if lookup.means_whole_array(job, reference):
        count_tasks(tx, [view])
    return view


def views_by_id(tx: Tx, readers: Mapping[int, Caller]) -> dict[int, JobView]:
    """Each job as its own reader may see it."""
    rows = tx.run_among(_BY_ID, readers).all()
    return {view.id: view for view in views_of(tx, rows, readers)}


def as_its_owner_sees(tx: Tx, job_id: int) -> JobView:
    owner = tx.run(
        select(users).join(jobs, jobs.c.user_id == users.c.id).where(jobs.c.id == job_id)
    )
    row = owner.one()
    return get_job(tx, Caller(row.id, row.name, row.role), str(job_id))


def list_jobs(
    tx: Tx, caller: Caller, chosen: JobFilter, limit: int, cursor: str | None = None
) -> Page[JobView]:
    """Newest first."""
    newest = select(jobs.c.id).where(*_listed(tx, chosen)).order_by(jobs.c.id.desc())
    if cursor:
        newest = newest.where(jobs.c.id < number_cursor(cursor))
    # The ids come first: given several states, SQLite would join all their jobs before it sorted.
    ids, following = page_of(tx.run(newest.limit(limit + 1)).scalars().all(), limit, int)
    rows = quick(readable_rows(tx, _NEWEST_FIRST.params(among=ids), jobs.c.id))
    return Page(items=views_of(tx, rows, {row.id: caller for row in rows}), next=following)


def list_folded(
    tx: Tx, caller: Caller, chosen: JobFilter, limit: int, cursor: str | None = None
) -> Page[JobView]:
    """Like `list_jobs`, but the last matching task of an array stands for all of it."""
    before = number_cursor(cursor) if cursor else None
    newest = arrays.newest_of_each(tx, _listed(tx, chosen), limit + 1, before)
    firsts, following = page_of(list(newest), limit, lambda first_id: first_id)
    query = _NEWEST_FIRST.params(among=[newest[each] for each in firsts])
    rows = quick(readable_rows(tx, query, jobs.c.id))
    items = views_of(tx, rows, {row.id: caller for row in rows})
    count_tasks(tx, items)
    return Page(items=items, next=following)


def count_tasks(tx: Tx, some: Sequence[JobView]) -> None:
    counts = arrays.states_of(tx, [view.array_id for view in some if view.array_id])
    for view in some:
        view.array_states = counts.get(view.array_id or 0)


def count_by_state(tx: Tx, chosen: JobFilter) -> dict[str, int]:
    """On a large site, perhaps as it was a few seconds ago."""
    query = select(jobs.c.state, func.count()).where(*_listed(tx, chosen)).group_by(jobs.c.state)
    return dict(recent(tx, repr(chosen), lambda its: its.run(query).all()))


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
                for each in held.get(row.id, ())
            ],
            elapsed_s=_elapsed_s(row, tx.now),
            used_cpus=row.used_millicpus and row.used_millicpus / 1000,
        )
        for row in rows
    ]


def conditions_of(chosen: JobFilter) -> list[ColumnElement[bool]]:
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
        conditions.append(lookup.in_partition(chosen.partition))
    if chosen.name:
        conditions.append(or_(*_searched_for(chosen.name)))
    if chosen.array_id:
        conditions.append(jobs.c.submission_id == chosen.array_id)
    if chosen.since:
        conditions.append(jobs.c.submitted_at >= chosen.since)
    if chosen.until:
        conditions.append(jobs.c.submitted_at < chosen.until)
    return conditions


def _listed(tx: Tx, chosen: JobFilter) -> list[ColumnElement[bool]]:
    """No index serves a search by name, partition or time, so one that few jobs match reads them
    all. On a large site those few are remembered, and only newer jobs are searched again."""
    conditions = conditions_of(chosen)
    unindexed = chosen.model_copy(update={"states": []})
    is_narrow = chosen.user or chosen.array_id or unindexed == JobFilter(account=chosen.account)
    if is_narrow or tx.reopen is None or not is_large(tx):
        return conditions
    matching = select(jobs.c.id).where(*conditions_of(unindexed)).limit(_FEW_MATCHES + 1)

    def search(its: Tx) -> tuple[int, Sequence[int]]:
        found = its.run(matching.order_by(jobs.c.id.desc())).scalars().all()
        return counters.current(its, "job"), found

    amended = counters.current(tx, "amendment")  # a job may have a new name or partition
    newest, ids = recent(tx, ("matching", repr(unindexed), amended), search)
    if len(ids) > _FEW_MATCHES:
        return conditions
    newer = tx.run(matching.where(jobs.c.id > newest)).scalars().all()
    return conditions if len(newer) > _FEW_MATCHES else [*conditions, jobs.c.id.in_([*ids, *newer])]


def _searched_for(text: str) -> list[ColumnElement[bool]]:
    """A part of its name, or the id that pages show, which for a job of Slurm's is Slurm's."""
    ways = [jobs.c.name.icontains(text, autoescape=True)]
    if named := _SEARCHED_ID.fullmatch(text):
        ways.append(jobs.c.label.in_([text, f"{SLURM}:{text}"]))
        if not named[2]:
            mirrored = select(slurm_jobs.c.id).where(lookup.known_in_slurm_as(int(named[1])))
            ways.append(jobs.c.id.in_(mirrored))
        if text == named[1]:
            numbered = (jobs.c.id == int(text)) | (jobs.c.submission_id == int(text))
            ways.append(numbered & (jobs.c.source != SLURM))
    return ways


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
    just_stored = asked is not None
    if asked is None:
        found = quick(tx.run_among(_ASKED, {row.submission_id for row in rows}).all())
        asked = {each.id: each for each in found}
    placed = [row.attempt_id for row in rows if row.attempt_id and row.state not in states.WAITING]
    held = holdings.of_attempts(tx, placed)
    outside = [row.attempt_id for row in rows if row.source != OWN_SOURCE]
    listed = dict(tx.run_among(_NODE_LISTS, outside).all()) if outside else {}
    in_slurm = [row.id for row in rows if row.source == SLURM]
    mirrored = {each.id: each for each in tx.run_among(_MIRRORED, in_slurm)} if in_slurm else {}
    pending = [row for row in rows if row.state == "pending" and row.source == OWN_SOURCE]
    waits = reasons.of_pending(tx, pending, asked, just_stored=just_stored)
    amended = lookup.amendments_of(tx, rows)
    views = []
    for row in rows:
        submission = asked.get(row.submission_id)
        request = amended[row.amendment_id] if row.amendment_id else submission
        fields = dict(request.resolved) if request else _as_recorded(row)
        if submission:
            fields["synthetic"] = submission.synthetic
            fields["array_throttle"] = submission.throttle
            fields["dependency"] = submission.resolved.get("dependency")
        seen = mirrored.get(row.id)
        if seen:
            fields |= _as_recorded(row) | seen.details
        private = lookup.may_read_private(readers[row.id], row.user_id)
        if not private:
            fields |= dict.fromkeys(PRIVATE_FIELDS)
        elif request:
            fields["warnings"] = request.warnings
        columns = row._mapping
        fields |= {name: columns[name] for name in _OWN_COLUMNS}
        wait = waits.get(row.id)
        fields |= {
            "reason": wait.reason if wait else (private and _launch_error(row)) or row.reason,
            "estimated_start": wait and wait.estimated_start,
            "array_id": None if row.array_index is None else row.submission_id,
            "elapsed_s": _elapsed_s(row, tx.now),
            "node_names": [],
        }
        if private and row.reason == slurm_orders.REFUSED and request:
            fields["reason"] = "\n".join([row.reason, *request.warnings[-1:]])
        if seen and seen.estimate_s and row.state == "pending":
            fields["estimated_start"] = max(datetime.fromtimestamp(seen.estimate_s, UTC), tx.now)
        if row.attempt_id in listed and row.state not in states.WAITING:
            fields["node_names"] = _host_names(listed[row.attempt_id])
        elif row.attempt_id in held:
            fields |= _as_placed(row, held[row.attempt_id], fields)
        views.append(JobView(**fields))
    return views


def _as_recorded(row: Record) -> dict[str, Any]:
    """For an outside job, whose amounts are known only over all its nodes."""
    nodes, gpus = row.asked_nodes or 1, row.asked_gpus or 0
    return {
        "qos": row.qos,
        "nodes": row.asked_nodes,
        "min_nodes": nodes,
        "cpus": (row.asked_millicpus or 0) / 1000 or None,
        "memory_mb": row.asked_memory_mb and -(-row.asked_memory_mb // nodes),
        "gpus": None if gpus % nodes else gpus // nodes,
        "gpus_per_job": gpus if gpus % nodes else None,
        "gpu_type": row.gpu_type,
    }


def _host_names(node_list: str | None) -> list[str]:
    """No names for a list that its file cut short."""
    with suppress(FormatError):
        if node_list and hostlist.count_names(node_list) <= _MAX_HOSTS:
            return hostlist.expand(node_list)
    return []


def _launch_error(row: Record) -> str | None:
    return row.launch_error if row.state == "failed" else None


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


def _elapsed_s(row: Record, now: datetime) -> float | None:
    if row.started_at is None:
        return None
    return max(float(((row.ended_at or now) - row.started_at).total_seconds()), 0)
