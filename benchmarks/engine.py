"""One pass, with its outlook, over a large site made from a seed. Times are CPU time."""

import resource
import time
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from statistics import median

from app.engine.changes import (
    AccountSet,
    Change,
    JobRemoved,
    JobRunning,
    JobWaiting,
    NodeSet,
    PartitionSet,
    ScoresSet,
)
from app.engine.model import Account, Allocation, Node, Owner, Partition, Shape, Throttle
from app.engine.planning import Plan, plan
from app.engine.rules import Limit, Policy
from app.engine.state import State
from app.platform import collector
from benchmarks.figures import Figure

NOW = 1_800_000_000.0
WAITING = 100_000
OWNERS = [Owner(f"user{number}", f"lab{number % 100}") for number in range(1000)]
POLICY = Policy(
    limits=(
        Limit((400, 4_000_000, None, 64), each="user"),
        Limit((None, 12_000_000, None, 160), each="account"),
    )
)
_HARDWARE = (
    # count, CPUs, GiB, GPUs, their type, partitions
    (4000, 32, 128, 0, None, {"batch", "short"}),
    (3000, 64, 256, 0, None, {"batch"}),
    (1500, 128, 512, 0, None, {"batch"}),
    (500, 64, 1024, 0, None, {"bigmem"}),
    (600, 32, 256, 4, "v100", {"gpu"}),
    (400, 64, 512, 8, "a100", {"gpu"}),
)
_LIMITS_S = [int(3600 * hours) for hours in (0.25, 0.5, 1, 2, 4, 6, 8, 12, 24, 48, 72, 168)]
_BUSY = 0.95
_LATER_PASSES = 5
_BETWEEN_S = 60


def large_pass() -> Iterator[Figure]:
    collector.settle()  # as the scheduler's process does
    for depth, aim_s in (100, 1), (1000, 2):
        yield from _busy_site(replace(POLICY, backfill_depth=depth), aim_s)
    planned, took_s = _timed(site(busy=False), POLICY, NOW)
    yield Figure(f"Filling the site from empty: {_work(planned)}", 1000 * took_s, "ms")
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    yield Figure("Peak memory of this process", peak_mb, "MB", at_most=500)


def _busy_site(policy: Policy, aim_s: float) -> Iterator[Figure]:
    state, now = site(busy=True), NOW
    planned, took_s = _timed(state, policy, now)
    yield Figure(f"First pass after a rebuild: {_work(planned)}", 1000 * took_s, "ms", 1000 * aim_s)
    times_s = []
    for _ in range(_LATER_PASSES):
        move_on(state, planned, now)
        now += _BETWEEN_S
        planned, took_s = _timed(state, policy, now)
        times_s.append(took_s)
    what = f"Later passes, median of {_LATER_PASSES}: {_work(planned)}"
    yield Figure(what, 1000 * median(times_s), "ms", 1000 * aim_s)


def _timed(state: State, policy: Policy, now: float) -> tuple[Plan, float]:
    began = time.process_time()
    planned = plan(state, policy, now)
    took_s = time.process_time() - began
    if planned.faults or not planned.starts or len(planned.bookings) != policy.backfill_depth:
        raise RuntimeError(f"The pass is not the one to be measured: {_work(planned)}.")
    return planned, took_s


def _work(planned: Plan) -> str:
    return f"{len(planned.bookings):,} reserved, {len(planned.starts):,} started"


def move_on(state: State, planned: Plan, now: float) -> None:
    """Carries out the plan, and ends the jobs that are due before the next."""
    for job_id, shape, partition, held, _ in planned.starts:
        job = state.waiting[job_id]
        array_id = job.throttle.array_id if job.throttle else None
        ends_at = now + shape.duration_s
        state.apply(JobRunning(job_id, held, array_id, job.owner, partition, ends_at, now))
    for job_id in [i for i, each in state.running.items() if each.ends_at <= now + _BETWEEN_S]:
        state.apply(JobRemoved(job_id))


def site(*, busy: bool) -> State:
    """10,000 nodes and 100,000 waiting jobs. If `busy`, about 95% of its CPUs are taken."""
    random, state, nodes = Random(4), State(), list(_nodes())
    changes: list[Change] = [
        *(PartitionSet(Partition(name)) for name in ("batch", "bigmem", "gpu")),
        PartitionSet(Partition("short", 4 * 3600)),
        *(AccountSet(Account(f"lab{number}", (f"school{number % 5}",))) for number in range(100)),
        ScoresSet({(each.account, each.user): random.random() for each in OWNERS}),
        *map(NodeSet, nodes),
        *_waiting(random),
        *(_running(random, nodes) if busy else ()),
    ]
    for change in changes:
        state.apply(change)
    return state


