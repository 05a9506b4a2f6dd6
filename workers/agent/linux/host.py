"""The agent's hold on Linux supervisors: two FIFOs for each."""

import contextlib
import math
import os
import platform
import selectors
import signal
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from app.protocol import Launch
from workers.agent import hardware
from workers.agent.linux import orphans, processes, scratch, state_dir, steps, usage
from workers.agent.linux.cgroups import Cgroup
from workers.agent.linux.fences import Fences
from workers.agent.linux.spares import Request
from workers.agent.linux.spawner import Spawner
from workers.agent.supervised import records
from workers.agent.supervised.records import Fence, NodeRules, Spec, Start
from workers.agent.supervised.sample import Sample

_CLEAR_UP_S = 1.0


class LinuxHost:
    def __init__(self, state: Path, rules: NodeRules) -> None:
        self.os = "macos" if platform.system() == "Darwin" else platform.system().lower()
        self.boot_id = state_dir.boot_id()
        self.attempts_dir = state_dir.claim(state, as_self=rules.as_self)
        self._gpus = hardware.Gpus()
        self._fences = Fences(self._gpus, use_cgroups=rules.use_cgroups)
        containment = self._fences.containment
        self.machine = hardware.describe(self._gpus, containment, as_owners=not rules.as_self)
        self._spawner = Spawner(self.attempts_dir)
        self._selector = selectors.DefaultSelector()
        self._bells: dict[Path, int] = {}
        self._specs: dict[Path, Spec] = {}

    def fence(self, launch: Launch, tag: str) -> Fence | None:
        return None if launch.keeper_id else self._fences.around(launch, tag, self._specs.values())

    def spawn(self, folder: Path, spec: Spec) -> None:
        with contextlib.ExitStack() as cleanup:
            fifos = []
            for name in (records.BELL, records.CONTROL):
                os.mkfifo(folder / name, 0o600)
                # Holding both ends, the supervisor never notices that no agent holds the other.
                fifos.append(os.open(folder / name, os.O_RDWR | os.O_NONBLOCK))
                cleanup.callback(os.close, fifos[-1])
            self._listen(folder, spec)
            try:
                self._spawner.spawn(Request(int(folder.name), spec.launch.user.encode(), fifos))
            except OSError:
                self._hang_up(folder)
                raise

    def attach(self, folder: Path, spec: Spec | None) -> None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            self._listen(folder, spec)

    def is_supervised(self, folder: Path) -> bool:
        """Also clears the bell."""
        if folder in self._bells:
            try:
                while os.read(self._bells[folder], 4096):
                    pass
            except BlockingIOError:
                return True
            self._hang_up(folder)
        return False

    def command(self, folder: Path, line: str) -> None:
        with contextlib.suppress(OSError):
            fd = os.open(folder / records.CONTROL, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(fd, f"{line}\n".encode())
            finally:
                os.close(fd)

    def with_news(self, now: float) -> list[Path]:
        return [key.data for key, _ in self._selector.select(0)]

    def sample(self, starts: Mapping[Path, Start]) -> dict[Path, Sample | None]:
        """A step's processes count as their keeper's."""
        trees: dict[Path, list[Start]] = {}
        for folder, start in starts.items():
            keeper_id = self._specs[folder].launch.keeper_id if folder in self._specs else None
            whose = folder.with_name(str(keeper_id)) if keeper_id else folder
            trees.setdefault(whose, []).append(start)
        table, samples = usage.process_table(), dict[Path, Sample | None]()
        for folder in trees.keys() & self._specs.keys():
            spec, its = self._specs[folder], trees[folder]
            found = usage.sample_trees([each.supervisor_pid for each in its], table)
            cpu_s = max(found.cpu_s - sum(each.uncounted_cpu_s for each in its), 0.0)
            samples[folder] = replace(
                found,
                cpu_s=cpu_s + (steps.guests_cpu_s(folder) if spec.launch.part_of else 0),
                memory_bytes=Cgroup(spec.fence).memory_bytes() or found.memory_bytes,
                gpus=self._gpus.read(spec.launch.gpu_indexes),
            )
        return samples

    def kill_orphans(self, folder: Path, tag: str, start: Start | None) -> bool:
        (cgroup := _cgroup_of(folder)).kill()
        contained = processes.send(list(cgroup.pids()), signal.SIGKILL)
        return orphans.kill_orphans(tag, start) or contained

    def clear_up(self, folder: Path) -> None:
        _cgroup_of(folder).remove()
        with contextlib.suppress(OSError):
            scratch.remove(folder, _CLEAR_UP_S)

    def wake_at(self) -> float:
        return math.inf

    def wake_fd(self) -> int:
        return self._selector.fileno()

    def _listen(self, folder: Path, spec: Spec | None) -> None:
        self._bells[folder] = os.open(folder / records.BELL, os.O_RDONLY | os.O_NONBLOCK)
        self._selector.register(self._bells[folder], selectors.EVENT_READ, folder)
        if spec is not None:
            self._specs[folder] = spec

    def _hang_up(self, folder: Path) -> None:
        self._specs.pop(folder, None)
        bell = self._bells.pop(folder)
        self._selector.unregister(bell)
        os.close(bell)


def _cgroup_of(folder: Path) -> Cgroup:
    spec = records.read(Spec, folder / records.SPEC)
    return Cgroup(spec.fence if spec else None)
