"""Fits one job's tasks, memory and GPUs onto a pool of nodes."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from app.engine.model import Allocation, Free, Node, Shape

FreeOf = Callable[[Node], Free]
Placement = tuple[Allocation, ...]


class Demand(NamedTuple):
    millicpus: int
    memory_mb: int
    gpus: int


class _Offer(NamedTuple):
    """The most of a job that one node could take."""

    node: Node
    free: Free
    tasks: int
    gpus: int


def demand(shape: Shape, node: Node, tasks: int, job_gpus: int) -> Demand:
    """What `tasks` tasks, and `job_gpus` of the GPUs asked for job-wide, need on one node."""
    gpus = max(shape.gpus_per_node, shape.gpus_per_task * tasks, job_gpus)
    millicpus = max(tasks * shape.millicpus_per_task, gpus * shape.millicpus_per_gpu)
    if shape.memory_mb is not None:
        memory_mb = shape.memory_mb or node.memory_mb
    elif shape.memory_per_gpu_mb is not None:
        memory_mb = gpus * shape.memory_per_gpu_mb
    elif shape.memory_per_cpu_mb is not None:
        memory_mb = -(-millicpus * shape.memory_per_cpu_mb // 1000)
    else:
        memory_mb = node.memory_mb * millicpus // node.millicpus
    return Demand(millicpus, memory_mb, gpus)


def place(shape: Shape, pool: Sequence[Node], free_of: FreeOf) -> Placement | None:
    """The first node that holds the whole job, or else as few nodes as will."""
    return next(placements(shape, pool, free_of), None)


def could_use(shape: Shape, node: Node) -> bool:
    """Whether the node, were it idle, could hold the job or a part of it."""
    if len(shape.node_list) == shape.max_nodes:
        return node.name in shape.node_list
    if shape.max_nodes == 1:
        return place(shape, (node,), Free.all_of) is not None
    return _offer(shape, node, Free.all_of(node)) is not None


def placements(shape: Shape, pool: Sequence[Node], free_of: FreeOf) -> Iterator[Placement]:
    """Places one job of a shape after another, for a caller that takes each before the next.

    What is free only shrinks meanwhile, so a node that was too full once is not tried again.
    That is what keeps a pass linear in nodes plus jobs.

    It finds a fit whenever there is one, with one exception. Choosing nodes for both a count of
    tasks and a job-wide count of GPUs is a knapsack problem, so only two choices are tried: the
    nodes with most room for tasks, and those with most GPUs.
    """
    if shape.min_nodes == 1 and (shape.tasks is not None or shape.max_nodes == 1):
        tasks = shape.tasks or shape.tasks_per_node or 1
        gpus = shape.gpus_per_job
        if tasks <= (shape.tasks_per_node or tasks) and gpus <= (shape.gpus_per_node or gpus):
            for node in pool:
                if shape.node_list and (node.name,) != shape.node_list:
                    continue
                while _fits(shape, node, free := free_of(node), tasks, gpus):
                    yield (_allocate(shape, node, free, tasks, gpus),)
    while shape.max_nodes > 1:
        offers = [offer for node in pool if (offer := _offer(shape, node, free_of(node)))]
        spread = _spread(shape, offers, lambda offer: (-offer.tasks, -offer.gpus))
        if spread is None and shape.gpus_per_job:
            spread = _spread(shape, offers, lambda offer: (-offer.gpus, -offer.tasks))
        if spread is None:
            return
        yield spread
        pool = [offer.node for offer in offers]


def _fits(shape: Shape, node: Node, free: Free, tasks: int, job_gpus: int) -> bool:
    if free.millicpus < (node.millicpus if shape.exclusive else shape.millicpus_per_task):
        return False
    need = demand(shape, node, tasks, job_gpus)
    return (
        need.millicpus <= free.millicpus
        and need.memory_mb <= free.memory_mb
        and need.gpus <= len(free.gpu_indexes)
    )


def _allocate(shape: Shape, node: Node, free: Free, tasks: int, job_gpus: int) -> Allocation:
    if shape.exclusive:
        return Allocation(node.name, tasks, *free)
    need = demand(shape, node, tasks, job_gpus)
    return Allocation(
        node.name, tasks, need.millicpus, need.memory_mb, free.gpu_indexes[: need.gpus]
    )


def _offer(shape: Shape, node: Node, free: Free) -> _Offer | None:
    least_gpus = (shape.gpus_per_node or 1) if shape.gpus_per_job else 0
    least_tasks = 1 if shape.tasks is not None else shape.tasks_per_node or 1
    if not _fits(shape, node, free, least_tasks, least_gpus):
        return None
    most_tasks = least_tasks if shape.tasks is None else shape.tasks_per_node or shape.tasks
    most_gpus = min(shape.gpus_per_job, shape.gpus_per_node or shape.gpus_per_job)
    # Each need is the larger of a part from tasks and a part from GPUs, so the two maxima
    # can be found apart and still hold together.
    tasks = _most(least_tasks, most_tasks, lambda n: _fits(shape, node, free, n, least_gpus))
    gpus = _most(least_gpus, most_gpus, lambda n: _fits(shape, node, free, least_tasks, n))
    return _Offer(node, free, tasks, gpus)


def _most(low: int, high: int, fits: Callable[[int], bool]) -> int:
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if fits(middle) else (low, middle - 1)
    return low


def _spread(
    shape: Shape, offers: list[_Offer], roomiest: Callable[[_Offer], tuple[int, int]]
) -> Placement | None:
    named = set(shape.node_list)
    ordered = sorted(offers, key=lambda offer: (offer.node.name not in named, roomiest(offer)))
    if sum(offer.node.name in named for offer in offers) < len(named):
        return None
    # Without a task count, a range of nodes means as many as are free, as in Slurm.
    greedy = shape.tasks is None and not shape.gpus_per_job
    wanted = min(shape.max_nodes, len(ordered)) if greedy else 0
    tasks = gpus = 0
    for count, offer in enumerate(islice(ordered, shape.max_nodes), start=1):
        tasks += offer.tasks
        gpus += offer.gpus
        enough = tasks >= (shape.tasks or 0) and gpus >= shape.gpus_per_job
        if enough and count >= max(shape.min_nodes, wanted):
            return _share_out(shape, sorted(ordered[:count], key=lambda offer: offer.node.rank))
    return None


def _share_out(shape: Shape, chosen: list[_Offer]) -> Placement | None:
    if shape.gpus_per_job and shape.gpus_per_job < len(chosen) * (shape.gpus_per_node or 1):
        return None  # every node of a GPU job gets a GPU
    tasks = [offer.tasks for offer in chosen]
    if shape.tasks is not None:
        # A node that is there for its GPUs alone still gets one task's CPUs.
        tasks = _evenly(max(shape.tasks, len(chosen)), tasks)
    gpus = _evenly(shape.gpus_per_job, [offer.gpus for offer in chosen])
    return tuple(
        _allocate(shape, offer.node, offer.free, task_count, gpu_count)
        for offer, task_count, gpu_count in zip(chosen, tasks, gpus, strict=True)
    )


def _evenly(total: int, limits: list[int]) -> list[int]:
    """Splits `total` as evenly as the limits allow; earlier places get the remainder."""
    shares = [0] * len(limits)
    tightest_first = sorted(range(len(limits)), key=lambda place: (limits[place], -place))
    for done, place in enumerate(tightest_first):
        shares[place] = min(limits[place], total // (len(limits) - done))
        total -= shares[place]
    return shares
