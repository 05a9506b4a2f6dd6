"""What the rules allow, worked out by brute force from a run's own books, without the engine."""

from collections import Counter
from itertools import product
from math import inf
from typing import NamedTuple

from app.engine.model import Allocation
from tests.engine import cases
from tests.engine.worlds import ACCOUNTS

_ABOVE = {each.name: each.above for each in ACCOUNTS}


class Hold(NamedTuple):
    job_id: int
    partition: str
    allocations: tuple
    start: float
    end: float


def running_holds(run, starts=(), preemptions=()):
    told = {each.job_id for each in preemptions}
    return [
        Hold(
            job.job_id,
            job.partition,
            job.allocations,
            run.now,
            min(job.ends_at, run.now + run.policy.grace_s if job.job_id in told else inf),
        )
        for job in (*run.running.values(), *map(run.as_running, starts))
    ]


def booked_holds(run, planned):
    return [
        Hold(job_id, partition, held, start, cut_off(run, run.jobs[job_id].shape, end))
        for job_id, (start, end, partition, held, _) in planned.bookings.items()
    ]


def left_on(host, holds, moment):
    there = [
        each
        for hold in holds
        if hold.start <= moment < hold.end
        for each in hold.allocations
        if each.node == host.name
    ]
    return (
        host.millicpus - sum(each.millicpus for each in there),
        host.memory_mb - sum(each.memory_mb for each in there),
        host.gpus - sum(len(each.gpu_indexes) for each in there),
    )


def serves(host, partition):
    return partition in (host.dedicated_to or host.partitions)


def slack(run, host):
    shared = any(each.overcommit and serves(host, each.name) for each in run.world.partitions)
    return host.millicpus * (run.policy.cpu_overcommit - 1) if shared else 0


def cut_off(run, asked, end):
    """A job ends with its reservation."""
    return min([end, *(r.ends_at for r in run.world.reservations if r.name == asked.reservation)])


def may_use(run, asked, partition, host, start, end):
    """Whatever is running there."""
    longest_s = run.partitions[partition].max_time_s
    own = [each for each in run.world.reservations if each.name == asked.reservation]
    end = cut_off(run, asked, end)
    return (
        partition in asked.partitions
        and (longest_s is None or (asked.time_limit_s or inf) <= longest_s)
        and serves(host, partition)
        and host.name not in asked.exclude_nodes
        and all(host.name in r.nodes and r.starts_at <= start < r.ends_at for r in own)
        and not any(
            host.name in each.nodes and each.starts_at < end and start < each.ends_at
            for each in run.world.reservations
            if each not in own
        )
    )


def passed_limits(run, holds):
    """The limits, licences and throttles that these holds pass together."""
    used, caps = Counter(), {}
    for hold in holds:
        job = run.jobs[hold.job_id]
        user, account, qos = job.owner
        amounts = (
            1,
            sum(each.millicpus for each in hold.allocations),
            sum(each.memory_mb for each in hold.allocations),
            sum(len(each.gpu_indexes) for each in hold.allocations),
        )
        drawn = [(name, count, run.policy.licenses[name]) for name, count in job.shape.licenses]
        if job.throttle:
            drawn.append((job.throttle, 1, job.throttle.limit))
        for limit in run.policy.limits:
            if (
                limit.account in (None, account, *_ABOVE.get(account, ()))
                and limit.partition in (None, hold.partition)
                and limit.qos in (None, qos)
            ):
                whose = {"user": user, "account": account}.get(limit.each)
                drawn += [
                    ((limit, whose, measure), amounts[measure], cap)
                    for measure, cap in enumerate(limit.caps)
                    if cap is not None
                ]
        for key, amount, cap in drawn:
            used[key] += amount
            caps[key] = cap
    return [key for key in used if used[key] > caps[key]]


def is_knapsack(asked):
    """Where placement is known not to try every choice."""
    return asked.gpus_per_job and (asked.tasks or 0) > 1 and asked.max_nodes > 1


def earliest(run, asked, holds):
    """With no overcommit."""
    moments = {run.now, *(each.end for each in holds)}
    moments |= {each.ends_at for each in run.world.reservations if each.ends_at > run.now}
    return next((at for at in sorted(moments) if any(placements(run, asked, holds, at))), inf)


def placements(run, asked, holds, start, hosts=None):
    """One way to fit, as (partition, allocations), for each partition and type of GPU."""
    hosts = run.world.nodes if hosts is None else hosts
    wants_gpus = asked.gpus_per_node or asked.gpus_per_job
    types = {host.gpu_type for host in hosts if host.gpus} if wants_gpus else {None}
    end = cut_off(run, asked, start + (asked.time_limit_s or inf))
    for partition, gpu_type in product(asked.partitions, types):
        parts = {
            host.name: _parts(run, asked, host, _least_on(host, holds, start, end))
            for host in hosts
            if may_use(run, asked, partition, host, start, end)
            and gpu_type in (None, host.gpu_type)
        }
        if found := _choose(asked, parts):
            yield partition, found


def _least_on(host, holds, start, end):
    there = [hold for hold in holds if any(each.node == host.name for each in hold.allocations)]
    moments = [start, *(each.start for each in there if start < each.start < end)]
    return tuple(map(min, zip(*(left_on(host, there, at) for at in moments), strict=True)))


def _parts(run, asked, host, left):
    """Each share of the job that the node could take, with the job-wide GPUs in it."""
    if not (asked.gpus_per_node or asked.gpus_per_job):
        reserve = run.policy.gpu_reserve
        left = (left[0] - left[2] * reserve.millicpus, left[1] - left[2] * reserve.memory_mb, 0)
    if asked.exclusive and left[0] < host.millicpus:
        return []
    counts = range(1, min(asked.tasks, 16) + 1) if asked.tasks else [asked.tasks_per_node or 1]
    parts = []
    for tasks, job_gpus in product(counts, range(1, min(asked.gpus_per_job, 4) + 1) or [0]):
        need = cases.need(asked, host, tasks, job_gpus)
        if all(wanted <= there for wanted, there in zip(need, left, strict=True)):
            cpu, memory, gpus = (
                (host.millicpus, host.memory_mb, host.gpus) if asked.exclusive else need
            )
            held = Allocation(host.name, tasks, cpu, memory, tuple(range(gpus)))
            parts.append((held, job_gpus))
    return parts


def _choose(asked, parts):
    """On as few nodes as will do."""
    if not set(asked.node_list) <= parts.keys():
        return None
    ways = {(0, 0, 0): ()}
    for name, choices in parts.items():
        grown = {
            (count + 1, tasks + (held.tasks if asked.tasks else 0), gpus + job_gpus): (*way, held)
            for (count, tasks, gpus), way in ways.items()
            for held, job_gpus in choices
            if count < asked.max_nodes
            and tasks + held.tasks <= (asked.tasks or inf)
            and gpus + job_gpus <= asked.gpus_per_job
        }
        ways = grown if name in asked.node_list else grown | ways
    counts = range(asked.min_nodes, asked.max_nodes + 1)
    wanted = ((count, asked.tasks or 0, asked.gpus_per_job) for count in counts)
    return next((ways[key] for key in wanted if key in ways), None)
