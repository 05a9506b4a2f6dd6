"""A job's cgroup: one folder under version 2, and one for each controller under version 1."""

# A supervisor does without pathlib here, for the reason that `kernel_files` gives.
# ruff: noqa: PTH101, PTH102, PTH106, PTH116, PTH208

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from app.protocol import Launch
from workers.agent.linux import device_filter, kernel_files
from workers.agent.supervised.records import Fence

WEIGHT_PER_CPU = 100
GPU_JOB_FAVOUR = 20
"""A GPU idles whenever the process that feeds it waits for a CPU."""

_CONTROLLERS = ("memory", "cpu", "cpuset", "devices")
_MAX_WEIGHT = 10_000
_PERIOD_US = 100_000
_LEAST_QUOTA_US = 1000
_NVIDIA_MAJOR = 195
_EVERY_GPU = re.compile(rf"^c (\*|{_NVIDIA_MAJOR}):\* [rw]", re.MULTILINE)


class NoCgroupsError(Exception):
    """Says why, for the node's page."""


@dataclass(frozen=True, slots=True)
class Home:
    """Where this agent makes its jobs' cgroups."""

    version: int
    parents: list[Path]
    controllers: list[str]


def find_home(process: Path = Path("/proc/self")) -> Home:
    try:
        own = dict(_own_folders(process))
        home = _home_v1(own) if "memory" in own else _home_v2(own)
        for parent in home.parents:
            with _trial_under(parent) as trial:
                if home.version == 2 and device_filter.works_on(trial):
                    home.controllers.append("devices")
    except OSError as error:
        raise NoCgroupsError(f"The agent cannot use {error.filename}: {error.strerror}.") from None
    return home


@contextlib.contextmanager
def _trial_under(parent: Path) -> Iterator[Path]:
    (trial := parent / f"fairgate-trial-{os.urandom(8).hex()}").mkdir()
    try:
        yield trial
    finally:
        trial.rmdir()


def _home_v1(own: dict[str, Path]) -> Home:
    names = [n for n in _CONTROLLERS if n in own and (n != "devices" or _can_hide_gpus(own[n]))]
    return Home(1, list(dict.fromkeys(own[name] for name in names)), names)


def _can_hide_gpus(parent: Path) -> bool:
    """A rule takes CAP_SYS_ADMIN. And where a list allows every GPU in one entry, the kernel takes
    a rule against one of them and ignores it."""
    with contextlib.suppress(OSError), _trial_under(parent) as trial:
        (trial / "devices.deny").write_text(f"c {_NVIDIA_MAJOR}:0 rwm")
        return not _EVERY_GPU.search((trial / "devices.list").read_text())
    return False


def _home_v2(own: dict[str, Path]) -> Home:
    """A cgroup that holds a process cannot have limited children, unless it is the root. So jobs
    go beside the agent's own."""
    if "" not in own:
        raise NoCgroupsError("No cgroup file system is mounted.")
    parent = own[""].parent if (own[""].parent / "cgroup.procs").exists() else own[""]
    (parent / "cgroup.procs").open("a").close()  # which moving a process takes
    handed_down = parent / "cgroup.subtree_control"
    for name in _CONTROLLERS[:-1]:  # memory first: the kernel refuses it where processes are
        with contextlib.suppress(OSError):
            handed_down.write_text(f"+{name}")
        if "memory" not in handed_down.read_text().split():
            raise NoCgroupsError(f"The memory controller cannot be used under {parent}.")
    return Home(2, [parent], [n for n in _CONTROLLERS if n in handed_down.read_text().split()])


def _own_folders(process: Path) -> Iterator[tuple[str, Path]]:
    """By controller. That of version 2 has no name."""
    lines = [line.split(":", 2) for line in (process / "cgroup").read_text().splitlines()]
    places = {name: Path(place) for _, names, place in lines for name in names.split(",")}
    for line in (process / "mountinfo").read_text(errors="replace").splitlines():
        mount, _, source = line.partition(" - ")
        kind, *_, options = source.split()
        if "noprefix" in options:  # as a batch system's /dev/cpuset is: its files have other names
            continue
        top, folder = mount.split()[3:5]
        for name in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, ()):
            if name in places and places[name].is_relative_to(top):
                yield name, Path(folder) / places[name].relative_to(top)


