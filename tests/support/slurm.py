"""A throwaway Slurm with accounting, on loopback, with Unix users and the shipped sudoers rule."""

import os
import pwd
import secrets
import signal
import stat
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from app.slurm import checks
from tests.support.programs import need
from tests.support.servers import free_port, kill_tree
from tests.support.unix_users import run_as, unix_user
from tests.support.waiting import until

NODES = ("n1", "n2", "n3")
_CONF = """\
ClusterName=testbed
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={folder}/munge/socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
MessageTimeout=4
KillWait=2
ReturnToService=2
MaxJobCount=30000
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=2
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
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


class Slurm:
    """`alice` is in the account phys and runs it, `bob` is in chem, and `worker` is an admin."""

    def __init__(self, stack):
        need("slurmctld"), need("slurmdbd"), need("sudo")
        self._daemons = {}
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        self.folder.chmod(0o755)
        self.environment = {
            "PATH": f"{os.environ['PATH']}:/usr/sbin",
            "SLURM_CONF": str(self.folder / "slurm.conf"),
        }
        self.alice, self.bob, self.worker = (
            stack.enter_context(unix_user(self.folder, f"fg{role}")).pw_name for role in "abw"
        )
        stack.enter_context(_open_to_all(Path(sys.prefix), Path(sys.executable).resolve()))
        rule = Path(f"/etc/sudoers.d/fairgate-test-{secrets.token_hex(4)}")
        rule.write_text(checks.sudoers(self.worker, None, sbatch=need("sbatch")))
        stack.callback(rule.unlink)
        stack.callback(self._stop)
        self._start()

    def run(self, *command, user=None, text=""):
        known = pwd.getpwnam(user or "root")
        done = subprocess.run(
            command,
            input=text,
            env=self.environment | {"SLURM_TIME_FORMAT": "%s", "HOME": known.pw_dir},
            cwd=known.pw_dir if user else "/",
            **run_as(known),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{command}: {done.stderr}{done.stdout}"
        return done.stdout

    def manage(self, words):
        return self.run("sacctmgr", "--immediate", "--noheader", "--parsable2", *words.split())

    def sbatch(self, user, command, *flags):
        return int(self.run("sbatch", "--parsable", *flags, "--wrap", command, user=user))

    def queue(self, fields, *flags):
        return self.run(
            "squeue", "--noheader", "--array", f"--format={fields}", *flags
        ).splitlines()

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

    def start(self, name):
        arguments = {"slurmd": ["-N", name.partition("-")[2]]}.get(name.partition("-")[0], [])
        # The daemons listen wherever the host's name leads, so they get a name of their own.
        own_name = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "-"]
        self._spawn(name, *own_name, name.partition("-")[0], "-D", *arguments)
        probe = {"slurmctld": ["sinfo"], "slurmdbd": ["sacctmgr", "show", "cluster"]}.get(name)
        if probe:
            self._await(name, *probe)

    def stop(self, name):
        process = self._daemons.pop(name)
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            kill_tree(process.pid)
            process.wait()

    @contextmanager
    def without(self, name):
        self.stop(name)
        try:
            yield
        finally:
            self.start(name)
            self._await_nodes()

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
        for name in ("munge", "state", *(f"spool-{each}" for each in NODES)):
            (folder / name).mkdir(mode=0o755)
        nodes = "".join(map(_NODE.format, NODES, ports[2:]))
        (folder / "slurm.conf").write_text(nodes + _CONF.format(folder=folder, ports=ports))
        (folder / "slurmdbd.conf").touch(mode=0o600)
        (folder / "slurmdbd.conf").write_text(_DBD.format(folder=folder, ports=ports))
        for index in (0, 1):
            (folder / f"gpu{index}").symlink_to("/dev/null")
        (folder / "gres.conf").write_text(f"Name=gpu Type=a100 File={folder}/gpu[0-1]\n")
        munge = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        self.run("mungekey", "--create", f"--keyfile={folder}/munge/key")
        self._spawn(
            "munged", "munged", "-F", *(f"--{k}={folder}/munge/{v}" for k, v in munge.items())
        )
        store = [
            "--no-defaults",
            "--user=root",
            f"--datadir={folder}/db",
            "--innodb-log-file-size=8M",
        ]
        store.append("--innodb-flush-log-at-trx-commit=0")
        self.run("mariadb-install-db", *store, "--skip-test-db")
        socket = f"--socket={folder}/db/socket"
        self._spawn("mariadbd", "mariadbd", *store, "--skip-networking", socket)
        self._await("mariadbd", "mariadb-admin", "--no-defaults", socket, "status")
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
        self._await_nodes()

    def _await_nodes(self):
        def answer():
            states = self.run("sinfo", "-hN", "--partition=main", "--format=%t").split()
            return set(states) <= {"idle", "mix", "alloc", "comp"}

        until(answer, "Slurm's nodes", 120)

    def _spawn(self, name, *command):
        environment = self.environment | {"MYSQL_UNIX_PORT": str(self.folder / "db/socket")}
        with (self.folder / f"{name}.log").open("a") as log:
            self._daemons[name] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, cwd="/"
            )

    def _await(self, name, *probe):
        def answers():
            assert self._daemons[name].poll() is None, (self.folder / f"{name}.log").read_text()
            return not subprocess.run(probe, env=self.environment, capture_output=True).returncode

        until(answers, f"{name} to answer", 120)

    def _stop(self):
        with suppress(AssertionError):  # jobs outlive the daemons
            if "slurmctld" in self._daemons:
                self.clear()
        for name in sorted(self._daemons, key=lambda each: each in ("munged", "mariadbd")):
            kill_tree(self._daemons[name].pid)
            self._daemons[name].wait()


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
