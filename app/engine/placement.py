"""Fits one job's tasks, memory and GPUs onto nodes."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from app.engine.model import Allocation, Demand, Free, Node, Placement, Shape

FreeOf = Callable[[Node], Free]


class Offer(NamedTuple):
    """The most of a job that one node could take."""

    node: Node
    free: Free
    tasks: int
    gpus: int


def demand(shape: Shape, node: Node, tasks: int, job_gpus: int) -> Demand:
    """What `tasks` tasks, and `job_gpus` of the GPUs asked for job-wide, need on one node."""
    gpus, millicpus = 0, tasks * shape.millicpus_per_task
    if shape.wants_gpus:
        gpus = max(shape.gpus_per_node, shape.gpus_per_task * tasks, job_gpus)
        millicpus = max(millicpus, gpus * shape.millicpus_per_gpu)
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
    """The first node that holds the whole job, or else as few nodes as will.

    It finds a fit whenever there is one, with one exception. Choosing nodes for both a count of
    tasks and a job-wide count of GPUs is a knapsack problem, so only two choices are tried: the
    nodes with most room for tasks, and those with most GPUs.
    """
    if tasks := tasks_if_whole(shape):
        for node in pool:
            if found := whole(shape, node, free_of(node), tasks):
                return found
    if shape.max_nodes == 1:
        return None
    return spread(shape, filter(None, (offer(shape, node, free_of(node)) for node in pool)))


def tasks_if_whole(shape: Shape) -> int:
    """Its tasks, if the job would be content with one node, or else 0."""
    if shape.min_nodes > 1 or (shape.tasks is None and shape.max_nodes > 1):
        return 0
    tasks, gpus = shape.tasks or shape.tasks_per_node or 1, shape.gpus_per_job
    allowed = tasks <= (shape.tasks_per_node or tasks) and gpus <= (shape.gpus_per_node or gpus)
    return tasks if allowed else 0


def whole(shape: Shape, node: Node, free: Free, tasks: int) -> Placement | None:
    if shape.node_list and (node.name,) != shape.node_list:
        return None
    if need := _need(shape, node, free, tasks, shape.gpus_per_job):
        return (_allocate(shape, node, free, tasks, need),)
    return None


def offer(shape: Shape, node: Node, free: Free) -> Offer | None:
    least_tasks, least_gpus = least_share(shape)
    if not _need(shape, node, free, least_tasks, least_gpus):
        return None
    most_tasks, most_gpus = greatest_share(shape)
    # Each need is the larger of a part from tasks and a part from GPUs, so the two maxima
    # can be found apart and still hold together.
    tasks, gpus = min(most_tasks, free.millicpus // shape.millicpus_per_task), most_gpus
    if tasks > least_tasks:
        tasks = _most(least_tasks, tasks, lambda n: _need(shape, node, free, n, least_gpus))
    if gpus > least_gpus:
        gpus = _most(least_gpus, gpus, lambda n: _need(shape, node, free, least_tasks, n))
    return Offer(node, free, tasks, gpus)


def least_share(shape: Shape) -> tuple[int, int]:
    """The tasks, and the job-wide GPUs, that any node of the job must take."""
    tasks = 1 if shape.tasks is not None else shape.tasks_per_node or 1
    return tasks, (shape.gpus_per_node or 1) if shape.gpus_per_job else 0


def greatest_share(shape: Shape) -> tuple[int, int]:
    tasks = shape.tasks_per_node or shape.tasks or 1
    return tasks, min(shape.gpus_per_job, shape.gpus_per_node or shape.gpus_per_job)


def takes_all_it_can(shape: Shape) -> bool:
    """Without a task count, a range of nodes means as many as are free, as in Slurm."""
    return shape.tasks is None and not shape.gpus_per_job


def spread(shape: Shape, offers: Iterable[Offer]) -> Placement | None:
    listed = list(offers)
    found = _spread(shape, listed, lambda offer: (-offer.tasks, -offer.gpus))
    if found is None and shape.gpus_per_job:
        return _spread(shape, listed, lambda offer: (-offer.gpus, -offer.tasks))
    return found


class Offers:
    """Offers as they come and go, and a quick answer to whether they could hold the job."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self.by_node: dict[str, Offer] = {}
        self._tasks = self._gpus = 0
        self._sizes: dict[tuple[int, int], int] = {}
        """How many offers there are of so many tasks and GPUs."""

    def set(self, name: str, new: Offer | None) -> None:
        if old := self.by_node.pop(name, None):
            self._tasks -= old.tasks
            self._gpus -= old.gpus
            self._sizes[old[2:]] -= 1
        if new:
            self.by_node[name] = new
            self._tasks += new.tasks
            self._gpus += new.gpus
            self._sizes[new[2:]] = self._sizes.get(new[2:], 0) + 1

    def may_do(self) -> bool:
        shape = self._shape
        return (
            self._tasks >= (shape.tasks or 0)
            and len(self.by_node) >= shape.min_nodes
            and self._gpus >= shape.gpus_per_job
            and all(name in self.by_node for name in shape.node_list)
            and self._best(0) >= (shape.tasks or 0)
            and self._best(1) >= shape.gpus_per_job
        )

    def placement(self) -> Placement | None:
        return spread(self._shape, self.by_node.values()) if self.may_do() else None

    def _best(self, measure: int) -> int:
        """The most tasks, or GPUs, on as many nodes as the job may have."""
        best, places = 0, self._shape.max_nodes
        for size in sorted(self._sizes, key=itemgetter(measure), reverse=True):
            count = min(self._sizes[size], places)
            best, places = best + size[measure] * count, places - count
        return best


