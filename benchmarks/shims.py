"""How long each shim takes, from its start to its exit. As root, a real Slurm's own too."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path

from app.cli.shims.installing import write_all
from benchmarks.figures import Figure
from tests.support.live import LiveSite
from tests.support.slurm import slurm_cluster

ROUNDS = 30
AIM_MS = 150

_SITE = """
nodes = [{ names = "n[1-5]", cpus = 32, memory = "256G", mock = true }]
partitions = [{ name = "main", nodes = "n[1-5]", default = true }]
accounts = [{ name = "lab", members = ["admin"] }]
"""
# JOB is the one that was last submitted.
_SLURM = (
    *("sbatch -H --wrap true", "squeue", "sinfo", "sacct -j JOB", "sshare"),
    *("scontrol show job JOB", "scontrol show hostnames n[1-5]", "scancel JOB", "srun --help"),
)
_OTHERS = ("qsub -h -- true", "qstat", "qdel JOB", "mpps", "mprun --help")


def start_up() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, closing(LiveSite(folder, site=_SITE)) as site:
        write_all(Path(folder, "bin"), sys.executable)
        shell = {"PATH": f"{folder}/bin", "FAIRGATE_URL": site.url}
        shell["FAIRGATE_TOKEN"] = site.admin.token
        ours = _medians_ms(_SLURM + _OTHERS, {**os.environ, **shell}, folder)
    theirs = {}
    if os.geteuid() == 0 and shutil.which("slurmdbd"):
        with tempfile.TemporaryDirectory() as folder, slurm_cluster() as slurm:
            theirs = _medians_ms(_SLURM, slurm.environment, folder)
    for command, ms in ours.items():
        yield Figure(f"{command}, median", ms, "ms", at_most=AIM_MS)
        if command in theirs:
            yield Figure("  Slurm's own", theirs[command], "ms")


def _medians_ms(
    commands: tuple[str, ...], environment: Mapping[str, str], folder: str
) -> dict[str, float]:
    times_ms: dict[str, list[float]] = {command: [] for command in commands}
    job = ""
    for _ in range(ROUNDS):
        for command in commands:
            words = command.replace("JOB", job).split()
            began = time.perf_counter()
            done = subprocess.run(
                words, env=environment, cwd=folder, capture_output=True, text=True, check=True
            )
            times_ms[command].append((time.perf_counter() - began) * 1000)
            if words[0] in ("sbatch", "qsub"):
                job = re.findall(r"[0-9]+", done.stdout)[0]
    return {command: statistics.median(each) for command, each in times_ms.items()}
