"""Whether a job could ever run in a partition and, if not, the nearest request that could."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from app.engine.model import Free, Node, Shape
from app.engine.placement import Placement, place
from app.engine.planning import within
from app.engine.pools import Pool, pool_key, pools_for, suits
from app.formats import hostlist, units
from app.inventory.catalog import Catalog
from app.inventory.models import Partition
from app.jobs.schemas import JobOptions
from app.jobs.shaping import shape_of

_MAX_MEMO = 10_000


@dataclass(frozen=True)
class Fit:
    """A job on the partition's nodes, were they all idle."""

    placement: Placement
    kinds: tuple[Node, ...]
    """One of each size of node that it could get."""


class Misfit(NamedTuple):
    nearness: float
    """Higher when the job comes closer to fitting; picks the partition to speak of."""
    option: str | None
    message: str


class _Size(NamedTuple):
    option: str
    what: str
    flag: str
    show: Callable[[int], str] = str
    write: Callable[[int], str] = str


_SIZES = (
    _Size("gpus", "GPUs on each node", "--gpus-per-node"),
    _Size("gpus_per_job", "GPUs", "--gpus"),
    _Size("gpus_per_task", "GPUs for each task", "--gpus-per-task"),
    _Size("memory_mb", "of memory on each node", "--mem", units.human_memory, units.format_memory),
    _Size("nodes", "nodes", "--nodes"),
    _Size("cpus_per_task", "CPUs for each task", "--cpus-per-task"),
    _Size("cpus_per_gpu", "CPUs for each GPU", "--cpus-per-gpu"),
    _Size(
        "memory_per_cpu_mb",
        "of memory for each CPU",
        "--mem-per-cpu",
        units.human_memory,
        units.format_memory,
    ),
    _Size(
        "memory_per_gpu_mb",
        "of memory for each GPU",
        "--mem-per-gpu",
        units.human_memory,
        units.format_memory,
    ),
    _Size("tasks_per_node", "tasks on each node", "--ntasks-per-node"),
    _Size("tasks", "tasks", "--ntasks"),
)


def fit(site: Catalog, shape: Shape, partition: Partition) -> Fit | None:
    if not within(shape.time_limit_s, partition.max_time_s):
        return None
    key = (replace(shape, time_limit_s=None), partition.name)
    if len(site.memo) > _MAX_MEMO:
        site.memo.clear()
    if (found := site.memo.get(key, False)) is False:
        found = site.memo[key] = _fit(site, shape, partition.name)
    return found if isinstance(found, Fit) else None


def misfit(site: Catalog, needs: Shape, options: JobOptions, partition: Partition) -> Misfit:
    """Why `fit` said no."""
    shape = shape_of(needs, options, [partition])
    members = [node for node in site.nodes.values() if partition.name in node.partitions]
    if unsuited := _unsuited(shape, members, partition.name):
        return unsuited

    def fits(trial: JobOptions) -> bool:
        return _placed(site, shape_of(needs, trial, [partition]), partition.name) != []

    if fits(options):
        most = partition.max_time_s or 0
        return Misfit(
            3 + most / (shape.time_limit_s or most),
            "time_limit_s",
            f"It asks for {units.human_duration(shape.time_limit_s or 0)}, and {partition.name} "
            f"allows {units.human_duration(most)}. Ask for --time={units.format_duration(most)}.",
        )
    for size in _SIZES:
        asked = int(getattr(options, size.option) or 0)
        if most := _most_that_fits(options, size.option, asked, fits):
            return Misfit(
                2 + most / asked,
                size.option,
                f"It asks for {size.show(asked)} {size.what}, and the most that fits in "
                f"{partition.name} is {size.show(most)}. Ask for {size.flag}={size.write(most)}.",
            )
    usable = [node for pool in _pools(site, shape, partition.name) for node in pool] or members
    big = max(usable, key=lambda node: (node.gpus * shape.wants_gpus, node.millicpus))
    gpus = f" and {units.plural(big.gpus, 'GPU')}" if shape.wants_gpus else ""
    return Misfit(
        1 + big.millicpus / 1e9,
        None,
        f"It is too big for {partition.name} in more than one way. There it can use "
        f"{units.plural(len(usable), 'node')}, the largest with {units.human_cpus(big.millicpus)} "
        f"CPUs, {units.human_memory(big.memory_mb)} of memory{gpus}. Ask for no more than that.",
    )


