"""One way for a job to run: a partition, and a pool of its nodes that could hold the job."""

from dataclasses import dataclass, replace

from app.engine import placement
from app.engine.model import Demand, Free, Node, Partition, Placement, Shape, total
from app.engine.pools import Pool
from app.engine.rules import GpuReserve


@dataclass(frozen=True, slots=True, eq=False)
class Venue:
    """Shared by all shapes of one geometry, so its own shape's time limit means nothing."""

    shape: Shape
    partition: str
    pool: Pool
    overcommit: bool
    reserve: GpuReserve | None
    whole_tasks: int
    """The job's tasks, if one node of the pool could hold them all, or else 0."""
    share: tuple[int, int]
    """The tasks and job-wide GPUs that a node must take to be of any use."""
    least: Demand
    """No more than that share needs on any node."""
    size: Demand
    """No more than the whole job holds, wherever it is placed."""

    def need_on(self, node: Node) -> Demand:
        return _need_on(self.shape, node, self.share)


def idle_room(shape: Shape, reserve: GpuReserve) -> placement.FreeOf:
    if shape.wants_gpus or not any(reserve):
        return Free.all_of
    return lambda node: reserve.left_of(Free.all_of(node))


def idle_placement(shape: Shape, pool: Pool, reserve: GpuReserve) -> Placement | None:
    return placement.place(shape, pool.sample(shape), idle_room(shape, reserve))


def least_size(shape: Shape, pool: Pool, reserve: GpuReserve) -> Demand | None:
    """What the job would hold, were the pool idle, if it took no more nodes than it must."""
    if placement.takes_all_it_can(shape):
        shape = replace(shape, max_nodes=shape.min_nodes)
    found = idle_placement(shape, pool, reserve)
    return total(found) if found else None


def venue_in(shape: Shape, partition: Partition, pool: Pool, reserve: GpuReserve) -> Venue | None:
    if idle_placement(shape, pool, reserve) is None:
        return None
    room = idle_room(shape, reserve)
    kinds = [alike[0] for alike in pool.sizes]
    offers = [each for node in kinds if (each := placement.offer(shape, node, room(node)))]
    others = shape.max_nodes - 1
    tasks, gpus = placement.least_share(shape)
    share = (
        max(tasks, (shape.tasks or 0) - others * max(each.tasks for each in offers)),
        max(gpus, shape.gpus_per_job - others * max(each.gpus for each in offers)),
    )
    needs = [_need_on(shape, each.node, share) for each in offers]
    least = Demand(*map(min, zip(*needs, strict=True)))
    nodes, all_tasks = shape.min_nodes, shape.tasks or 0
    millicpus = max(nodes * least.millicpus, all_tasks * shape.millicpus_per_task)
    size = Demand(
        millicpus,
        max(nodes * least.memory_mb, millicpus * (shape.memory_per_cpu_mb or 0) // 1000),
        max(nodes * least.gpus, shape.gpus_per_job, all_tasks * shape.gpus_per_task),
    )
    whole_tasks = placement.tasks_if_whole(shape)
    return Venue(
        shape=shape,
        partition=partition.name,
        pool=pool,
        overcommit=partition.overcommit and not shape.exclusive,
        reserve=None if room == Free.all_of else reserve,
        whole_tasks=whole_tasks if any(each.tasks >= whole_tasks for each in offers) else 0,
        share=share,
        least=least,
        size=size,
    )


def _need_on(shape: Shape, node: Node, share: tuple[int, int]) -> Demand:
    need = placement.demand(shape, node, *share)
    return need._replace(millicpus=node.millicpus) if shape.exclusive else need
