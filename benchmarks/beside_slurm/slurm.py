"""Slurm at its fastest: no accounting, no cgroups, no output file, and no delay before a pass."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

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
from tests.support.programs import need
from tests.support.servers import free_port
from tests.support.slurm_daemons import SlurmDaemons
from tests.support.unix_users import run_as
from tests.support.waiting import until

_API = "v0.0.38"
_TUNED = "batch_sched_delay=0,sched_min_interval=0"
_FILLING = "defer,batch_sched_delay=600"
_SETTINGS = f"""\
SchedulerParameters={_TUNED}
SlurmctldDebug=error
SlurmdDebug=error
MaxJobCount=1000000
MessageTimeout=60
"""


class _Slurm:
    def __init__(self, daemons: SlurmDaemons, doors: dict[User, Door]) -> None:
        self._daemons, self._doors = daemons, doors
        self.ways: dict[str, Submit] = {"REST": self._post, "sbatch": self._sbatch}

    def fill(self, jobs: Sequence[Job]) -> list[int]:
        """Without a pass over the whole queue for each."""
        self._swap_settings(_TUNED, _FILLING)
        ids = self._post(jobs)
        self._swap_settings(_FILLING, _TUNED)
        return ids

    def is_idle(self) -> bool:
        return not self._daemons.queue("%i")

    def ids(self, state: str) -> set[int]:
        return set(map(int, self._daemons.queue("%i", f"--states={state}")))

    def first_page(self, field: str, value: str) -> list[int]:
        """As `squeue | head` does: nobody waits for the rest of the lines."""
        command = ["squeue", "--noheader", "--states=pending", f"--{field}={value}", "--sort=-i"]
        environment = self._daemons.environment
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as squeue:
            assert squeue.stdout is not None
            lines = [squeue.stdout.readline() for _ in range(PAGE)]
            squeue.kill()
        return [int(line.split()[0]) for line in lines]

    def _swap_settings(self, old: str, new: str) -> None:
        conf = self._daemons.folder / "slurm.conf"
        conf.write_text(conf.read_text().replace(old, new))
        self._daemons.run("scontrol", "reconfigure")

    def _post(self, jobs: Sequence[Job]) -> list[int]:
        answers = call_all([self._call(job) for job in jobs], CLIENTS)
        return [json.loads(answer)["job_id"] for answer in answers]

    def _call(self, job: Job) -> Call:
        asked = {
            "partition": job.partition,
            "cpus_per_task": job.cpus,
            "memory_per_node": MEMORY_MB,
            "time_limit": TIME_LIMIT_MIN,
            "environment": ENVIRONMENT,
            "current_working_directory": job.owner.pw_dir,
            "standard_output": os.devnull,
        }
        body = {"script": job.script, "job": asked}
        return self._doors[job.owner].call("POST", f"/slurm/{_API}/job/submit", body)

    def _sbatch(self, jobs: Sequence[Job]) -> list[int]:
        def submit(job: Job) -> int:
            flags = [f"--partition={job.partition}", f"--mem={MEMORY_MB}"]
            flags += [f"--time={TIME_LIMIT_MIN}", f"--output={os.devnull}"]
            done = subprocess.run(
                ["sbatch", "--parsable", f"--cpus-per-task={job.cpus}", *flags],
                input=job.script.encode(),
                stdout=subprocess.PIPE,
                env=self._daemons.environment | ENVIRONMENT,
                cwd=job.owner.pw_dir,
                check=True,
                **run_as(job.owner),
            )
            return int(done.stdout)

        with ThreadPoolExecutor(CLIENTS) as clients:
            return list(clients.map(submit, jobs))


@contextmanager
def slurm(users: Sequence[User], sizes: Sizes) -> Iterator[Side]:
    need("slurmrestd")
    with ExitStack() as stack:
        daemons = SlurmDaemons(stack)
        stack.callback(daemons.kill)
        port, *ports = {free_port() for _ in range(sizes.nodes + 10)}
        size = f"CPUs={sizes.node_cpus} RealMemory={sizes.node_cpus * 1000}"
        lines = [
            f"NodeName={name} NodeAddr=127.0.0.1 Port={each} {size}"
            for name, each in zip(sizes.node_names, ports, strict=False)
        ]
        lines += [f"PartitionName={name} Nodes=ALL" for name in PARTITIONS]
        daemons.configure(port, sizes.node_names, _SETTINGS + "\n".join([*lines, ""]))
        for name in ("slurmctld", *(f"slurmd-{node}" for node in sizes.node_names)):
            daemons.start(name)
        doors = {user: _serve_rest(daemons, user) for user in users}
        daemons.await_nodes()
        stack.callback(_end_jobs, daemons)
        yield _Slurm(daemons, doors)


def _serve_rest(daemons: SlurmDaemons, user: User) -> Door:
    """Without JWT, a slurmrestd serves only the user that it runs as, on a Unix socket."""
    name = f"slurmrestd-{user.pw_name}"
    (folder := daemons.folder / name).mkdir()
    os.chown(folder, user.pw_uid, user.pw_gid)
    flags = ["-a", "rest_auth/local", "-s", _API, f"unix:{folder}/socket"]
    daemons.spawn(name, "env", "SLURMRESTD_DEBUG=2", "slurmrestd", *flags, user=user)
    daemons.await_answer(name, "test", "-S", folder / "socket")
    return Door(f"{folder}/socket", uid=user.pw_uid)


def _end_jobs(daemons: SlurmDaemons) -> None:
    for name in PARTITIONS:
        daemons.run("scontrol", "update", f"PartitionName={name}", "State=DOWN")
    daemons.run("scancel", "--state=running")
    until(lambda: not daemons.run("sinfo", "-h", "--states=alloc,mix,comp", "--format=%N").strip())
