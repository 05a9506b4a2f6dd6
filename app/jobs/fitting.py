"""Whether a job could ever run in a partition and, if not, the nearest request that could."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from app.engine.model import Demand, Node, Placement, Shape, within
from app.engine.pools import Pool, narrowed, pool_key, pools_for, suits
from app.engine.venues import idle_placement, least_size
from app.formats import hostlist, units
from app.inventory.catalog import Catalog
from app.inventory.models import Partition
from app.jobs.reading import Reading
from app.jobs.schemas import JobOptions
from app.jobs.shaping import settle_counts, shape_of
from app.platform.errors import Invalid

_MAX_MEMO = 10_000
_ROUNDS = 10  # more nodes make room for more tasks or GPUs, which in turn can use more nodes


@dataclass(frozen=True)
class Fit:
    """A job on the partition's nodes, were they all idle."""

    placement: Placement
    kinds: tuple[Node, ...]
    """One of each size of node that it could get."""
    size: Demand
    """The least that it would hold there."""


class Misfit(NamedTuple):
    nearness: float
    """Higher when the job comes closer to fitting; picks the partition to speak of."""
    option: str | None
    message: str


class _Size(NamedTuple):
    option: str
    what: str
    flag: str
    """Up to its value."""
    show: Callable[[float], str] = "{:,.10g}".format
    write: Callable[[int], str] = str


_SIZES = (
    _Size("gpus", "GPUs on each node", "--gres=gpu:{type}"),
    _Size("gpus_per_job", "GPUs", "--gpus={type}"),
    _Size("gpus_per_task", "GPUs for each task", "--gpus-per-task={type}"),
    _Size("memory_mb", "of memory on each node", "--mem=", units.human_memory, units.format_memory),
    _Size("nodes", "nodes", "--nodes="),
    _Size("cpus_per_task", "CPUs for each task", "--cpus-per-task="),
    _Size("cpus_per_gpu", "CPUs for each GPU", "--cpus-per-gpu="),
    _Size(
        "memory_per_cpu_mb",
        "of memory for each CPU",
        "--mem-per-cpu=",
        units.human_memory,
        units.format_memory,
    ),
    _Size(
        "memory_per_gpu_mb",
        "of memory for each GPU",
        "--mem-per-gpu=",
        units.human_memory,
        units.format_memory,
    ),
    _Size("tasks_per_node", "tasks on each node", "--ntasks-per-node="),
    _Size("tasks", "tasks", "--ntasks="),
)
_TIME = _Size("time_limit_s", "of run time", "--time=", units.human_duration, units.format_duration)


def fit(site: Catalog, shape: Shape, partition: Partition) -> Fit | None:
    if not within(shape.time_limit_s, partition.max_time_s):
        return None
    key = (replace(shape, time_limit_s=None), partition.name)
    if len(site.memo) > _MAX_MEMO:
        site.memo.clear()
    if (found := site.memo.get(key, False)) is False:
        found = site.memo[key] = _fit(site, shape, partition.name)
    return found if isinstance(found, Fit) else None


