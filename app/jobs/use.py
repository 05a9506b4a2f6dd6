"""What a job has used against what it asked for, and what to ask for next time."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from math import ceil
from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import select

from app.engine.model import Allocation
from app.formats import units
from app.identity.caller import Caller
from app.inventory import catalog
from app.jobs import holdings, lookup, sizing
from app.jobs.models import attempts, jobs, node_uses, samples
from app.platform.database import Record, Tx

LEAST_JUDGED_S = 60
"""A shorter run is mostly its start."""
_LOW = 0.5
_ROOM = 1.25
_UNUSED_GPU = 0.02
_LEAST_SPARE_MB, _LEAST_SPARE_S = 1024, 1800


class NodeUse(BaseModel):
    node: str
    cpu_s: float
    peak_memory_mb: int
    gpu_s: float | None
    """Seconds of a fully busy GPU. Null where none was read."""


class UseSample(BaseModel):
    """Over all the job's nodes, since the sample before. Memory is the most that was seen."""

    at: datetime
    cpus: float
    memory_mb: int
    gpus: float | None
    gpu_memory_mb: int | None


class Advice(BaseModel):
    text: str
    flag: str | None = None
    """The directive that follows it."""


class JobUse(BaseModel):
    nodes: list[NodeUse] = []
    samples: list[UseSample] = []
    advice: list[Advice] = []
    samples_removed_at: datetime | None = None
    """When its samples were removed, because their days were up."""


class IdleGpus(NamedTuple):
    label: str
    warning: str


def of_job(tx: Tx, reference: str) -> JobUse:
    """Of its latest attempt."""
    job = lookup.find(tx, reference)
    attempt = tx.run(select(attempts).where(attempts.c.id == job.attempt_id)).first()
    held = holdings.of_attempts(tx, [attempt.id]).get(attempt.id) if attempt else None
    if not attempt or not held or attempt.started_at is None:
        return JobUse()
    rows = {r.position: r for r in tx.run(select(node_uses).filter_by(attempt_id=attempt.id))}
    if not rows and (attempt.mock or attempt.used_millicpus is None):
        return JobUse()
    run_s = max(((attempt.ended_at or tx.now) - attempt.started_at).total_seconds(), 0)
    nodes = [_node_use(each, rows.get(position)) for position, each in enumerate(held)]
    if attempt.ended_at:
        nodes[0].cpu_s = max(nodes[0].cpu_s, (attempt.used_millicpus or 0) * run_s / 1000)
    nodes[0].peak_memory_mb = max(nodes[0].peak_memory_mb, attempt.peak_memory_mb or 0)
    judged = attempt.outcome in ("exited", "timeout") and run_s >= LEAST_JUDGED_S
    advice: list[Advice] = []
    if judged:
        partition = catalog.load(tx).partitions.get(attempt.partition)
        advice += _about_resources(job, held, nodes, list(rows.values()), run_s)
        advice += _about_time(job, run_s, partition.max_time_s if partition else None)
    removed_at = attempt.samples_removed_at
    series = [] if removed_at else _samples(tx, attempt.id)
    return JobUse(nodes=nodes, samples=series, advice=advice, samples_removed_at=removed_at)


def idle_gpus(tx: Tx, caller: Caller) -> list[IdleGpus]:
    """The caller's own jobs that stand warned."""
    query = (
        select(jobs.c.label, jobs.c.reason)
        .join(node_uses, node_uses.c.attempt_id == jobs.c.attempt_id)
        .where(jobs.c.state == "running", jobs.c.user_id == caller.id, node_uses.c.warned)
    )
    return [IdleGpus(*row) for row in tx.run(query.distinct().limit(5)) if row.reason]


def longer_limit_s(limit_s: int, most_s: int | None) -> int:
    """After a time-out. How long it needed is not known, only that it is more."""
    return min(2 * limit_s, most_s or 2 * limit_s)


def _node_use(held: Allocation, row: Record | None) -> NodeUse:
    return NodeUse(
        node=held.node,
        cpu_s=row.cpu_s if row else 0,
        peak_memory_mb=row.peak_memory_mb if row else 0,
        gpu_s=sum(gpu["busy_s"] for gpu in row.gpus) if row and row.gpus else None,
    )


