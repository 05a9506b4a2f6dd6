"""What must hold of the tables at every commit, whatever has happened."""

from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from sqlalchemy import select, true

from app.accounting import auditing
from app.accounting.models import ledger
from app.engine.state import State
from app.identity.caller import OPERATOR
from app.identity.models import audit_entries
from app.inventory.models import node_periods
from app.jobs import states
from app.jobs.models import OWN_SOURCE, allocations, attempts, job_events, jobs
from app.policy import versions
from app.scheduling import feed


def check_invariants(database, *, steady_clock=True, from_job_id=1):
    """After a jump of the clock, times no longer show which past attempts ran together.

    Jobs before `from_job_id` must have ended before the others began. Only their ledger is checked.
    """
    its_attempts = select(attempts.c.id).where(attempts.c.job_id >= from_job_id)
    wanted = {
        jobs: jobs.c.id >= from_job_id,
        attempts: attempts.c.job_id >= from_job_id,
        allocations: allocations.c.attempt_id.in_(its_attempts),
        job_events: job_events.c.job_id >= from_job_id,
        ledger: ledger.c.job_id.is_(None) | (ledger.c.job_id >= from_job_id),
        node_periods: true(),
    }
    with database.read() as tx:
        every = {
            table: tx.run(select(table).where(where).order_by(*table.primary_key)).all()
            for table, where in wanted.items()
        }
        audit = auditing.verify(tx, OPERATOR)
        ratios = _overcommit_ratios(tx)
    owners = {job.id: job.user_id for job in every[jobs]}
    assert [each.id for each in every[attempts] if each.user_id != owners[each.job_id]] == []
    # Imported history has no events or allocations. `verify` holds its ledger to its runs.
    own = {job.id for job in every[jobs] if job.source == OWN_SOURCE}
    mirrored = [job for job in every[jobs] if job.source == "slurm"]
    _mirrored_jobs_agree_with_attempts(mirrored, every[attempts])
    _allocations_agree_with_attempts(every[attempts], every[allocations])
    every[jobs] = [job for job in every[jobs] if job.id in own]
    every[attempts] = [attempt for attempt in every[attempts] if attempt.job_id in own]
    _imported_jobs_are_never_billed(every[ledger], own | {job.id for job in mirrored})
    every[ledger] = [entry for entry in every[ledger] if entry.job_id in own]
    _jobs_agree_with_attempts(every[jobs], every[attempts])
    _events_replay_to_states(every[jobs], every[job_events])
    placed = {attempt.id for attempt in every[attempts]}
    held = [e for e in every[allocations] if e.attempt_id in placed and (steady_clock or e.live)]
    _nothing_is_given_twice(every[attempts], held, every[node_periods], ratios)
    _time_is_charged_once(every[attempts], every[ledger])
    assert audit.problems == []


def check_rebuilt_equals_incremental(database, scheduler):
    rebuilt = State()
    with database.read() as tx:
        for change in feed.everything(tx):
            rebuilt.apply(change)
    assert rebuilt == scheduler.state


def _imported_jobs_are_never_billed(entry_rows, own_job_ids):
    for entry in entry_rows:
        assert (
            entry.job_id in own_job_ids
            or entry.kind == "correction"
            or not entry.counts_for_billing
        )


def _jobs_agree_with_attempts(job_rows, attempt_rows):
    live = Counter(attempt.job_id for attempt in attempt_rows if attempt.live)
    tries = Counter(attempt.job_id for attempt in attempt_rows)
    for job in job_rows:
        assert live[job.id] == (job.state in states.ON_NODES), job
        assert tries[job.id] == job.attempt_count, job
        assert (job.ended_at is not None) == (job.state in states.ENDED), job


def _mirrored_jobs_agree_with_attempts(job_rows, attempt_rows):
    live = Counter(attempt.job_id for attempt in attempt_rows if attempt.live)
    tries = Counter(attempt.job_id for attempt in attempt_rows)
    for job in job_rows:
        assert live[job.id] <= (job.state in states.ON_NODES), job
        assert tries[job.id] == job.attempt_count, job
        assert (job.ended_at is not None) == (job.state in states.ENDED), job


