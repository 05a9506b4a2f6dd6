"""A cycle of the mirror over 10,000 queued jobs, against a real Slurm. It needs root."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from sqlalchemy import func, select

from app.inventory import slurm_link
from app.jobs.models import jobs
from app.platform.database import Database
from app.platform.migrate import migrate
from app.platform.settings import Settings
from app.platform.wakeups import DirectWaker
from app.site import setup
from app.site.document import read_site_file
from app.slurm.commands import Commands
from app.slurm.mirror import Cycle
from benchmarks.figures import Figure, timed_s
from tests.support.servers import Postgres
from tests.support.slurm import slurm_cluster

JOBS = 10_000
AIM_S = 3
ROUNDS = 5


def cycle() -> Iterator[Figure]:
    with slurm_cluster() as slurm, closing(Postgres(durable=True)) as postgres:
        slurm.sbatch(slurm.bob, "sleep 3600", "--nodes=3", "--exclusive")
        each = "sbatch --quiet --job-name=job{} --time=10 --wrap true"
        slurm.run("sh", "-c", f"seq {JOBS} | xargs -P2 -I{{}} {each}", user=slurm.alice)
        plain_s = median(timed_s(partial(slurm.run, "squeue")) for _ in range(ROUNDS))
        yield Figure("Slurm's own plain squeue, median", plain_s * 1000, "ms")
        for name in ("SQLite", "PostgreSQL"):
            with tempfile.TemporaryDirectory() as folder:
                url = postgres.new_database() if name == "PostgreSQL" else None
                settings = Settings(data_dir=Path(folder), database_url=url, slurm_history_days=0)
                yield from _measure(name, settings, Commands(slurm.environment))


def _measure(name: str, settings: Settings, commands: Commands) -> Iterator[Figure]:
    with closing(Database(settings.effective_database_url, DirectWaker())) as database:
        migrate(database)
        with database.write() as tx:
            setup.set_up(tx, read_site_file("[slurm]\ndiscover = true"))

        def timed(*, with_settings: bool) -> float:
            with database.write() as tx:
                slurm_link.note(tx, settings_at=None if with_settings else tx.now)
            return timed_s(Cycle(database, commands, settings).run)

        first_s = timed(with_settings=True)
        usual_s = max(timed(with_settings=False) for _ in range(ROUNDS))
        full_s = max(timed(with_settings=True) for _ in range(ROUNDS))
        with database.read() as tx:
            count = tx.run(select(func.count()).where(jobs.c.state == "pending")).scalar_one()
            if (problem := slurm_link.attached(tx).problem) or count != JOBS:
                raise RuntimeError(f"The mirror has {count} waiting jobs. {problem or ''}")
    yield Figure(f"{name}: the first cycle, in which every job is new", first_s, "s", at_most=AIM_S)
    yield Figure(f"{name}: a cycle, slowest", usual_s, "s", at_most=AIM_S)
    yield Figure(f"{name}: one that also reads the settings, slowest", full_s, "s", at_most=AIM_S)
