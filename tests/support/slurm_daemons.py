"""The daemons of a throwaway Slurm, on loopback. Whoever uses them writes the settings."""

import os
import pwd
import subprocess
import tempfile
from pathlib import Path

from tests.support.programs import need
from tests.support.servers import kill_tree
from tests.support.unix_users import run_as
from tests.support.waiting import until

_CONF = """\
ClusterName=testbed
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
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
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
"""


class SlurmDaemons:
    def __init__(self, stack):
        need("slurmctld")
        self._daemons = {}
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        self.folder.chmod(0o755)
        self.environment = {
            "PATH": f"{os.environ['PATH']}:/usr/sbin",
            "SLURM_CONF": str(self.folder / "slurm.conf"),
        }

    def configure(self, port, nodes, settings):
        """Writes slurm.conf and starts munge."""
        folder = self.folder
        for name in ("munge", "state", *(f"spool-{each}" for each in nodes)):
            (folder / name).mkdir(mode=0o755)
        (folder / "slurm.conf").write_text(_CONF.format(folder=folder, port=port) + settings)
        self.run("mungekey", "--create", f"--keyfile={folder}/munge/key")
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        flags = [f"--{flag}={folder}/munge/{name}" for flag, name in files.items()]
        # As many threads as Slurm's guide to high throughput advises.
        self.spawn("munged", "munged", "-F", "--num-threads=10", *flags)
        self.await_answer("munged", "munge", "--no-input", f"--socket={folder}/munge/socket")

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

    def queue(self, fields, *flags):
        return self.run(
            "squeue", "--noheader", "--array", f"--format={fields}", *flags
        ).splitlines()

    def start(self, name):
        arguments = {"slurmd": ["-N", name.partition("-")[2]]}.get(name.partition("-")[0], [])
        # The daemons listen wherever the host's name leads, so they get a name of their own.
        own_name = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "-"]
        self.spawn(name, *own_name, name.partition("-")[0], "-D", *arguments)
        probe = {"slurmctld": ["sinfo"], "slurmdbd": ["sacctmgr", "show", "cluster"]}.get(name)
        if probe:
            self.await_answer(name, *probe)

    def stop(self, name):
        process = self._daemons.pop(name)
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            kill_tree(process.pid)
            process.wait()

    def spawn(self, name, *command, user=None):
        environment = self.environment | {"MYSQL_UNIX_PORT": str(self.folder / "db/socket")}
        with (self.folder / f"{name}.log").open("a") as log:
            self._daemons[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                cwd="/",
                **run_as(user),
            )

    def await_answer(self, name, *probe):
        def answers():
            assert self._daemons[name].poll() is None, (self.folder / f"{name}.log").read_text()
            return not subprocess.run(probe, env=self.environment, capture_output=True).returncode

        until(answers, f"{name} to answer", 120)

    def await_nodes(self):
        def answer():
            states = self.run("sinfo", "-hN", "--partition=main", "--format=%t").split()
            return set(states) <= {"idle", "mix", "alloc", "comp"}

        until(answer, "Slurm's nodes", 120)

    def kill(self):
        """Jobs outlive the daemons, so end those first."""
        for name in sorted(self._daemons, key=lambda each: each in ("munged", "mariadbd")):
            kill_tree(self._daemons[name].pid)
            self._daemons[name].wait()