def _events_replay_to_states(job_rows, event_rows):
    histories = defaultdict(list)
    for event in event_rows:
        histories[event.job_id].append(event.state)
    for job in job_rows:
        assert histories[job.id][-1] == job.state, job
        for before, after in pairwise(histories[job.id]):
            assert before == after or before in states.REACHED_FROM[after], (job, before, after)


def _allocations_agree_with_attempts(attempt_rows, allocation_rows):
    live = {attempt.id: attempt.live for attempt in attempt_rows}
    for held in allocation_rows:
        assert held.live == live[held.attempt_id], held


def _overcommit_ratios(tx):
    """For each partition that has ever overcommitted, the most that any policy allowed."""
    changes = select(audit_entries).where(audit_entries.c.action.startswith("partition."))
    names = {row.subject for row in tx.run(changes) if row.detail.get("overcommit_for_gpus")}
    ratios = (each.policy.overcommit.max_ratio for each in versions.history(tx))
    return dict.fromkeys(names, max(ratios)) if names else {}


def _nothing_is_given_twice(attempt_rows, allocation_rows, period_rows, ratios):
    """Over the whole history, against the most that each node has ever had."""
    attempt_of = {attempt.id: attempt for attempt in attempt_rows}
    steps = defaultdict(list)
    for held in allocation_rows:
        attempt = attempt_of[held.attempt_id]
        if attempt.ended_at is None or attempt.ended_at > attempt.assigned_at:
            steps[held.node_id].append((attempt.assigned_at, 1, held))
            steps[held.node_id] += [(attempt.ended_at, -1, held)] if attempt.ended_at else []
    sizes = defaultdict(lambda: (0, 0, 0))
    for period in period_rows:
        size = (period.cpus * 1000, period.memory_mb, period.gpus)
        sizes[period.node_id] = tuple(map(max, sizes[period.node_id], size))
    for node_id, changes in steps.items():
        millicpus, memory_mb, gpus = sizes[node_id]
        holders = Counter()
        for _, sign, held in sorted(changes, key=lambda change: change[:2]):
            millicpus -= sign * held.millicpus
            memory_mb -= sign * held.memory_mb
            holders.update(dict.fromkeys(held.gpu_indexes, sign))
            ratio = ratios.get(attempt_of[held.attempt_id].partition, 1)
            slack = sizes[node_id][0] * (ratio - 1)
            assert sign < 0 or min(millicpus + slack, memory_mb) >= 0, held
            assert all(holders[index] <= 1 and index < gpus for index in held.gpu_indexes), held


def _time_is_charged_once(attempt_rows, entry_rows):
    recorded, charged = Counter(), Counter()
    reached = {}
    entry_rows = [entry for entry in entry_rows if entry.kind != "correction"]
    for entry in sorted(entry_rows, key=lambda entry: entry.started_at):
        recorded[entry.attempt_id] += entry.sign * entry.seconds
        charged[entry.attempt_id] += entry.sign * entry.seconds * entry.counts_for_fairshare
        kind = (entry.attempt_id, entry.sign, entry.counts_for_fairshare)
        assert entry.started_at >= reached.get(kind, entry.started_at)
        reached[kind] = entry.ended_at
    for attempt in attempt_rows:
        assert attempt.unsettled or attempt.charged_until == attempt.ended_at, attempt
        covered = attempt.started_at and attempt.charged_until
        due_s = (attempt.charged_until - attempt.started_at).total_seconds() if covered else 0
        assert recorded[attempt.id] == pytest.approx(due_s, abs=1e-5), attempt
        free = attempt.outcome == "lost" and not attempt.unsettled
        assert charged[attempt.id] == pytest.approx(0 if free else due_s, abs=1e-5), attempt
