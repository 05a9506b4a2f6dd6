"""Which nodes suit a shape, whatever is running on them."""

from collections.abc import Hashable, Iterable

from app.engine.model import Node, Shape

Pool = tuple[Node, ...]
PoolKey = tuple[Hashable, ...]


def pool_key(shape: Shape, partition: str) -> PoolKey:
    """Shapes with one key have the same pools."""
    return (
        partition,
        shape.os,
        shape.image,
        shape.features,
        shape.exclude_nodes,
        shape.may_use_local,
        shape.wants_gpus,
        shape.gpu_type,
    )


def suits(shape: Shape, node: Node) -> bool:
    return (
        shape.os in node.bootable
        and (shape.may_use_local or not node.local)
        and (shape.image is None or shape.image == node.image)
        and (not shape.features or any(node.features.issuperset(all_) for all_ in shape.features))
        and (not shape.wants_gpus or (node.gpus > 0 and shape.gpu_type in (None, node.gpu_type)))
    )


def pools_for(shape: Shape, partition: str, nodes: Iterable[Node]) -> list[Pool]:
    """A job never spans two images, two GPU types, or real and simulated nodes."""
    excluded = set(shape.exclude_nodes)
    pools: dict[tuple[object, ...], list[Node]] = {}
    for node in sorted(nodes, key=lambda node: (node.rank, node.name)):
        if partition in node.partitions and node.name not in excluded and suits(shape, node):
            kind = (node.image, node.mock, node.gpu_type if shape.wants_gpus else None)
            pools.setdefault(kind, []).append(node)
    return [tuple(pool) for pool in pools.values()]
