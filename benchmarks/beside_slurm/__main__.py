"""A part of the comparison: `python -m benchmarks.beside_slurm --rows jobs --sides SQLite`."""

import argparse

from benchmarks.beside_slurm.comparison import ROWS, SIDES, compare
from benchmarks.beside_slurm.side import Sizes


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.beside_slurm")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    for name, default in Sizes()._asdict().items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = vars(parser.parse_args())
    for figure in compare(options.pop("rows"), options.pop("sides"), Sizes(**options)):
        print(figure, flush=True)


main()