class Cgroup:
    """With no folders, as on a node without cgroups, it does nothing and holds nothing."""

    def __init__(self, fence: Fence | None) -> None:
        self._fence = fence
        self._folders = fence.cgroups if fence else []

    def create(self, launch: Launch) -> None:
        for folder in self._folders:
            assert self._fence is not None
            os.mkdir(folder)
            os.chmod(folder, 0o755)  # so that programs can read their limits
            files = os.listdir(folder)  # each version and controller has its own
            for name, value in _settings(launch, self._fence, folder, files):
                if name in files:
                    kernel_files.write(f"{folder}/{name}", value)
            if self._fence.hidden_gpus and "cgroup.controllers" in files:
                device_filter.deny(Path(folder), _NVIDIA_MAJOR, self._fence.hidden_gpus)

    def join(self) -> None:
        """Moves the calling process, which must have one thread and its rights still."""
        for folder in self._folders:
            try:
                # Moving one thread spares version 1 a lock that takes tens of milliseconds.
                kernel_files.write(f"{folder}/tasks", 0)
            except FileNotFoundError:
                kernel_files.write(f"{folder}/cgroup.procs", 0)
        if self._fence and self._fence.cores:
            with contextlib.suppress(OSError):  # a core may have gone offline
                os.sched_setaffinity(0, self._fence.cores)

    def pids(self) -> set[int]:
        return set(map(int, self._read_all("cgroup.procs").split()))

    def kill(self) -> None:
        """All at once, where the kernel can. Elsewhere the caller goes by `pids`."""
        for folder in self._folders:
            with contextlib.suppress(OSError):
                kernel_files.write(f"{folder}/cgroup.kill", 1)

    def memory_bytes(self) -> int | None:
        """Without the cache of files, which grows to any limit and gives way when it must."""
        text = self._read("memory.stat")
        return _sum(text, b"total_rss", b"total_shmem") or _sum(text, b"anon", b"shmem")

    def has_run_out_of_memory(self) -> bool:
        events = self._read_all("memory.oom_control") or self._read("memory.events")
        return bool(_sum(events, b"oom_kill"))

    def remove(self) -> None:
        for folder in self._folders:
            try:
                os.rmdir(folder)
            except OSError:
                for each in _tree(folder):
                    with contextlib.suppress(OSError):
                        os.rmdir(each)

    def _read(self, name: str) -> bytes:
        return b"".join([kernel_files.read(f"{folder}/{name}") for folder in self._folders])

    def _read_all(self, name: str) -> bytes:
        """Of a file that leaves out the cgroups below its own."""
        folders = [each for folder in self._folders for each in _tree(folder)]
        return b"".join([kernel_files.read(f"{folder}/{name}") for folder in folders])


def _tree(folder: str) -> list[str]:
    """Deepest first. A job that runs as the agent's own user may make cgroups below its own."""
    with contextlib.suppress(OSError):
        if os.stat(folder).st_nlink > 2:
            return [each for each, _, _ in os.walk(folder, topdown=False)]
    return [folder]


def _sum(text: bytes, *keys: bytes) -> int | None:
    pairs = (line.partition(b" ") for line in text.splitlines())
    found = [int(value) for key, _, value in pairs if key in keys]
    return sum(found) if found else None


def _settings(
    launch: Launch, fence: Fence, folder: str, files: Collection[str]
) -> Iterator[tuple[str, object]]:
    for name in ("memory.max", "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"):
        yield name, launch.memory_mb << 20
    yield "memory.swap.max", 0
    yield "memory.swappiness", 0
    killer = "memory.oom_control"  # which a container may turn off, so that a job would hang
    if killer in files and b"oom_kill_disable 1" in kernel_files.read(f"{folder}/{killer}"):
        yield killer, 0
    if "tasks" in files and "cpuset.mems" in files:
        yield "cpuset.mems", kernel_files.read(f"{folder}/../cpuset.mems").decode().strip()
    yield "cpuset.cpus", ",".join(map(str, fence.cores))
    favour = GPU_JOB_FAVOUR if launch.gpu_indexes else 1
    weight = min(max(launch.millicpus * WEIGHT_PER_CPU * favour // 1000, 1), _MAX_WEIGHT)
    yield "cpu.weight", weight
    yield "cpu.shares", weight * 1024 // 100
    # A quota stops a job for the rest of each period, which would starve a GPU. Whole cores need
    # none.
    if not launch.gpu_indexes and (launch.millicpus % 1000 or not fence.pinned):
        quota_us = max(launch.millicpus * _PERIOD_US // 1000, _LEAST_QUOTA_US)
        yield "cpu.max", f"{quota_us} {_PERIOD_US}"
        if "cpu.cfs_quota_us" in files:
            yield "cpu.cfs_quota_us", _within_parent(quota_us, Path(folder))
    for minor in fence.hidden_gpus:
        yield "devices.deny", f"c {_NVIDIA_MAJOR}:{minor} rwm"


def _within_parent(quota_us: int, folder: Path) -> int:
    """Version 1 refuses a quota above that of a container which the agent runs in."""
    for above in folder.parents:
        with contextlib.suppress(OSError):
            most_us, period_us = (
                int((above / f"cpu.cfs_{name}_us").read_text()) for name in ("quota", "period")
            )
            if most_us > 0:
                quota_us = min(quota_us, most_us * _PERIOD_US // period_us)
    return quota_us
