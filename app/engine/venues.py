"""One way for a job to run: a partition, and a pool of its nodes that could hold the job."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from app.engine import placement
from app.engine.model import Allocation, Demand, Free, Node, Partition, Placement, Shape, total
from app.engine.pools import Pool
from app.engine.rules import GpuReserve

_MAX_SHARES = 1000
_FIRST_SAMPLE = 16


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

    most: Demand
    """And no less."""
    plain: bool
    """It fits on any one node that has `least` free, and holds just that. Most jobs are so."""
    _shares: dict[tuple[int, int, Free], tuple[int, int] | None] = field(default_factory=dict)

    def plainly_on(self, name: str, gpu_indexes: Sequence[int]) -> Placement:
        millicpus, memory_mb, gpus = self.least
        indexes = tuple(gpu_indexes[:gpus]) if gpus else ()
        return (Allocation(name, self.whole_tasks, millicpus, memory_mb, indexes),)

    def offer(self, node: Node, free: Free) -> placement.Offer | None:
        """Nodes of one size with as much free make the same offer, so it is worked out once."""
        key = (node.millicpus, node.memory_mb, free)
        if key not in self._shares:
            if len(self._shares) > _MAX_SHARES:
                self._shares.clear()
            found = placement.offer(self.shape, node, free)
            self._shares[key] = found[2:] if found else None
        share = self._shares[key]
        return placement.Offer(node, free, *share) if share else None


def idle_room(shape: Shape, reserve: GpuReserve) -> placement.FreeOf:
    if shape.wants_gpus or not any(reserve):
        return Free.all_of
    return lambda node: reserve.left_of(Free.all_of(node))


def idle_placement(shape: Shape, pool: Pool, reserve: GpuReserve) -> Placement | None:
    return placement.place(shape, pool.sample(shape), idle_room(shape, reserve))


def least_size(shape: Shape, pool: Pool, reserve: GpuReserve) -> Demand | None:
    """What the job would hold, were the pool idle, if it took no more nodes than it must."""
    found = _on_fewest(shape, pool, reserve)
    return total(found) if found else None


def venue_in(shape: Shape, partition: Partition, pool: Pool, reserve: GpuReserve) -> Venue | None:
    room = idle_room(shape, reserve)
    fits_on_few = placement.place(shape, pool.sample(shape, _FIRST_SAMPLE), room)
    if not fits_on_few and idle_placement(shape, pool, reserve) is None:
        return None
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
    most, kept_back = _most(shape, offers), None if room == Free.all_of else reserve
    special = shape.max_nodes > 1 or shape.exclusive or partition.overcommit or kept_back
    return Venue(
        shape=shape,
        partition=partition.name,
        pool=pool,
        overcommit=partition.overcommit and not shape.exclusive,
        reserve=kept_back,
        whole_tasks=whole_tasks if any(each.tasks >= whole_tasks for each in offers) else 0,
        share=share,
        least=least,
        size=size,
        most=most,
        plain=least == most and not special,
    )


def frugal(venue: Venue, partition: Partition, reserve: GpuReserve) -> list[Venue]:
    """For a job near a limit: the ways to run on the fewest nodes, where what it holds is known."""
    found: list[Venue] = []
    for pool in (*venue.pool.by_size, venue.pool):
        if pool is venue.pool and found:
            break  # sizes are mixed only where no one size will do
        if held := _on_fewest(venue.shape, pool, reserve):
            shape = replace(venue.shape, min_nodes=len(held), max_nodes=len(held))
            if narrow := venue_in(shape, partition, pool, reserve):
                found.append(replace(narrow, size=total(held), most=total(held)))
    return sorted(found, key=lambda each: each.size)


def _on_fewest(shape: Shape, pool: Pool, reserve: GpuReserve) -> Placement | None:
    if placement.takes_all_it_can(shape):
        shape = replace(shape, max_nodes=shape.min_nodes)
    return idle_placement(shape, pool, reserve)


def _most(shape: Shape, offers: list[placement.Offer]) -> Demand:
    """A job that takes all the nodes that it can gives them up to keep within a limit."""
    count = shape.min_nodes if placement.takes_all_it_can(shape) else shape.max_nodes
    nodes = [each.node for each in offers]
    if shape.exclusive:
        held = [(node.millicpus, node.memory_mb, node.gpus) for node in nodes]
    else:
        held = [placement.demand(shape, each.node, each.tasks, each.gpus) for each in offers]
    millicpus, memory_mb, gpus = (count * max(each) for each in zip(*held, strict=True))
    if shape.tasks and count > 1 and not shape.exclusive:
        tasks = max(shape.tasks, count)
        by_node = 0 if shape.gpus_per_job else count * shape.gpus_per_node
        gpus = min(gpus, shape.gpus_per_job + tasks * shape.gpus_per_task + by_node)
        millicpus = min(
            millicpus, tasks * shape.millicpus_per_task + gpus * shape.millicpus_per_gpu
        )
        if shape.memory_mb is None and shape.memory_per_gpu_mb is None:
            on_one = (placement.demand(shape, node, 1, 1) for node in nodes)
            memory_mb = min(memory_mb, max(-(-millicpus * m // cpu) for cpu, m, _ in on_one))
    return Demand(millicpus, memory_mb, gpus)


def _need_on(shape: Shape, node: Node, share: tuple[int, int]) -> Demand:
    need = placement.demand(shape, node, *share)
    return need._replace(millicpus=node.millicpus) if shape.exclusive else need
