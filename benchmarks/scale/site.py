"""The large site as the production processes, with its agents."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from sqlalchemy import func, select

from app.identity import tokens
from app.identity.schemas import NewToken
from app.inventory.models import agents, nodes
from app.inventory.nodes import set_fields
from app.jobs.models import jobs
from app.platform import outbox
from app.platform.database import Database, chunks
from app.site import setup
from benchmarks.scale import history, layout
from benchmarks.scale.layout import Size
from tests.faults.stack import end_supervisors
from tests.support.production import COMMANDS, Production
from tests.support.rest import Rest
from tests.support.servers import Postgres, Redis
from tests.support.waiting import until

PATIENCE_S = 300
_CLIENTS = 8
_AGENTS_TO_A_PROCESS = 5000


class LargeSite:
    """It has what the faults of `tests/faults` need of a stack."""

    def __init__(
        self, size: Size, site: Any, postgres: Any, redis: Any, database: Database
    ) -> None:
        self.size, self.site, self.database = size, site, database
        self.postgres, self.redis, self.services = postgres, redis, site.services
        self.tokens: dict[str, str] = {}
        with database.write() as tx:
            for name in (setup.ADMIN, "committee", *size.users):
                caller = setup.caller_named(tx, name)
                self.tokens[name] = tokens.create_api_token(tx, caller, NewToken()).token
        self.admin = site.admin = self.as_user(setup.ADMIN)

    def as_user(self, name: str) -> Any:
        return Rest(self.site.http, self.tokens[name])

    def session_of(self, name: str) -> str:
        with self.database.write() as tx:
            return tokens.start_session(tx, setup.caller_named(tx, name))

    def start(self, *, agent_for_each: bool = False) -> None:
        crowd = self._enrol_each_node() if agent_for_each else []
        self.site.start()
        for name, its in ({"dual": layout.DUAL_BOOT} if crowd else self.size.agents).items():
            self.site.add_agent(name, its, "--mock")
        for number, some in enumerate(chunks(crowd, _AGENTS_TO_A_PROCESS)):
            (listed := self.site.folder / f"crowd{number}.tokens").write_text("\n".join(some))
            command = ["python", "-m", "benchmarks.scale.crowd", self.site.url, listed]
            self.site.add(listed.stem, command, {"PYTHONPATH": str(Path(__file__).parents[2])})
        state = self.site.folder / "real"
        flags = ("--as-self", "--work-dir", state / "work", "--kill-grace", "1")
        self.site.add_agent("real", layout.REAL_NODE, *flags)
        until(lambda: not self.count(nodes, ~nodes.c.online), "the nodes to be up", PATIENCE_S)
        self.admin.wait(self.admin.submit())  # every process has now loaded what it needs

    def _enrol_each_node(self) -> list[str]:
        """Returns the tokens. It writes the rows itself, as 10,000 enrolments would take long."""
        with self.database.write() as tx:
            names = tx.run(select(nodes.c.name, nodes.c.id).where(nodes.c.name.like("n%"))).all()
            secrets = {name: tokens.new_secret() for name, _ in names}
            rows = [{"name": n, "token_digest": tokens.digest_of(s)} for n, s in secrets.items()]
            tx.insert_all(agents, rows)
            ids = {row.name: row.id for row in tx.run(select(agents.c.name, agents.c.id))}
            set_fields(tx, {key: {"agent_id": ids[name], "online": False} for name, key in names})
        return list(secrets.values())

    def submit(self, requests: Iterable[tuple[str, dict[str, Any]]]) -> None:
        with ThreadPoolExecutor(_CLIENTS) as pool:
            list(pool.map(lambda each: self.as_user(each[0]).post("/jobs", **each[1]), requests))

    def fill(self) -> None:
        """Returns once the agents have reported a job running on every CPU."""
        self.submit(self.size.filling())
        deadline = time.monotonic() + PATIENCE_S
        while (count := self.count(jobs, jobs.c.state == "running")) < self.size.running:
            assert time.monotonic() < deadline, f"only {count} jobs are running"
            time.sleep(0.1 if count > 0.9 * self.size.running else 0.5)

    def queue_more(self) -> None:
        self.submit(self.size.waiting())
        until(lambda: not self.count(outbox.changes), "the scheduler to see them", PATIENCE_S)

    def count(self, table: Any, *conditions: Any) -> int:
        """Reads the table, since asking over REST would itself be a load."""
        with self.database.read() as tx:
            query = select(func.count()).select_from(table).where(*conditions)
            return int(tx.run(query).scalar_one())

    @contextmanager
    def watching_memory(self) -> Iterator[list[float]]:
        """Collects the server side's megabytes, every two seconds."""
        sizes_mb, over = [self._memory_mb()], threading.Event()

        def watch() -> None:
            while not over.wait(2):
                sizes_mb.append(self._memory_mb())

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield sizes_mb
        finally:
            over.set()
            sizes_mb.append(self._memory_mb())

    def cpu_s(self) -> float:
        """The server side's, so far."""
        return self._total(lambda process: sum(process.cpu_times()[:4]))

    def _memory_mb(self) -> float:
        """Proportional sizes, in which a page that several processes share counts once."""
        return self._total(lambda process: process.memory_full_info().pss) / 1e6

    def _total(self, measure: Callable[[psutil.Process], float]) -> float:
        servers = [*(self.services[name] for name in COMMANDS), self.redis, self.postgres]
        total = 0.0
        for root in (psutil.Process(each.process.pid) for each in servers if each):
            for process in (root, *root.children(recursive=True)):
                with suppress(psutil.Error):
                    total += measure(process)
        return total


@contextmanager
def large_site(
    size: Size, database: str, keep: Path | None, **settings: Any
) -> Iterator[LargeSite]:
    """Still to be started. `keep` is a folder that holds the seeded database from run to run."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        seed = (keep or folder) / f"{database}-{size.name}"
        if not seed.exists():
            _seed(size, database, seed)
        url = postgres = None
        (folder / "data").mkdir()
        if database == "PostgreSQL":
            postgres = stack.enter_context(closing(Postgres(durable=True, copy_of=seed)))
            url = postgres.url("postgres")
        else:
            shutil.copy(seed, folder / "data/fairgate.db")
        os.sync()  # or the first commits would wait for that copy
        redis = stack.enter_context(closing(Redis()))
        stack.callback(end_supervisors, folder / "real")
        site = stack.enter_context(closing(Production(folder, url, redis.url, **settings)))
        yield LargeSite(size, site, postgres, redis, stack.enter_context(site.database()))


def _seed(size: Size, database: str, seed: Path) -> None:
    seed.parent.mkdir(parents=True, exist_ok=True)
    if database == "PostgreSQL":
        with closing(Postgres()) as server:
            history.write_site(server.url("postgres"), size)
            server.save_as(seed)
    else:
        with tempfile.TemporaryDirectory(dir=seed.parent) as folder:
            history.write_site(f"sqlite:///{folder}/seed", size)
            Path(folder, "seed").rename(seed)
