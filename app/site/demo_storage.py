"""The demo's allocations, with synthetic readings."""

import random
from datetime import date, timedelta
from typing import NamedTuple

from app.formats.sizes import TB
from app.identity.caller import OPERATOR
from app.inventory import site
from app.platform.database import Tx
from app.site import setup
from app.storage import allocations, readings, requests
from app.storage.schemas import NewAllocation, NewRequest

TIER = "vast"
HISTORY_DAYS = 90


class _Folder(NamedTuple):
    path: str
    account: str | None
    sizes_tb: dict[int, int]
    """By how many days ago each was allocated."""
    used_tb: float
    daily_tb: float


_FOLDERS = (
    _Folder("/vast/imaging", "imaging-lab", {HISTORY_DAYS: 200, 40: 250}, 226, 0.62),
    _Folder("/vast/imaging/pilot", "imaging-pilot", {25: 10}, 1.4, 0.01),
    _Folder("/vast/learning", "learning-lab", {HISTORY_DAYS: 400, 62: 500}, 371, 0.9),
    _Folder("/vast/cfd", "cfd-lab", {HISTORY_DAYS: 300}, 288, 0.75),
    _Folder("/vast/statistics", "statistics-lab", {HISTORY_DAYS: 120}, 23, 0),
    _Folder("/vast/old-scanner", None, {}, 17.5, 0),
)
_GAP_DAYS_AGO = range(9, 14)


def fill(tx: Tx) -> None:
    today = site.today(tx)
    made = [
        NewAllocation(
            account=folder.account or "",
            tier=TIER,
            path=folder.path,
            size_bytes=size * TB,
            starts_on=today - timedelta(ago),
        )
        for folder in _FOLDERS
        for ago, size in folder.sizes_tb.items()
    ]
    for new in sorted(made, key=lambda new: new.starts_on or today):
        allocations.allocate(tx, OPERATOR, new)
    readings.record(tx, TIER, _readings(today), readings.SYNTHETIC)
    asked = NewRequest(
        account="cfd-lab",
        tier=TIER,
        size_bytes=450 * TB,
        reason="Synthetic request: the full-aircraft runs keep every time step.",
    )
    requests.ask(tx, setup.caller_named(tx, "cfd-pi"), asked)


def _readings(today: date) -> dict[tuple[str, date], int]:
    rng, found = random.Random(0), {}
    for folder in _FOLDERS:
        used_tb = folder.used_tb
        for ago in range(max(folder.sizes_tb, default=HISTORY_DAYS) + 1):
            if ago not in _GAP_DAYS_AGO:
                found[folder.path, today - timedelta(ago)] = round(used_tb * TB)
            used_tb -= folder.daily_tb * rng.uniform(-0.6, 2.6)
    return found
