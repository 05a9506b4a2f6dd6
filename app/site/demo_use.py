"""Made-up readings for the demo's latest finished jobs, so that their pages chart and advise."""

from random import Random

from sqlalchemy import select

from app.engine.model import Allocation
from app.jobs import holdings, readings
from app.jobs.models import attempts, jobs
from app.platform.database import Tx
from app.protocol import AttemptFact, GpuReading, Reading

_JOBS_EACH, _READINGS = 8, 24


def fill(tx: Tx) -> None:
    rows, seen = [], dict[int, int]()
    query = select(attempts).join(jobs, jobs.c.attempt_id == attempts.c.id)
    for row in tx.run(query.where(jobs.c.state == "completed").order_by(jobs.c.id.desc())):
        seen[row.user_id] = seen.get(row.user_id, 0) + 1
        if seen[row.user_id] <= _JOBS_EACH and row.ended_at > row.started_at:
            rows.append(row)
    held = holdings.of_attempts(tx, [row.id for row in rows])
    rounds: list[list[tuple[int, int, AttemptFact]]] = [[] for _ in range(_READINGS)]
    totals = {}
    for row in rows:
        run_s = (row.ended_at - row.started_at).total_seconds()
        for position, here in enumerate(held[row.id]):
            made = _readings(here, run_s, Random(row.id))
            for heard, each in zip(rounds, made, strict=True):
                age_s = (tx.now - row.started_at).total_seconds() - each.elapsed_s
                fact = AttemptFact(row.id, each.elapsed_s, age_s=age_s, reading=each)
                heard.append((row.id, position, fact))
        totals[row.id] = {
            "used_millicpus": round(1000 * made[-1].cpu_s / run_s),
            "peak_memory_mb": max(each.memory_mb for each in made),
        }
    for heard in rounds:
        readings.record(tx, heard)
    tx.update_all(attempts, totals)


def _readings(here: Allocation, run_s: float, random: Random) -> list[Reading]:
    """It loads its data, and then works at a level of its own."""
    cpu, memory, gpu = (random.choice([0.3, 0.8, 0.9]) for _ in range(3))
    made, cpu_s, step_s = [], 0.0, run_s / _READINGS
    for number in range(1, _READINGS + 1):
        level = min(number / 4, 1) * random.uniform(0.9, 1.1)
        cpu_s += step_s * here.millicpus / 1000 * cpu * level
        gpus = [GpuReading(index, 100 * gpu * level, 20_000) for index in here.gpu_indexes]
        made.append(Reading(number * step_s, cpu_s, round(here.memory_mb * memory * level), gpus))
    return made