def _pools(site: Catalog, shape: Shape, partition: str) -> list[Pool]:
    key = pool_key(shape, partition)
    pools: list[Pool] | None = site.memo.get(key)
    if pools is None:
        pools = site.memo[key] = pools_for(shape, partition, site.nodes.values())
    return pools


def _placed(site: Catalog, shape: Shape, partition: str) -> list[tuple[Pool, Placement]]:
    pools = _pools(site, shape, partition)
    return [(pool, found) for pool in pools if (found := place(shape, pool, Free.all_of))]


def _fit(site: Catalog, shape: Shape, partition: str) -> Fit | None:
    placed = _placed(site, shape, partition)
    if not placed:
        return None
    named = set(shape.node_list) if len(shape.node_list) == shape.max_nodes else None
    kinds = {
        (node.millicpus, node.memory_mb, node.gpus, node.mock, node.os): node
        for pool, _ in placed
        for node in pool
        if named is None or node.name in named
    }
    return Fit(min((found for _, found in placed), key=len), tuple(kinds.values()))


def _most_that_fits(
    options: JobOptions, option: str, asked: int, fits: Callable[[JobOptions], bool]
) -> int:
    def with_value(value: int) -> JobOptions:
        return options.model_copy(update={option: value})

    if asked < 2 or not fits(with_value(1)):
        return 0
    low, high = 1, asked - 1
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if fits(with_value(middle)) else (low, middle - 1)
    return low


def _unsuited(shape: Shape, members: Sequence[Node], name: str) -> Misfit | None:
    if not members:
        return Misfit(-2, "partition", f"{name} has no nodes. Choose another partition.")
    left = [node for node in members if shape.may_use_local or not node.local]
    if not left:
        return Misfit(
            -1,
            "partition",
            f"{name} runs jobs as the server's own Unix user, so only admins may use it. "
            "Choose another partition, or ask an admin to add nodes.",
        )
    if outside := set(shape.node_list) - {node.name for node in left}:
        message = (
            f"{hostlist.fold(outside)[:200]} is not among the nodes that you may use in {name}."
        )
        return Misfit(0, "node_list", message)

    def offered(values: Iterable[str | None]) -> str:
        return ", ".join(sorted(set(filter(None, values)))[:20]) or "none"

    # Needs are added one at a time, so that the first to leave no node is the one named.
    so_far = Shape((), os=shape.os)
    steps: list[tuple[str, Shape, str, Callable[[Node], Iterable[str | None]]]] = [
        ("os", so_far, f"boots {shape.os.title()}", lambda node: node.bootable),
    ]
    if shape.wants_gpus:
        so_far = replace(so_far, gpus_per_node=1, gpu_type=shape.gpu_type)
        what = f"has {shape.gpu_type} GPUs" if shape.gpu_type else "has a GPU"
        steps.append(
            ("gpu_type" if shape.gpu_type else "gpus", so_far, what, lambda n: [n.gpu_type])
        )
    so_far = replace(so_far, image=shape.image)
    steps.append(("image", so_far, f"has the image {shape.image}", lambda node: [node.image]))
    so_far = replace(so_far, features=shape.features)
    steps.append(("constraint", so_far, "meets the constraint", lambda node: node.features))
    for step, (option, needs, what, has) in enumerate(steps):
        suited = [node for node in left if suits(needs, node)]
        if not suited:
            there = offered(value for node in left for value in has(node))
            nearness = step / 10 + (there != "none") / 20
            return Misfit(nearness, option, f"No node in {name} {what}. On offer there: {there}.")
        left = suited
    if {node.name for node in left} <= set(shape.exclude_nodes):
        return Misfit(0.9, "exclude_nodes", f"It excludes every node in {name} that could run it.")
    return None
