"""Keeps what agents measure: the latest of each job on each node, and samples over time."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import delete, func, select, tuple_

from app import protocol
from app.formats import units
from app.jobs import holdings, states
from app.jobs.models import attempts, jobs, launches, node_uses, samples
from app.platform.database import Tx, chunks
from app.protocol import AttemptFact, Reading

IDLE_PERCENT = 2
WARN_AFTER_IDLE_S = 900
LEAST_SAMPLE_S = 8
SAMPLES_PER_DOUBLING = 35
"""Samples grow longer as a job runs, so that a week takes about 400."""

MOST_A_SECOND = 500

Row = dict[str, Any]

_RECOUNT_AFTER = timedelta(seconds=30)
_ON_AGENTS = [
    select(func.count(table.c.agent_id)).where(table.c.live) for table in (attempts, launches)
]
_KEY = tuple_(node_uses.c.attempt_id, node_uses.c.position)
_UNUSED: Row = {"elapsed_s": 0.0, "cpu_s": 0.0, "peak_memory_mb": 0, "processes": [], "gpus": []}
_UNUSED |= {"warned": False, "unsampled": None}


def spacing_s(tx: Tx, agent_id: int) -> float:
    """How long an agent is to leave between a job's readings. Storing them takes the queue lock.

    0 on a site that can take all that they make, which is one every 10 s for each job on each node.
    """
    counted_at, held = tx.memo.get(__name__) or (None, 0)
    if counted_at is None or abs(tx.now - counted_at) > _RECOUNT_AFTER:
        held = sum(tx.run(query).scalar_one() for query in _ON_AGENTS)
        tx.memo[__name__] = tx.now, held
    stagger = 0.5 + agent_id % 11 / 10  # or jobs that started together would report in waves
    return stagger * held / MOST_A_SECOND if held > 10 * MOST_A_SECOND else 0.0


def record(tx: Tx, heard: Sequence[tuple[int, int, AttemptFact]]) -> None:
    """Takes (attempt id, position, fact). The first node's totals are kept with its attempt."""
    facts = {(a, p): fact for a, p, fact in heard if fact.reading or (p and fact.usage)}
    for keys in chunks(facts, 1000):
        # Taken out and put back, which is two statements for any number of rows.
        among = node_uses.c.attempt_id.in_({attempt_id for attempt_id, _ in keys})
        taken = tx.run(delete(node_uses).where(among, _KEY.in_(keys)).returning(node_uses))
        before = {(row.attempt_id, row.position): dict(row._mapping) for row in taken}
        rows, new_samples = [], []
        for attempt_id, position in keys:
            key = {"attempt_id": attempt_id, "position": position}
            fact = facts[attempt_id, position]
            row: Row = {**key, **_UNUSED, "seen_at": tx.now}
            row |= before.get((attempt_id, position), {})
            if fact.reading and fact.reading.elapsed_s > row["elapsed_s"]:
                row["seen_at"] = tx.now - timedelta(seconds=min(max(fact.age_s, 0), 1e8))
                new_samples += [key | each for each in _take(row, fact.reading)]
                _watch_gpus(tx, row)
            if fact.outcome and fact.usage:
                spent_s = fact.usage.millicpus * (fact.elapsed_s or 0) / 1000
                row |= {"cpu_s": max(row["cpu_s"], spent_s), "processes": []}
            seen_mb = (each.memory_mb for each in (fact.usage, fact.reading) if each)
            row["peak_memory_mb"] = max(row["peak_memory_mb"], *seen_mb)
            rows.append(row)
        tx.insert_all(node_uses, rows)
        tx.insert_all(samples, new_samples)


def _take(row: Row, reading: Reading) -> list[Row]:
    """Brings the row up to date, and returns the sample that this completes, if it does."""
    step_s, cpu_s = reading.elapsed_s - row["elapsed_s"], max(reading.cpu_s, row["cpu_s"])
    window = row["unsampled"] or dict.fromkeys(
        ("seconds", "cpu_s", "gpu_s", "memory_mb", "gpu_mb"), 0
    )
    window = {
        "seconds": window["seconds"] + step_s,
        "cpu_s": window["cpu_s"] + cpu_s - row["cpu_s"],
        "gpu_s": window["gpu_s"] + step_s * sum(gpu.percent for gpu in reading.gpus) / 100,
        "memory_mb": max(window["memory_mb"], reading.memory_mb),
        "gpu_mb": max(window["gpu_mb"], sum(gpu.memory_mb for gpu in reading.gpus)),
    }
    earlier = {gpu["index"]: gpu for gpu in row["gpus"]}
    gpus = []
    for gpu in reading.gpus:
        past = earlier.get(gpu.index, {"idle_s": 0, "busy_s": 0})
        idle_s = past["idle_s"] + step_s if gpu.percent < IDLE_PERCENT else 0
        busy_s = past["busy_s"] + step_s * gpu.percent / 100
        gpus.append({"index": gpu.index, "idle_s": idle_s, "busy_s": busy_s})
    listed = protocol.encode(reading.processes)
    row |= {"elapsed_s": reading.elapsed_s, "cpu_s": cpu_s, "gpus": gpus, "processes": listed}
    is_first = window["seconds"] == reading.elapsed_s
    due_s = max(LEAST_SAMPLE_S, reading.elapsed_s * 0.7 / SAMPLES_PER_DOUBLING)
    row["unsampled"] = None if is_first or window["seconds"] >= due_s else window
    if row["unsampled"]:
        return []
    sample = {
        "elapsed_s": reading.elapsed_s,
        "at": row["seen_at"],
        "cpus": window["cpu_s"] / window["seconds"],
        "memory_mb": window["memory_mb"],
        "gpus": window["gpu_s"] / window["seconds"] if gpus else None,
        "gpu_memory_mb": window["gpu_mb"] if gpus else None,
    }
    return [sample]


def _watch_gpus(tx: Tx, row: Row) -> None:
    """The warning is the job's reason while it holds, so it shows wherever the job does."""
    idle = [gpu["index"] for gpu in row["gpus"] if gpu["idle_s"] >= WARN_AFTER_IDLE_S]
    if bool(idle) == row["warned"]:
        return
    row["warned"] = bool(idle)
    attempt = tx.run(select(attempts).where(attempts.c.id == row["attempt_id"])).one()
    if attempt.stop_as or not attempt.live:
        return
    node = holdings.of_attempts(tx, [attempt.id])[attempt.id][row["position"]].node
    warning = None
    if idle:
        which = f"GPU {idle[0]}" if len(idle) == 1 else units.plural(len(idle), "GPU")
        warning = (
            f"{which} on {node} {'has' if len(idle) == 1 else 'have'} been idle for over "
            f"{units.human_duration(WARN_AFTER_IDLE_S)}. Idle GPUs are charged like busy ones."
        )
    tx.update_all(jobs, {attempt.job_id: {"reason": warning}})
    states.note(tx, [(attempt.job_id, "running", warning or f"Its GPUs on {node} are busy again.")])