def misfit(site: Catalog, needs: Shape, reading: Reading, partition: Partition) -> Misfit:
    """Why `fit` said no."""
    shape = shape_of(needs, reading.options, [partition])
    members = [node for node in site.nodes.values() if node.serves(partition.name)]
    if shape.reservation:
        reserved = site.reservations[shape.reservation].window.nodes
        if not (members := [node for node in members if node.name in reserved]):
            message = f"Reservation {shape.reservation} has no node in {partition.name}."
            return Misfit(-2, "reservation", f"{message} Choose another partition.")
    if unsuited := _unsuited(shape, members, partition.name):
        return unsuited
    options = reading.options
    # A total of GPUs that follows from the other counts is never cut by itself, but with them.
    total_follows = options.gpus_per_job and (options.gpus or options.gpus_per_task)
    if options.gpus_per_job and options.gpus:
        nodes = options.gpus_per_job // options.gpus
        options = options.model_copy(update={"nodes": nodes, "max_nodes": None})
    asked = {
        size.option: value
        for size in _SIZES
        if (value := getattr(options, size.option) or 0) > _least(size.option, shape)
        and not (total_follows and size.option == "gpus_per_job")
    }

    def cut_to(cuts: Mapping[str, int]) -> JobOptions:
        changed = {option: value for option, value in cuts.items() if value != asked[option]}
        cut = options.model_copy(
            update=changed | ({"max_nodes": None} if "nodes" in changed else {})
        )
        if cut.tasks and cut.nodes and cut.tasks_per_node and "nodes" in changed:
            cut.tasks = min(cut.tasks, cut.nodes * cut.tasks_per_node)
        if total_follows:
            by_task = (cut.gpus_per_task or 0) * (cut.tasks or 1)
            cut.gpus_per_job = by_task or (cut.gpus or 0) * (cut.nodes or 1)
        return cut

    def fits(cuts: Mapping[str, int]) -> bool:
        trial = replace(reading, options=cut_to(cuts), warnings=[])
        try:
            settle_counts(trial)
        except Invalid:
            return False
        cut = shape_of(needs, trial.options, [partition])
        return not trial.warnings and _placed(site, cut, partition.name) != []

    cuts = _nearest(asked, {option: _least(option, shape) for option in asked}, fits)
    nearest = cut_to(cuts or {})
    both = [(size, getattr(options, size.option), getattr(nearest, size.option)) for size in _SIZES]
    over = [(size, wanted, most) for size, wanted, most in both if wanted != most]
    nearness = 2 if over else 3  # a shorter time is the smallest change to ask for
    if not within(shape.time_limit_s, partition.max_time_s):
        over.append((_TIME, shape.time_limit_s, partition.max_time_s))
    if cuts is None or not over:
        return _default_too_large(site, shape, reading, partition) or Misfit(
            1, None, _no_nearest(site, shape, partition.name)
        )
    return Misfit(
        nearness + math.prod(most / wanted for _, wanted, most in over),
        over[0][0].option,
        _too_much(over, partition.name, shape.gpu_type),
    )


def _least(option: str, shape: Shape) -> int:
    return max(len(shape.node_list), 1) if option in ("nodes", "tasks", "gpus_per_job") else 1


def _nearest(
    asked: Mapping[str, float], least: dict[str, int], fits: Callable[[Mapping[str, int]], bool]
) -> dict[str, int] | None:
    """Smaller sizes that fit: one, if cutting one will do; else each, grown back in turn."""

    def grown(cuts: dict[str, int], option: str) -> dict[str, int]:
        low, high = cuts[option], int(asked[option])
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if fits(cuts | {option: middle}) else (low, middle - 1)
        return cuts | {option: low}

    if fits({}):
        return {}
    for option, value in least.items():
        if fits({option: value}):
            return grown({option: value}, option)
    if not fits(cuts := least):
        return None
    for _ in range(_ROUNDS):
        before, cuts = cuts, reduce(grown, least, cuts)
        if cuts == before:
            break
    return cuts


def _too_much(over: Sequence[tuple[_Size, int, int]], partition: str, gpu_type: str | None) -> str:
    wanted, limits, flags = [], [], []
    for size, asked, most in over:
        show = size.write if size.show(asked) == size.show(most) else size.show
        wanted.append(f"{show(asked)} {size.what}")
        what = re.sub(r"^(\w+)s\b", r"\1", size.what) if most == 1 else size.what
        limits.append(f"{show(most)} {what}" if len(over) > 1 else show(most))
        flags.append(size.flag.format(type=f"{gpu_type}:" if gpu_type else "") + size.write(most))
    return (
        f"It asks for {' and '.join(wanted)}, and the most that fits in {partition} is "
        f"{' and '.join(limits)}. Ask for {' '.join(flags)}."
    )


