"""A throwaway Slurm with accounting, on loopback, with Unix users and the shipped sudoers rule."""

import secrets
import signal
import stat
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from app.slurm import checks
from tests.support.programs import need
from tests.support.servers import free_port
from tests.support.slurm_daemons import SlurmDaemons
from tests.support.unix_users import unix_user
from tests.support.waiting import until

NODES = ("n1", "n2", "n3")
_CONF = """\
MessageTimeout=4
KillWait=2
MaxJobCount=30000
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=2
GresTypes=gpu
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort={ports[1]}
AccountingStoragePass={folder}/munge/socket
AccountingStorageTRES=gres/gpu,gres/gpu:a100
AccountingStorageEnforce=associations,limits,qos
JobAcctGatherType=jobacct_gather/linux
PriorityType=priority/multifactor
PriorityWeightFairshare=10000
PriorityWeightAge=1000
PriorityDecayHalfLife=3-0
PartitionName=main Nodes=n[1-3] Default=YES MaxTime=2-0 TRESBillingWeights="CPU=1,GRES/gpu=10"
PartitionName=short Nodes=n1 MaxTime=30
"""
_NODE = "NodeName={} NodeAddr=127.0.0.1 Port={} CPUs=4 RealMemory=8000 Gres=gpu:a100:2\n"
_DBD = """\
AuthInfo=socket={folder}/munge/socket
CommunicationParameters=NoInAddrAny
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort={ports[1]}
SlurmUser=root
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
"""


class Slurm(SlurmDaemons):
    """`alice` is in the account phys and runs it, `bob` is in chem, and `worker` is an admin."""

    def __init__(self, stack):
        super().__init__(stack)
        need("slurmdbd"), need("sudo")
        self.alice, self.bob, self.worker = (
            stack.enter_context(unix_user(self.folder, f"fg{role}")).pw_name for role in "abw"
        )
        stack.enter_context(_open_to_all(Path(sys.prefix), Path(sys.executable).resolve()))
        rule = Path(f"/etc/sudoers.d/fairgate-test-{secrets.token_hex(4)}")
        rule.write_text(checks.sudoers(self.worker, None, sbatch=need("sbatch")))
        stack.callback(rule.unlink)
        stack.callback(self._stop)
        self._start()

    def manage(self, words):
        return self.run("sacctmgr", "--immediate", "--noheader", "--parsable2", *words.split())

    def sbatch(self, user, command, *flags):
        return int(self.run("sbatch", "--parsable", *flags, "--wrap", command, user=user))

    def wait(self, job, state):
        def arrived():
            return set(self.queue("%T", f"--jobs={job}", "--states=all")) == {state}

        until(arrived, f"Slurm's job {job} to be {state}", 120)

    def clear(self):
        """Ends every job, and resumes every node."""
        self.run("scancel", "--quiet", "--partition=main")
        self.run("scancel", "--quiet", "--partition=short")
        until(lambda: not self.queue("%i"), "Slurm's queue to empty", 120)
        for name in self.run("sinfo", "-hN", "--states=drain,down", "--format=%N").split():
            subprocess.run(
                ["scontrol", "update", f"node={name}", "state=resume"], env=self.environment
            )

    @contextmanager
    def without(self, name):
        self.stop(name)
        try:
            yield
        finally:
            self.start(name)
            self.await_nodes()

    @contextmanager
    def frozen(self, name):
        """It takes connections, and answers none."""
        self._daemons[name].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._daemons[name].send_signal(signal.SIGCONT)

    def _start(self):
        folder, ports = self.folder, list({free_port() for _ in range(12)})
        nodes = "".join(map(_NODE.format, NODES, ports[2:]))
        self.configure(ports[0], NODES, nodes + _CONF.format(folder=folder, ports=ports))
        (folder / "slurmdbd.conf").touch(mode=0o600)
        (folder / "slurmdbd.conf").write_text(_DBD.format(folder=folder, ports=ports))
        for index in (0, 1):
            (folder / f"gpu{index}").symlink_to("/dev/null")
        (folder / "gres.conf").write_text(f"Name=gpu Type=a100 File={folder}/gpu[0-1]\n")
        (folder / "db-tmp").mkdir()  # a starting MariaDB deletes every temporary table it finds
        store = [
            "--no-defaults",
            "--user=root",
            f"--datadir={folder}/db",
            f"--tmpdir={folder}/db-tmp",
            "--innodb-log-file-size=8M",
            "--innodb-flush-log-at-trx-commit=0",
        ]
        self.run("mariadb-install-db", *store, "--skip-test-db")
        socket = f"--socket={folder}/db/socket"
        self.spawn("mariadbd", "mariadbd", *store, "--skip-networking", socket)
        self.await_answer("mariadbd", "mariadb-admin", "--no-defaults", socket, "status")
        self.start("slurmdbd")
        self.manage("add cluster testbed")
        self.manage("add account phys fairshare=30 description=physics")
        self.manage("add account optics parent=phys")
        self.manage("add account chem fairshare=10 GrpJobs=50")
        self.manage(f"add user {self.alice} account=phys,optics defaultaccount=phys")
        self.manage(f"add user {self.bob} account=chem")
        self.manage(f"add user {self.worker} account=root adminlevel=admin")
        self.manage(f"add coordinator account=phys names={self.alice}")
        self.start("slurmctld")
        for name in NODES:
            self.start(f"slurmd-{name}")
        self.await_nodes()

    def _stop(self):
        with suppress(AssertionError):  # jobs outlive the daemons
            if "slurmctld" in self._daemons:
                self.clear()
        self.kill()


@contextmanager
def slurm_cluster():
    with ExitStack() as stack:
        yield Slurm(stack)


@contextmanager
def _open_to_all(*paths):
    """Lets other users pass through the folders above the install, as on a real login node."""
    above = {each for path in paths for each in path.parents}
    closed = {each: each.stat().st_mode for each in above if not each.stat().st_mode & stat.S_IXOTH}
    try:
        for folder, mode in closed.items():
            folder.chmod(mode | stat.S_IXOTH)
        yield
    finally:
        for folder, mode in closed.items():
            folder.chmod(mode)
