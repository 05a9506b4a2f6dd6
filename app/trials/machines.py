"""The machine that a trial replays on: the site's, or one inferred from the history."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from math import ceil

from sqlalchemy import select

from app.engine.changes import NodeSet
from app.engine.model import Account, Grant, Node, Partition
from app.engine.replay import Machine, Queue
from app.formats import hostlist, units
from app.identity import standing
from app.identity.models import accounts
from app.inventory import catalog
from app.inventory.schemas import PartitionChange
from app.platform.database import Tx
from app.trials.history import Past
from app.trials.schemas import NewTrial
from app.trials.terms import Terms

_MAX_INFERRED_NODES = 500
"""In one partition. Past it, the nodes are made larger."""
_GUESSED_NODES = 64
"""The same, where no job says how many nodes it had."""


@dataclass(frozen=True)
class Setup:
    """All that a replay runs under."""

    terms: Terms
    nodes: Mapping[str, Node]
    accounts: Sequence[Account]
    shares: Mapping[str, int]
    reboot_times_s: Mapping[str, float] = field(default_factory=dict)
    inferred: bool = False
    grants: tuple[Grant, ...] = ()

    def under(self, terms: Terms) -> "Setup":
        return replace(self, terms=terms)

    def nodes_of(self, partition: str) -> list[Node]:
        names = hostlist.expand(self.terms.partitions[partition].nodes)
        return sorted((self.nodes[n] for n in names if n in self.nodes), key=lambda n: n.rank)

    def machine(self) -> Machine:
        listed: dict[str, list[str]] = defaultdict(list)
        queues, partitions = {}, self.terms.partitions
        for name, each in partitions.items():
            partition = Partition(name, each.max_time_s, each.overcommit_for_gpus)
            queues[name] = Queue(partition, each.default_time_s, each.default_memory_per_cpu_mb)
            for node in self.nodes_of(name):
                listed[node.name].append(name)
        nodes = [
            replace(
                self.nodes[name],
                partitions=frozenset(its),
                dedicated_to=frozenset(each for each in its if partitions[each].dedicated),
            )
            for name, its in listed.items()
        ]
        return Machine(
            nodes, queues, self.accounts, shares=self.shares, reboot_times_s=self.reboot_times_s
        )

    def described(self) -> str:
        nodes = self.machine().nodes
        cpus, gpus = sum(n.millicpus for n in nodes) // 1000, sum(n.gpus for n in nodes)
        whose = "a machine inferred from the jobs' peak use" if self.inferred else "this site"
        with_gpus = f" and {units.plural(gpus, 'GPU')}" if gpus else ""
        size = f"{units.plural(len(nodes), 'node')} with {units.plural(cpus, 'CPU')}{with_gpus}"
        return f"{whose} ({size})"


def of_site(tx: Tx, terms: Terms) -> Setup:
    """Every node is up, in its first OS, and no account is barred."""
    present = [each for each in catalog.node_changes(tx) if isinstance(each, NodeSet)]
    return Setup(
        terms,
        {
            each.node.name: replace(each.node, os=each.node.bootable[0], slurm=False)
            for each in present
        },
        [Account(name, each.above) for name, each in sorted(standing.load(tx).items())],
        # An account that an import made may have none, and could then never be ranked.
        {name: n or 1 for name, n in tx.run(select(accounts.c.name, accounts.c.shares))},
        {each.node.name: each.boot.reboot_s for each in present if each.boot},
    )


def is_inferred(asked: NewTrial, site: Terms, jobs_by_partition: Counter[str]) -> bool:
    foreign = sum(n for name, n in jobs_by_partition.items() if name not in site.partitions)
    return asked.machine == "inferred" if asked.machine else 2 * foreign > jobs_by_partition.total()


def inferred(site: Setup, jobs: Sequence[Past]) -> Setup:
    """Each of the history's partitions gets like nodes, enough for its busiest moment."""
    by_partition: dict[str, list[Past]] = defaultdict(list)
    for job in jobs:
        by_partition[job.held.partition].append(job)
    nodes: dict[str, Node] = {}
    partitions = {}
    for number, name in enumerate(sorted(by_partition)):
        count, like = _enough_for(by_partition[name])
        names = [f"inferred{number}-{each:04}" for each in range(count)]
        nodes |= {each: replace(like, name=each, rank=each) for each in names}
        known = site.terms.partitions.get(name, PartitionChange())
        partitions[name] = known.model_copy(
            update={"nodes": hostlist.fold(names), "dedicated": False}
        )
    terms = site.terms.model_copy(update={"partitions": partitions})
    return replace(site, terms=terms, nodes=nodes, inferred=True)


def _enough_for(jobs: Sequence[Past]) -> tuple[int, Node]:
    """A node holds the most that any job had on one. Memory never runs out before its CPUs do."""
    sizes = {job.held for job in jobs}
    placed = [each for each in sizes if each.nodes or each.gpus]  # the others can spread
    cpus = max([1, *(ceil(each.millicpus / 1000 / (each.nodes or 1)) for each in placed)])
    gpus = max(ceil(each.gpus / (each.nodes or 1)) for each in sizes)
    per_cpu_mb = max(ceil(each.memory_mb * 1000 / (each.millicpus or 1000)) for each in sizes)
    steps = []
    for job in jobs:
        part = max((job.held.millicpus or 1000) * (gpus or 1), job.held.gpus * cpus * 1000)
        start_s = job.arrival_s + job.wait_s
        # Runs were lengthened to a second, which must not make neighbours overlap.
        steps += [(start_s, part), (start_s + job.run_s - 0.5, -part)]
    peak = max(accumulate(part for _, part in sorted(steps))) / (cpus * 1000 * (gpus or 1))
    widest = max(1, *(each.nodes for each in sizes))
    scale = ceil(peak / max(_MAX_INFERRED_NODES if placed else _GUESSED_NODES, widest)) or 1
    node = Node("", cpus * scale * 1000, 2 * cpus * scale * (per_cpu_mb or 1), gpus * scale)
    return max(ceil(peak / scale), widest), node