def _default_too_large(
    site: Catalog, shape: Shape, reading: Reading, partition: Partition
) -> Misfit | None:
    usual_mb = shape.memory_per_cpu_mb
    if not usual_mb or reading.options.memory_per_cpu_mb is not None:
        return None
    if not _placed(site, replace(shape, memory_per_cpu_mb=None), partition.name):
        return None
    return Misfit(
        2,
        "memory_mb",
        f"It would get {partition.name}'s default of {units.human_memory(usual_mb)} of memory for "
        "each CPU, which is more than a node there has. Ask for what it needs with --mem.",
    )


def _no_nearest(site: Catalog, shape: Shape, partition: str) -> str:
    pool = max(_pools(site, shape, partition), key=len)
    big = max(pool, key=lambda node: (node.gpus * shape.wants_gpus, node.millicpus))
    kept_back = any(site.gpu_reserve) and big.gpus > 0 and not shape.wants_gpus
    gpus = f" and {units.plural(big.gpus, 'GPU')}" if shape.wants_gpus else ""
    return (
        f"No set of nodes in {partition} can hold it. There it can use "
        f"{units.plural(len(pool), 'node')}, the largest with {units.human_cpus(big.millicpus)} "
        f"CPUs, {units.human_memory(big.memory_mb)} of memory{gpus}. Ask for no more than that"
        f"{', less what is kept back for idle GPUs' * kept_back}."
    )


def _pools(site: Catalog, shape: Shape, partition: str) -> list[Pool]:
    key = pool_key(shape, partition)
    pools: list[Pool] | None = site.memo.get(key)
    if pools is None:
        pools = site.memo[key] = pools_for(shape, partition, site.nodes.values())
    reserved = site.reservations[shape.reservation].window.nodes if shape.reservation else None
    return narrowed(shape, pools, reserved)


def _placed(site: Catalog, shape: Shape, partition: str) -> list[tuple[Pool, Placement]]:
    pools, reserve = _pools(site, shape, partition), site.gpu_reserve
    return [(pool, found) for pool in pools if (found := idle_placement(shape, pool, reserve))]


def _fit(site: Catalog, shape: Shape, partition: str) -> Fit | None:
    placed = _placed(site, shape, partition)
    if not placed:
        return None
    kinds = {
        (node.millicpus, node.memory_mb, node.gpus, node.mock): node
        for pool, _ in placed
        for node in pool
    }
    size = min(filter(None, (least_size(shape, pool, site.gpu_reserve) for pool, _ in placed)))
    return Fit(min((found for _, found in placed), key=len), tuple(kinds.values()), size)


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
        message = f"{hostlist.fold(outside)[:200]} is not in {name}. List nodes of one partition."
        return Misfit(-len(outside) / len(shape.node_list) / 2, "node_list", message)

    def offered(values: Iterable[str | None]) -> str:
        there = ", ".join(sorted(set(filter(None, values)))[:20])
        return there and f" On offer there: {there}."

    # Needs are added one at a time, so that the first to leave no node is the one named.
    so_far = Shape((), os=shape.os)
    steps: list[tuple[str, Shape, str, Callable[[Node], Iterable[str | None]]]] = [
        ("os", so_far, f"boots {shape.os.title()}", lambda node: node.systems),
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
            nearness = step / 10 + bool(there) / 20
            if option == "constraint" and "windows" in str(shape.features).lower():
                there += " To run on Windows, ask for --os=windows."
            return Misfit(nearness, option, f"No node in {name} {what}.{there}")
        if lacking := set(shape.node_list) - {node.name for node in suited}:
            message = f"It needs a node that {what}, and lists {hostlist.fold(lacking)[:200]}."
            return Misfit(0.5, "node_list", f"{message} Change the list, or drop it.")
        left = suited
    if {node.name for node in left} <= set(shape.exclude_nodes):
        return Misfit(0.9, "exclude_nodes", f"It excludes every node in {name} that could run it.")
    if len(pools_for(shape, name, (node for node in left if node.name in shape.node_list))) > 1:
        return Misfit(
            0.9,
            "node_list",
            "The nodes in its list differ in image or GPU type, or only some are simulated, and "
            "a job never spans such nodes. List nodes that are alike.",
        )
    return None
