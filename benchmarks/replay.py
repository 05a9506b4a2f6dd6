"""`fairgate simulate` on a public trace."""

import subprocess
import time
from collections.abc import Iterator

from app.policy.presets import PRESETS
from benchmarks.figures import Figure
from tests.support.live import FAIRGATE
from tests.support.public_data import DATA

KTH = DATA / "traces" / "KTH-SP2-1996-2.swf.gz"


def kth() -> Iterator[Figure]:
    """The whole command, from the start of its process to its exit."""
    if not KTH.exists():
        print(f"replay is skipped: there is no {KTH}. Set FAIRGATE_TEST_DATA.")
        return
    for preset in PRESETS:
        began = time.perf_counter()
        command = [FAIRGATE, "simulate", KTH, "--preset", preset, "--json"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        yield Figure(f"Replay of KTH under {preset}", time.perf_counter() - began, "s", at_most=10)
