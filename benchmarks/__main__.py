"""Runs the benchmarks and prints each figure beside its aim: `python -m benchmarks [NAME ...]`."""

import argparse
import os
import platform
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pytest

from benchmarks import (
    billing,
    desk,
    dual_boot,
    embedded,
    engine,
    fairshare,
    files,
    gpu_feeding,
    philly,
    production,
    replay,
    shims,
    slurm_mirror,
    storage,
)
from benchmarks.beside_slurm import comparison
from benchmarks.figures import Figure
from benchmarks.scale import promises, speed
from benchmarks.scale.layout import SIZES

BENCHMARKS: dict[str, Callable[[], Iterator[Figure]]] = {
    "pass": engine.large_pass,
    "start": embedded.submit_to_start,
    "idle": embedded.idle_cost,
    "beside-slurm": comparison.compare,
    "shims": shims.start_up,
    "slurm-mirror": slurm_mirror.cycle,
    "gpu-feeding": gpu_feeding.beside_a_hog,
    "submit": production.submission_rate,
    "replay": replay.kth,
    "scores": fairshare.large_tree,
    "close-month": billing.close_month,
    "storage": storage.year_of_readings,
    "files": files.large_downloads,
    "import": desk.import_and_report,
    "trial": desk.trial,
    "philly": philly.compare,
    "dual-boot": dual_boot.compare,
}
AT_SCALE: dict[str, Callable[..., Iterator[Figure]]] = {
    "scale": speed.measure,
    "agents": partial(speed.measure, agent_for_each=True),
    "promises": promises.check,
}
AS_ROOT = ("beside-slurm", "slurm-mirror", "gpu-feeding")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    known = [*BENCHMARKS, *AT_SCALE]
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)}")
    large = parser.add_argument_group(f"for {', '.join(AT_SCALE)}")
    large.add_argument("--size", action="append", choices=SIZES, help="absent: each")
    large.add_argument("--database", action="append", choices=production.DATABASES, help="likewise")
    large.add_argument("--keep", type=Path, metavar="DIR", help="reuse seeded databases from here")
    given = parser.parse_args()
    names, sizes = given.names or known, [SIZES[each] for each in given.size or SIZES]
    if unknown := set(names).difference(known):
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}")
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, "
        f"load {os.getloadavg()[0]:.1f} at the start"
    )
    failed = []
    for name in names:
        print(f"\n{name}, from {time.strftime('%H:%M')}", flush=True)
        if name in AS_ROOT and os.geteuid() != 0:
            print(f"{name} is skipped: it needs root.")
            continue
        try:
            if name in AT_SCALE:
                figures = AT_SCALE[name](sizes, given.database or production.DATABASES, given.keep)
            else:
                figures = BENCHMARKS[name]()
            for figure in figures:
                print(figure, flush=True)
        except pytest.skip.Exception as lack:  # of a program that the tests' servers look for
            print(f"The rest of {name} is skipped: it {lack}.")
        except Exception:  # the others need not be lost with it
            traceback.print_exc()
            failed.append(name)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


main()