def _nodes() -> Iterator[Node]:
    for kind, (count, cpus, memory_gb, gpus, gpu_type, partitions) in enumerate(_HARDWARE):
        model = Node("", cpus * 1000, memory_gb * 1024, gpus, gpu_type)
        for name in (f"k{kind}n{number:04}" for number in range(count)):
            yield replace(model, name=name, rank=name, partitions=frozenset(partitions))


def _running(random: Random, nodes: list[Node]) -> Iterator[JobRunning]:
    """A node is cut into one to eight equal places, and each is taken or not by chance."""
    job_id = WAITING
    for node in nodes:
        places = min(random.choice([1, 1, 2, 4, 8]), node.gpus or 8)
        gpus = node.gpus // places
        for place in range(places):
            if random.random() < _BUSY:
                job_id += 1
                indexes = tuple(range(place * gpus, (place + 1) * gpus))
                held = Allocation(
                    node.name, 1, node.millicpus // places, node.memory_mb // places, indexes
                )
                limit_s = random.choice(_LIMITS_S[2:])
                ends_at = NOW + random.randint(1, limit_s)
                owner, partition = random.choice(OWNERS), min(node.partitions)
                yield JobRunning(
                    job_id, (held,), None, owner, partition, ends_at, ends_at - limit_s
                )


def _waiting(random: Random) -> Iterator[JobWaiting]:
    """Half are single jobs, each of any size and length, and half are the tasks of arrays."""
    sizes, shapes, job_id = _sizes(), {}, 0
    while job_id < WAITING:
        size = random.choice(random.choices(sizes, weights=(60, 15, 15, 10))[0])
        limit_s = random.choice(_LIMITS_S)
        if (size, limit_s) not in shapes:
            shapes[size, limit_s] = replace(size, time_limit_s=limit_s)
        count = random.choice([10, 20, 50, 100, 320]) if random.random() < 0.01 else 1
        throttle = Throttle(job_id, 10) if count > 1 and random.random() < 0.3 else None
        owner, since = random.choice(OWNERS), NOW - 3 * 86400 * (1 - job_id / WAITING)
        for _ in range(min(count, WAITING - job_id)):
            job_id += 1
            yield JobWaiting(job_id, shapes[size, limit_s], 0, None, throttle, owner, since)


def _sizes() -> tuple[list[Shape], ...]:
    """On one node, with GPUs, on several in a fixed layout, and in a free one."""
    single = [
        Shape(partitions, millicpus_per_task=1000 * cpus, memory_per_cpu_mb=1024 * memory_gb)
        for partitions, memories_gb in (
            (("batch",), (1, 2, 3, 4)),
            (("short", "batch"), (1, 2, 3, 4)),
            (("bigmem",), (8, 12, 16)),
        )
        for memory_gb in memories_gb
        for cpus in (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 28, 32, 48, 64)
    ]
    with_gpus = [
        Shape(
            ("gpu",),
            millicpus_per_task=1000 * cpus * gpus,
            memory_mb=1024 * memory_gb * gpus,
            gpus_per_node=gpus,
            gpu_type=gpu_type,
        )
        for gpu_type, counts in ((None, (1, 2, 4)), ("v100", (1, 2, 4)), ("a100", (1, 2, 4, 8)))
        for gpus in counts
        for cpus in (2, 4, 8)
        for memory_gb in (16, 32, 64)
    ]
    fixed = [
        Shape(("batch",), min_nodes=nodes, max_nodes=nodes, tasks=nodes * each, tasks_per_node=each)
        for nodes in (2, 3, 4, 6, 8, 12, 16, 32)
        for each in (8, 16, 24, 32, 64)
    ]
    fixed += [
        Shape(("gpu",), min_nodes=n, max_nodes=n, tasks=None, tasks_per_node=16, gpus_per_node=4)
        for n in (2, 4, 8)
    ]
    free = [
        Shape(("batch",), max_nodes=tasks, tasks=tasks, memory_per_cpu_mb=1024 * memory_gb)
        for tasks in (40, 48, 64, 96, 128, 192, 256, 384, 512, 1024)
        for memory_gb in (1, 2, 4)
    ]
    return single, with_gpus, fixed, free
