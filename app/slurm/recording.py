"""Reads the rows of Slurm's jobs, and writes what has changed. Callers hold the queue lock."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from sqlalchemy import ColumnElement, select, update

from app.formats import hostlist
from app.formats.slurm_jobs import Held
from app.inventory import nodes as node_service
from app.jobs import states
from app.jobs.models import allocations, attempts, job_events, jobs, submissions
from app.jobs.slurm_models import slurm_jobs
from app.platform import counters, outbox
from app.platform.bulk import among
from app.platform.database import Tx
from app.platform.wakeups import CHARGE
from app.policy import grants
from app.slurm.tracking import Row, Tracked

Holdings = Mapping[int, Sequence[Held]]
"""By raw id."""

_RUNS = select(attempts).where(among(attempts.c.job_id)).order_by(attempts.c.id)
_SET_LIVE = update(allocations).where(among(allocations.c.attempt_id))


def load(tx: Tx, key: ColumnElement[object], values: Iterable[object]) -> list[Tracked]:
    """Newest first."""
    query = select(jobs, slurm_jobs).join(slurm_jobs).where(among(key))
    width, found = len(jobs.c), {}
    for row in tx.run_among(query.order_by(jobs.c.id.desc()), values):
        job = dict(zip(jobs.c.keys(), row[:width], strict=True))
        found[job["id"]] = Tracked(job, dict(zip(slurm_jobs.c.keys(), row[width:], strict=True)))
    for run in tx.run_among(_RUNS, found).mappings() if found else ():
        found[run["job_id"]].runs.append(dict(run))
    return [each.as_stored() for each in found.values()]


def store(tx: Tx, every: Sequence[Tracked], holdings: Holdings) -> None:
    """The tasks of an array come together, in order."""
    new = [each for each in every if each.stored is None]
    for each, job_id in zip(new, counters.take(tx, "job", len(new)) if new else (), strict=True):
        each.job["id"] = each.seen["id"] = job_id
    new_runs = _number_runs(tx, every)
    job_changes, seen_changes, run_changes = {}, {}, dict[int, Row]()
    for each in every:
        if old := each.stored:
            job_changes[old.job["id"]] = _changes(old.job, each.job)
            seen_changes[old.job["id"]] = _changes(old.seen, each.seen)
            pairs = zip(old.runs, each.runs, strict=False)
            run_changes |= {was["id"]: _changes(was, run) for was, run in pairs}
    tx.insert_all(submissions, list(_arrays(new)))
    tx.insert_all(jobs, [each.job for each in new])
    tx.insert_all(slurm_jobs, [each.seen for each in new])
    tx.insert_all(attempts, [run for _, run in new_runs])
    tx.insert_all(allocations, list(_allocations(tx, new_runs, holdings)))
    for table, changes in (jobs, job_changes), (slurm_jobs, seen_changes), (attempts, run_changes):
        tx.update_all(table, changes)
    for live in (True, False):
        if ids := [i for i, changes in run_changes.items() if changes.get("live") is live]:
            tx.run_among(_SET_LIVE.values(live=live), ids)
    tx.insert_all(job_events, [row for each in every for row in _events(tx, each)])
    moved = [job_id for job_id, changes in job_changes.items() if "state" in changes]
    if moved and states.any_dependents(tx):
        outbox.post(tx, "job", moved)
    if new_runs or any(run_changes.values()):
        tx.wake(CHARGE)


def _changes(old: Row, new: Row) -> Row:
    return {name: value for name, value in new.items() if old[name] != value}


def _number_runs(tx: Tx, every: Sequence[Tracked]) -> list[tuple[Tracked, Row]]:
    """Returns those that are new."""
    new = [(each, run) for each in every for run in each.runs if "id" not in run]
    new.sort(key=lambda pair: pair[1]["started_at"])
    ids = counters.take(tx, "attempt", len(new)) if new else ()
    for each in every:
        each.job.setdefault("attempt_id", None)
        each.job.setdefault("attempt_count", 0)
    for (each, run), attempt_id in zip(new, ids, strict=True):
        each.job["attempt_count"] += 1
        run |= {"id": attempt_id, "job_id": each.job["id"], "number": each.job["attempt_count"]}
        if run["emergency_id"] and run["emergency_id"] not in grants.surcharges(tx):
            run["emergency_id"] = None
        if run is max(each.runs, key=lambda other: other["started_at"]):
            each.job["attempt_id"] = attempt_id
    return new


def _arrays(new: Sequence[Tracked]) -> Iterator[Row]:
    """An array's tasks need consecutive ids. Any that are first seen later make a second one."""
    for each in new:
        each.job["submission_id"] = None
    by_array = groupby(new, lambda t: (t.job["array_index"] is not None, t.seen["number"]))
    for (is_array, _), group in by_array:
        if is_array:
            first, *_ = tasks = [each.job for each in group]
            for task in tasks:
                task["submission_id"] = first["id"]
            row: Row = {"id": first["id"], "user_id": first["user_id"], "task_count": len(tasks)}
            empty: Row = {"options": {}, "resolved": {}, "warnings": [], "environment": {}}
            yield row | empty | {"size_bytes": 0}


def _events(tx: Tx, tracked: Tracked) -> Iterator[Row]:
    for at, state, message in sorted(tracked.events, key=lambda event: event[0]):
        row = {"job_id": tracked.job["id"], "at": min(at, tx.now)}
        yield row | {"state": state, "message": message}


def _allocations(
    tx: Tx, new_runs: Sequence[tuple[Tracked, Row]], holdings: Holdings
) -> Iterator[Row]:
    live = [
        (run, _shares(run, holdings.get(t.seen["raw_id"], ())))
        for t, run in new_runs
        if run["live"]
    ]
    known = node_service.find_all(tx, {name for _, shares in live for name in shares})
    for run, shares in live:
        for position, (name, held) in enumerate(shares.items()):
            if name in known:
                row = {"attempt_id": run["id"], "position": position, "node_id": known[name].id}
                row |= {"live": True, "tasks": 1, "millicpus": held.cpus * 1000}
                yield row | {"memory_mb": held.memory_mb, "gpu_indexes": held.gpu_indexes}


def _shares(run: Row, detail: Sequence[Held]) -> dict[str, Held]:
    """By node. Where Slurm's detail does not add up, CPUs and memory are split evenly."""
    names, cpus = hostlist.expand(run["node_list"]), run["millicpus"] // 1000
    found = {name: held for held in detail for name in hostlist.expand(held.nodes)}
    given = [found[name] for name in names if name in found]
    if len(given) != len(names) or sum(len(held.gpu_indexes) for held in given) != run["gpus"]:
        given = [Held(name, 0, 0, []) for name in names]
    if sum(held.cpus for held in given) != cpus:
        count, memory_mb = len(names), run["memory_mb"] // len(names)
        even = (cpus // count + (place < cpus % count) for place in range(count))
        given = [h._replace(cpus=n, memory_mb=memory_mb) for h, n in zip(given, even, strict=True)]
    return dict(zip(names, given, strict=True))
