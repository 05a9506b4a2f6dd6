"""Runs the benchmarks and prints each figure beside its aim: `python -m benchmarks [NAME ...]`."""

import argparse
import os
import platform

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

BENCHMARKS = {
    "pass": engine.large_pass,
    "start": embedded.submit_to_start,
    "idle": embedded.idle_cost,
    "beside-slurm": comparison.compare,
    "shims": shims.start_up,
    "slurm-mirror": slurm_mirror.cycle,
    "gpu-feeding": gpu_feeding.beside_a_hog,
    "take-on": production.take_on,
    "submit": production.submission_rate,
    "replay": replay.kth,
    "scores": fairshare.large_tree,
    "pi-page": fairshare.pi_page,
    "close-month": billing.close_month,
    "storage": storage.year_of_readings,
    "files": files.large_downloads,
    "import": desk.import_and_report,
    "trial": desk.trial,
    "philly": philly.compare,
    "dual-boot": dual_boot.compare,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}")
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, "
        f"load {os.getloadavg()[0]:.1f} at the start"
    )
    for name in names:
        for figure in BENCHMARKS[name]():
            print(figure, flush=True)


main()
