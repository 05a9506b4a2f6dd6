"""The production deployment as real processes, started by the commands that the docs give."""

import os
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import httpx

from app.platform.database import Database
from app.platform.wakeups import DirectWaker
from tests.support import invariants
from tests.support.live import clean_environment
from tests.support.rest import Rest
from tests.support.servers import free_port, kill_tree
from tests.support.unix_users import run_as
from tests.support.waiting import until

BIN = Path(sys.executable).parent
COMMANDS = {
    "api": "fairgate serve",
    "scheduler": "celery -A workers worker --queues schedule",
    "worker": "celery -A workers worker --queues io,bulk",
    "beat": "celery -A workers beat",
}


class Service:
    """One long-running command, with its output in a log."""

    def __init__(self, command, environment, log_path, user=None):
        self._user = user
        self.command, self.environment, self.log_path = command, environment, log_path
        self.start()

    def start(self):
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                [BIN / self.command[0], *self.command[1:]],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.log_path.parent,
                env=self.environment,
                **run_as(self._user),
            )

    @property
    def log(self):
        return self.log_path.read_text()

    def kill(self, *, tree=True):
        """`kill -9`, of its children too unless `tree` is false."""
        if tree and self.process.poll() is None:
            kill_tree(self.process.pid)
        self.process.kill()
        self.process.wait()


class Production:
    def __init__(self, folder, database_url, broker_url, user=None, **settings):
        """Starts nothing. With no `database_url` the database is SQLite."""
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self._user = user
        if user:
            os.chown(self.folder, user.pw_uid, user.pw_gid)
        self.data = self.folder / "data"
        self.url = f"http://127.0.0.1:{free_port()}"
        self.http = httpx.Client(base_url=self.url, timeout=30, trust_env=False)
        self.environment = clean_environment(
            FAIRGATE_DATA_DIR=str(self.data),
            FAIRGATE_DATABASE_URL=database_url or f"sqlite:///{self.data / 'fairgate.db'}",
            FAIRGATE_BROKER_URL=broker_url,
            FAIRGATE_LISTEN=self.url.removeprefix("http://"),
        ) | {f"FAIRGATE_{name.upper()}": str(value) for name, value in settings.items()}
        self.services = {}

    def run(self, *command, check=True, **environment):
        """A command that ends, such as `run("fairgate", "backup", path)`."""
        done = subprocess.run(
            [BIN / command[0], *command[1:]],
            env=self.environment | environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=60,
            **run_as(self._user),
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def init(self, site):
        (self.folder / "site.toml").write_text(site)
        self.run("fairgate", "init", "--site", "site.toml")
        self.admin = Rest(self.http, (self.data / "admin.token").read_text().strip())

    def start(self):
        for name, command in COMMANDS.items():
            self.add(name, command.split())
        self.wait_until_healthy()

    def add(self, name, command, environment=None):
        log = self.folder / f"{name}.log"
        self.services[name] = Service(command, environment or self.environment, log, self._user)
        return self.services[name]

    def add_agent(self, name, nodes, *flags):
        """Enrols an agent and starts it, as `add_agent("a", "n[1-4]", "--mock")`."""
        token = self.admin.post("/agents", name=name, nodes=nodes)["token"]
        command = ["fairgate-agent", "--url", self.url, "--state-dir", self.folder / name, *flags]
        return self.add(name, command, clean_environment(FAIRGATE_AGENT_TOKEN=token))

    def wait_until_healthy(self):
        def healthy():
            for service in self.services.values():
                assert service.process.poll() is None, service.log
            with suppress(httpx.TransportError):
                return self.http.get("/healthz").is_success

        until(healthy, "the site to be healthy", timeout_s=240)

    def database(self):
        return closing(Database(self.environment["FAIRGATE_DATABASE_URL"], DirectWaker()))

    def check_invariants(self):
        with self.database() as database:
            invariants.check_invariants(database)

    def close(self):
        for service in self.services.values():
            service.kill()
        self.http.close()
