"""Fairgate's two deployments, with real agents that run jobs as their owners, in cgroups."""

import json
import signal
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.beside_slurm.side import (
    CLIENTS,
    ENVIRONMENT,
    MEMORY_MB,
    PAGE,
    PARTITIONS,
    TIME_LIMIT_MIN,
    Job,
    Side,
    Sizes,
    Submit,
    User,
)
from benchmarks.clients import Call, Door, call_all
from benchmarks.production import initialised
from tests.support.live import LiveSite, clean_environment
from tests.support.production import Service
from tests.support.rest import Rest
from tests.support.waiting import until

_JOBS = "/api/v1/jobs"
_FILLING_CLIENTS = 200


class _Fairgate:
    def __init__(self, admin: Rest, doors: dict[User, Door]) -> None:
        self._admin, self._doors = admin, doors
        self._reader = next(iter(doors.values()))
        self.ways: dict[str, Submit] = {"REST": self._post}

    def fill(self, jobs: Sequence[Job]) -> list[int]:
        return self._post(jobs, _FILLING_CLIENTS)

    def is_idle(self) -> bool:
        return not self._list("state=pending&state=starting&state=running&limit=1")

    def ids(self, state: str) -> set[int]:
        return {job["id"] for job in self._admin.items("/jobs", state=state)}

    def first_page(self, field: str, value: str) -> list[int]:
        return self._list(f"state=pending&{field}={value}&limit={PAGE}")

    def _list(self, query: str) -> list[int]:
        (answer,) = call_all([self._reader.call("GET", f"{_JOBS}?{query}")], 1)
        return [job["id"] for job in json.loads(answer)["items"]]

    def _post(self, jobs: Sequence[Job], clients: int = CLIENTS) -> list[int]:
        answers = call_all([self._call(job) for job in jobs], clients)
        return [json.loads(answer)["id"] for answer in answers]

    def _call(self, job: Job) -> Call:
        body = {
            "script": job.script,
            "partition": job.partition,
            "cpus_per_task": job.cpus,
            "memory_mb": MEMORY_MB,
            "time_limit_s": TIME_LIMIT_MIN * 60,
            "submit_environment": ENVIRONMENT,
            "submit_dir": job.owner.pw_dir,
        }
        return self._doors[job.owner].call("POST", _JOBS, body)


@contextmanager
def fairgate(database: str, users: Sequence[User], sizes: Sizes) -> Iterator[Side]:
    """SQLite is `fairgate up`. PostgreSQL is the production processes, with Redis."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)  # jobs reach their scripts through it
        text = _site_file(users, sizes)
        if database == "SQLite":
            site = stack.enter_context(closing(LiveSite(folder, site=text)))
        else:
            site = stack.enter_context(initialised(database, text))
            site.start()
        for node in sizes.node_names:
            stack.enter_context(_agent(site, node, folder))
        until(lambda: site.admin.get("/partitions/main")["usable_node_count"] == sizes.nodes)
        for node in site.admin.items("/nodes"):
            if lack := node["detected"]["uncontained"]:
                raise RuntimeError(f"Jobs would run without cgroups. {lack}")
        yield _Fairgate(site.admin, {user: _sign_in(site, user) for user in users})


def _site_file(users: Sequence[User], sizes: Sizes) -> str:
    names, cpus = ",".join(sizes.node_names), sizes.node_cpus
    lines = [f'[[nodes]]\nnames = "{names}"\ncpus = {cpus}\nmemory = "{cpus * 1000}M"']
    lines += [f'[[partitions]]\nname = "{each}"\nnodes = "{names}"' for each in PARTITIONS]
    members = [user.pw_name for user in users]
    lines += [f'[[users]]\nname = "{each}"\nunix_name = "{each}"' for each in members]
    return "\n".join([*lines, f'[[accounts]]\nname = "lab"\nmembers = {json.dumps(members)}'])


@contextmanager
def _agent(site: Any, node: str, folder: Path) -> Iterator[None]:
    token = site.admin.post("/agents", name=node, nodes=node)["token"]
    command = ["fairgate-agent", "--url", site.url, "--state-dir", folder / node]
    agent = Service(command, clean_environment(FAIRGATE_AGENT_TOKEN=token), folder / f"{node}.log")
    try:
        yield
    finally:
        agent.process.send_signal(signal.SIGINT)  # which ends its jobs too
        agent.process.wait()


def _sign_in(site: Any, user: User) -> Door:
    name, password = user.pw_name, f"{user.pw_name}'s password"
    site.admin.call("PUT", f"/users/{name}/password", json={"password": password})
    return Door(site.url, site.admin.post("/sign-in", name=name, password=password)["token"])
