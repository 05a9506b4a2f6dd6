"""Which nodes suit a shape, whatever is running on them."""

from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from app.engine.model import Node, Shape

PoolKey = tuple[Hashable, ...]


class Pool:
    """Nodes that one job may span, in the order in which idle ones are filled."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = tuple(nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def sizes(self) -> list[list[Node]]:
        """The nodes, in groups of one size."""
        alike: dict[tuple[int, int, int], list[Node]] = {}
        for node in self.nodes:
            alike.setdefault((node.millicpus, node.memory_mb, node.gpus), []).append(node)
        return list(alike.values())

    @cached_property
    def by_size(self) -> list["Pool"]:
        return [self] if len(self.sizes) == 1 else list(map(Pool, self.sizes))

    def sample(self, shape: Shape, most: int | None = None) -> list[Node]:
        """Few nodes, on which the job fits when they are idle if it fits on the whole pool.

        With at `most` so many of each size, it may not.
        """
        named = [self.by_name[name] for name in shape.node_list if name in self.by_name]
        count = min(shape.max_nodes, most or shape.max_nodes) + len(named)
        some = (node for alike in self.sizes for node in alike[:count])
        return list({node.name: node for node in (*named, *some)}.values())


def pool_key(shape: Shape, partition: str) -> PoolKey:
    """Shapes with one key have the same pools, until they are narrowed to what each names."""
    return (
        partition,
        shape.os,
        shape.image,
        shape.features,
        shape.may_use_local,
        shape.wants_gpus,
        shape.gpu_type,
    )


def suits(shape: Shape, node: Node) -> bool:
    return (
        shape.os in (node.systems if node.slurm else node.bootable)
        and (shape.may_use_local or not node.local)
        and (shape.image is None or shape.image == node.image)
        and (not shape.features or any(node.features.issuperset(all_) for all_ in shape.features))
        and (not shape.wants_gpus or (node.gpus > 0 and shape.gpu_type in (None, node.gpu_type)))
    )


def pools_for(shape: Shape, partition: str, nodes: Iterable[Node]) -> list[Pool]:
    """A job never spans two images, two GPU types, or real and simulated nodes."""
    suited = [node for node in nodes if node.serves(partition) and suits(shape, node)]
    suited.sort(key=lambda n: (not n.dedicated_to, n.gpus, n.millicpus, n.rank, n.name))
    pools: dict[tuple[object, ...], list[Node]] = {}
    for node in suited:
        kind = (node.image, node.mock, node.gpu_type if shape.wants_gpus else None)
        pools.setdefault(kind, []).append(node)
    return [Pool(pool) for pool in pools.values()]


def narrowed(shape: Shape, pools: list[Pool], reserved: frozenset[str] | None) -> list[Pool]:
    """Keeps to the job's own list of nodes and to those of its reservation, less the excluded."""
    only = reserved
    if len(shape.node_list) == shape.max_nodes:
        only = frozenset(shape.node_list) if only is None else only.intersection(shape.node_list)
    if only is None and not shape.exclude_nodes:
        return pools
    excluded = set(shape.exclude_nodes)
    kept = (
        Pool(n for n in pool if (only is None or n.name in only) and n.name not in excluded)
        for pool in pools
    )
    return [pool for pool in kept if pool]
