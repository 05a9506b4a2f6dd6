"""A year of daily readings for 1,000 labs: taking them in, and working out what they cost."""

import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import date, timedelta

from app.formats.sizes import TB
from app.identity.caller import OPERATOR
from app.inventory import site
from app.platform.database import Database, Tx
from app.platform.migrate import migrate
from app.platform.wakeups import DirectWaker
from app.site import setup
from app.site.document import read_site_file
from app.storage import allocations, charges, importing, overview, task
from app.storage.schemas import ImportOptions, NewAllocation
from benchmarks.figures import Figure

LABS, DAYS = 1000, 365
_SITE = '[[storage_tiers]]\nname = "vast"\nprice_per_tb_month = "5.00"\ncharge = "used"\n'


def year_of_readings() -> Iterator[Figure]:
    """In this process, on SQLite."""
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Database(f"sqlite:///{folder}/fairgate.db", DirectWaker())) as database,
    ):
        migrate(database)
        began = time.perf_counter()
        with database.write() as tx:
            first = _allocate(tx)
        yield Figure(f"Add {LABS:,} labs and their allocations", time.perf_counter() - began, "s")
        end, chance = first + timedelta(DAYS), random.Random(1)
        table = "path,date,used_bytes\n" + "".join(
            f"/vast/{lab},{first + timedelta(n)},{chance.randrange(TB)}\n"
            for n in range(DAYS)
            for lab in range(LABS)
        )

        def seconds(work: Callable[[Tx], object]) -> float:
            began = time.perf_counter()
            with database.read() as tx:
                work(tx)
            return time.perf_counter() - began

        began = time.perf_counter()
        done = importing.import_file(database, OPERATOR, table.encode(), ImportOptions())
        yield Figure(
            f"Import {done.imported:,} readings from CSV", time.perf_counter() - began, "s"
        )
        took = seconds(lambda tx: charges.daily_charges(tx, first, end))
        yield Figure(f"A year's charges of {LABS:,} labs", took, "s", at_most=5)
        took = seconds(lambda tx: charges.daily_charges(tx, first, end, [LABS // 2]))
        yield Figure("A year's charges of one lab", took * 1000, "ms", at_most=50)
        took = seconds(lambda tx: charges.unbilled(tx, end - timedelta(31), end))
        yield Figure("What went unbilled in a month", took * 1000, "ms")
        took = seconds(lambda tx: overview.list_labs(tx, OPERATOR))
        yield Figure("Every lab's use and cost this month", took * 1000, "ms")
        took = min(seconds(lambda _: task.run(database)) for _ in range(5))
        yield Figure("The storage task with nothing due", took * 1000, "ms")


def _allocate(tx: Tx) -> date:
    """Returns the first day."""
    labs = "".join(f'[[accounts]]\nname = "lab{lab}"\n' for lab in range(LABS))
    setup.set_up(tx, read_site_file(_SITE + labs), demo=False)
    first = site.today(tx) - timedelta(DAYS)
    for lab in range(LABS):
        fields = {"account": f"lab{lab}", "tier": "vast", "path": f"/vast/{lab}"}
        allocations.allocate(tx, OPERATOR, NewAllocation(**fields, size_bytes=TB, starts_on=first))
    return first
