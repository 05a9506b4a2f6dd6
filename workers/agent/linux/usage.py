"""Measures what running attempts use."""

import contextlib
import math
from collections.abc import Iterable
from dataclasses import dataclass

import psutil

from app.protocol import Usage
from workers.agent.linux import processes


@dataclass(frozen=True, slots=True)
class Sample:
    cpu_s: float = 0.0
    memory_bytes: int = 0
    virtual_bytes: int = 0

    def peak(self, other: "Sample") -> "Sample":
        return Sample(
            max(self.cpu_s, other.cpu_s),
            max(self.memory_bytes, other.memory_bytes),
            max(self.virtual_bytes, other.virtual_bytes),
        )

    def as_usage(self, elapsed_s: float, held_millicpus: int) -> Usage:
        millicpus = 1000 * self.cpu_s / elapsed_s if elapsed_s > 0 else 0.0
        return Usage(
            cpu_percent=round(100 * millicpus / max(1, held_millicpus), 1),
            millicpus=round(millicpus),
            memory_mb=math.ceil(self.memory_bytes / 2**20),
            virtual_memory_mb=math.ceil(max(self.virtual_bytes, self.memory_bytes) / 2**20),
        )


def sample_trees(supervisor_pids: Iterable[int]) -> dict[int, Sample]:
    """One walk of the process table serves every attempt."""
    parents = {each.pid: each.info["ppid"] for each in psutil.process_iter(["ppid"])}
    children = processes.children_by_parent(parents)
    return {pid: _sample(pid, processes.descendants([pid], children)) for pid in supervisor_pids}


def _sample(supervisor_pid: int, pids: list[int]) -> Sample:
    cpu_s, memory_bytes, virtual_bytes = 0.0, 0, 0
    for pid in (supervisor_pid, *pids):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            times = process.cpu_times()
            # A process that has ended is counted by whoever waited for it.
            cpu_s += times.children_user + times.children_system
            if pid != supervisor_pid:
                cpu_s += times.user + times.system
                memory = process.memory_info()
                memory_bytes += memory.rss
                virtual_bytes += memory.vms
    return Sample(cpu_s, memory_bytes, virtual_bytes)
