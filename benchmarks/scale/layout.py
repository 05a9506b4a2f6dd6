"""What the large site has, and what its users ask for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

MEMBERS, PROJECTS = 10, 5
"""Of each lab; and under the first, which with them ran a third of the finished jobs."""
JOBS_TO_A_NODE = 10
NODES_TO_AN_AGENT = 1000
TASKS = 100
"""Of the array that each user runs, and of the one that each has waiting."""
LONGEST_S = 12 * 3600
DUAL_BOOT = "d[01-16]"
REAL_NODE = "r1"

_REST = f"""
[[nodes]]
names = "{DUAL_BOOT}"
cpus = 4
memory = "8G"
os = ["linux", "windows"]
reboot_time = "00:00:05"

[[nodes]]
names = "{REAL_NODE}"
cpus = 8
memory = "16G"

[[partitions]]
name = "dual"
nodes = "{DUAL_BOOT}"

[[partitions]]
name = "real"
nodes = "{REAL_NODE}"

[[users]]
name = "committee"
role = "committee"

[[storage_tiers]]
name = "vast"
price_per_tb_month = "5.00"

[policy]
weights = {{ gpu = 100 }}
prices = {{ cpu_hour = "0.02", gpu_hour = "1.00" }}
preemption = {{ grace_s = 1 }}
qos.high = {{ preempts = ["normal"] }}
"""


@dataclass(frozen=True)
class Size:
    name: str
    nodes: int
    """Without the few that boot two systems, and the real one."""

    @property
    def labs(self) -> int:
        return self.running // (MEMBERS * TASKS)

    @property
    def running(self) -> int:
        """As many wait."""
        return self.nodes * JOBS_TO_A_NODE

    @property
    def finished(self) -> int:
        return self.running * 10

    @property
    def users(self) -> list[str]:
        return [user(lab, member) for lab in range(self.labs) for member in range(MEMBERS)]

    @property
    def agents(self) -> dict[str, str]:
        """Each mock agent's nodes."""
        firsts = range(1, self.nodes, NODES_TO_AN_AGENT)
        racks = {f"mock{n}": _names(n, n + NODES_TO_AN_AGENT - 1) for n in firsts}
        return {**racks, "dual": DUAL_BOOT}

    def site_file(self) -> str:
        """No node is marked `mock`, so that their use is billed."""
        gpu, cpu = _names(1, self.nodes // 10), _names(self.nodes // 10 + 1, self.nodes)
        hardware = 'cpus = 40\nmemory = "384G"\n'
        parts = [
            f'[[nodes]]\nnames = "{gpu}"\n{hardware}gpus = 10\ngpu_type = "a100"\n',
            f'[[nodes]]\nnames = "{cpu}"\n{hardware}',
            f'[[partitions]]\nname = "cpu"\nnodes = "{cpu}"\ndefault = true\n',
            f'[[partitions]]\nname = "gpu"\nnodes = "{gpu}"\n',
        ]
        for lab in range(self.labs):
            members = [user(lab, n) for n in range(MEMBERS)]
            parent = 'parent = "lab0"\n' if 0 < lab <= PROJECTS else ""
            parts.append(f'[[accounts]]\nname = "lab{lab}"\n{parent}members = {members}\n')
            parts.append(f'pis = ["{members[0]}"]\n')
        return "".join(parts) + _REST

    def filling(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each user's request. Together they take every CPU of `cpu` and `gpu`."""
        for number, name in enumerate(self.users):
            yield name, request(number) | {"array": f"1-{TASKS}", "requeue": number % 7 > 0}

    def waiting(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """As `filling`, but a fifth want a whole node or two."""
        for number, (name, asked) in enumerate(self.filling()):
            wide = {"cpus_per_task": 40, "nodes": 1 + number % 2} if number % 10 in (2, 3) else {}
            yield name, asked | wide


SIZES = {each.name: each for each in (Size("tenth", 1000), Size("full", 10_000))}


def user(lab: int, member: int) -> str:
    """A lab's first member is its PI."""
    return f"u{lab}-{member}"


def request(number: int) -> dict[str, Any]:
    """A tenth of a node. One in ten wants a GPU, and they differ in memory and time."""
    asked = {
        "script": f"#!/bin/bash\n./work --case {number}\n",
        "name": f"{('fit', 'align', 'render', 'sweep', 'train')[number % 5]}-{number}",
        "cpus_per_task": 4,
        "memory_mb": 4096 * (1 + number % 8),
        "time_limit_s": LONGEST_S - 3600 * (number % 11),
    }
    return asked | ({"partition": "gpu", "gpus": 1} if number % 10 == 9 else {"partition": "cpu"})


def _names(first: int, last: int) -> str:
    return f"n[{first:05}-{last:05}]"