def _samples(tx: Tx, attempt_id: int) -> list[UseSample]:
    """At the first node's times, with the latest that each other node had given by then."""
    query = select(samples).filter_by(attempt_id=attempt_id).order_by(samples.c.at)
    latest: dict[int, Record] = {}
    summed = []
    for row in tx.run(query):
        latest[row.position] = row
        if row.position == 0:
            read = [each for each in latest.values() if each.gpus is not None]
            summed.append(
                UseSample(
                    at=row.at,
                    cpus=round(sum(each.cpus for each in latest.values()), 3),
                    memory_mb=sum(each.memory_mb for each in latest.values()),
                    gpus=round(sum(each.gpus for each in read), 3) if read else None,
                    gpu_memory_mb=sum(each.gpu_memory_mb for each in read) if read else None,
                )
            )
    return summed


def _about_resources(
    job: Record,
    held: Sequence[Allocation],
    nodes: Sequence[NodeUse],
    rows: Sequence[Record],
    run_s: float,
) -> Iterator[Advice]:
    if len(held) > 1 and not any(each.cpu_s for each in nodes[1:]):
        text = "It ran nothing on its other nodes. Start its work with srun, mpirun or fairgate run"
        yield Advice(text=f"{text}, or ask for one node.", flag="--nodes=1")
        held, nodes = held[:1], nodes[:1]
    yield from _about_cpus(held, sum(each.cpu_s for each in nodes) / run_s)
    peak_mb, given_mb = max(n.peak_memory_mb for n in nodes), max(h.memory_mb for h in held)
    enough_mb = sizing.round_memory(peak_mb * _ROOM)
    spare_mb = given_mb - enough_mb
    if job.state == "completed" and peak_mb < _LOW * given_mb and spare_mb >= _LEAST_SPARE_MB:
        text = f"It used at most {units.human_memory(peak_mb)} of {units.human_memory(given_mb)}."
        yield Advice(text=text, flag=sizing.memory_flag(enough_mb))
    yield from _about_gpus(rows)


def _about_cpus(held: Sequence[Allocation], used: float) -> Iterator[Advice]:
    cpus, tasks = sum(h.millicpus for h in held) / 1000, sum(h.tasks for h in held)
    if cpus > 1 and used < _LOW * cpus:
        enough = max(ceil(used * _ROOM - 0.25), 1)
        flag = f"--cpus-per-task={ceil(enough / tasks)}" if cpus > tasks else f"--ntasks={enough}"
        yield Advice(text=f"On average it kept {used:.1f} of its {cpus:g} CPUs busy.", flag=flag)


def _about_gpus(rows: Sequence[Record]) -> Iterator[Advice]:
    shares = [[gpu["busy_s"] / row.elapsed_s for gpu in row.gpus] for row in rows if row.gpus]
    every = [share for on_node in shares for share in on_node]
    most_used = max((sum(share >= _UNUSED_GPU for share in each) for each in shares), default=0)
    if every and not most_used:
        yield Advice(text="It did not use a GPU. Check that it can, or ask for none.")
    elif every and most_used < max(map(len, shares)):
        text = f"It used {sum(share >= _UNUSED_GPU for share in every)} of its {len(every)} GPUs."
        yield Advice(text=text, flag=f"--gpus-per-node={most_used}")
    elif every and (mean := sum(every) / len(every)) < _LOW:
        text = f"Its GPUs were busy {mean:.0%} of the time. They may be waiting for data or a CPU."
        yield Advice(text=text)


def _about_time(job: Record, run_s: float, most_s: int | None) -> Iterator[Advice]:
    limit_s, enough_s = job.time_limit_s or 0, ceil(run_s * 1.5 / 300) * 300
    if job.state == "timeout" and most_s and limit_s >= most_s:
        yield Advice(text="It needed more time than its partition allows. Have it save and resume.")
    elif job.state == "timeout":
        flag = f"--time={units.format_duration(longer_limit_s(limit_s, most_s))}"
        yield Advice(text="It needed more time than it asked for.", flag=flag)
    elif job.state == "completed" and run_s < _LOW * limit_s >= _LEAST_SPARE_S:
        took = f"It took {units.human_duration(round(run_s))} of {units.human_duration(limit_s)}."
        flag = f"--time={units.format_duration(enough_s)}"
        yield Advice(text=f"{took} A shorter limit often starts sooner.", flag=flag)
