"""Something to browse in the demo: a few made-up files in the home folders of its visitors."""

import math
import struct
import zlib
from pathlib import Path

_VISITORS = ("admin", "committee", "pi", "researcher")
_SIDE = 256
_README = """These files are synthetic: they were made up for the demo.

To see files staged, open New job, paste summarise.sh, choose readings.csv as an input, and tick
"Run in a new folder on the node". The job's page then offers summary.txt.
"""
_SCRIPT = """#!/bin/bash
#SBATCH --partition=local --time=1
awk -F, 'NR > 1 { sum += $2 } END { print "mean:", sum / (NR - 1) }' "$FAIRGATE_INPUTS" \\
  | tee summary.txt
"""


def write_examples(work_dir: Path) -> None:
    """`work_dir` is that of the local agent, under which each user has a home folder."""
    readings = "".join(f"{n},{math.exp(-n / 40) * math.cos(n / 3):.4f}\n" for n in range(120))
    files = {
        "README.txt": _README.encode(),
        "summarise.sh": _SCRIPT.encode(),
        "readings.csv": f"step,synthetic_signal\n{readings}".encode(),
        "ripples.png": _ripples(),
    }
    for user in _VISITORS:
        folder = work_dir / user / "synthetic-examples"
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            (folder / name).write_bytes(data)


def _ripples() -> bytes:
    def shade(x: int, y: int) -> int:
        waves = (math.cos(math.hypot(x - at, y - _SIDE / 2) / 3) for at in (90, _SIDE - 90))
        return round(128 + 63 * sum(waves))

    def chunk(body: bytes) -> bytes:
        return struct.pack("!I", len(body) - 4) + body + struct.pack("!I", zlib.crc32(body))

    rows = b"".join(bytes([0, *(shade(x, y) for x in range(_SIDE))]) for y in range(_SIDE))
    header = b"IHDR" + struct.pack("!IIBBBBB", _SIDE, _SIDE, 8, 0, 0, 0, 0)
    chunks = map(chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND"))
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)