def _need(shape: Shape, node: Node, free: Free, tasks: int, job_gpus: int) -> Demand | None:
    """If the node has it."""
    if shape.exclusive and free.millicpus < node.millicpus:
        return None
    need = demand(shape, node, tasks, job_gpus)
    fits = need[0] <= free[0] and need[1] <= free[1] and need[2] <= len(free[2])
    return need if fits else None


def _allocate(shape: Shape, node: Node, free: Free, tasks: int, need: Demand) -> Allocation:
    if shape.exclusive:
        return Allocation(node.name, tasks, *free)
    return Allocation(
        node.name, tasks, need.millicpus, need.memory_mb, free.gpu_indexes[: need.gpus]
    )


def _most(low: int, high: int, fits: Callable[[int], object]) -> int:
    middle = high  # which usually fits
    while low < high:
        low, high = (middle, high) if fits(middle) else (low, middle - 1)
        middle = (low + high + 1) // 2
    return low


def _spread(
    shape: Shape, offers: list[Offer], roomiest: Callable[[Offer], tuple[int, int]]
) -> Placement | None:
    named = set(shape.node_list)
    ordered = sorted(offers, key=lambda offer: (offer.node.name not in named, roomiest(offer)))
    if sum(offer.node.name in named for offer in offers) < len(named):
        return None
    wanted = min(shape.max_nodes, len(ordered)) if takes_all_it_can(shape) else 0
    tasks = gpus = 0
    for count, each in enumerate(islice(ordered, shape.max_nodes), start=1):
        tasks += each.tasks
        gpus += each.gpus
        enough = tasks >= (shape.tasks or 0) and gpus >= shape.gpus_per_job
        if enough and count >= max(shape.min_nodes, wanted):
            return _share_out(shape, sorted(ordered[:count], key=lambda offer: offer.node.rank))
    return None


def _share_out(shape: Shape, chosen: list[Offer]) -> Placement | None:
    if shape.gpus_per_job and shape.gpus_per_job < len(chosen) * (shape.gpus_per_node or 1):
        return None  # every node of a GPU job gets a GPU
    tasks = [offer.tasks for offer in chosen]
    if shape.tasks is not None:
        # A node that is there for its GPUs alone still gets one task's CPUs.
        tasks = _evenly(max(shape.tasks, len(chosen)), tasks)
    gpus = _evenly(shape.gpus_per_job, [offer.gpus for offer in chosen])
    return tuple(
        _allocate(shape, node, free, task_count, demand(shape, node, task_count, gpu_count))
        for (node, free, _, _), task_count, gpu_count in zip(chosen, tasks, gpus, strict=True)
    )


def _evenly(total: int, limits: list[int]) -> list[int]:
    """Splits `total` as evenly as the limits allow; earlier places get the remainder."""
    if total == sum(limits):
        return limits
    shares = [0] * len(limits)
    tightest_first = sorted(range(len(limits)), key=lambda place: (limits[place], -place))
    for done, place in enumerate(tightest_first):
        shares[place] = min(limits[place], total // (len(limits) - done))
        total -= shares[place]
    return shares
