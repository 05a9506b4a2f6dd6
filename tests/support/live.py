"""A real `fairgate up`, as its own tree of processes."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.rest import Rest
from tests.support.servers import Redis, free_port, kill_tree
from tests.support.unix_users import run_as
from tests.support.waiting import until

FAIRGATE = str(Path(sys.executable).with_name("fairgate"))
BACKENDS = ["sqlite", pytest.param("postgresql", marks=pytest.mark.long)]


def clean_environment(**settings):
    return {k: v for k, v in os.environ.items() if not k.startswith("FAIRGATE_")} | settings


@contextmanager
def live_site(request, backend, folder, **options):
    """For a fixture: on SQLite and pipes, or on PostgreSQL and Redis."""
    with ExitStack() as stack:
        settings = {}
        if backend == "postgresql":
            settings["FAIRGATE_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
            settings["FAIRGATE_BROKER_URL"] = stack.enter_context(closing(Redis())).url
        yield stack.enter_context(closing(LiveSite(folder, settings=settings, **options)))


class LiveSite:
    def __init__(self, folder, *, demo=False, site=None, settings=None, flags=(), user=None):
        """`site` is the text of a site file; `settings` are environment variables."""
        self.folder = Path(folder)
        self.data = self.folder / "data"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=30, trust_env=False)
        self.settings = settings or {}
        self._command = [FAIRGATE, "up", "--data", str(self.data), "--port", str(self.port)]
        self._command += ["--demo", *flags] if demo else flags
        self._user = user
        if site is not None:
            (self.folder / "site.toml").write_text(site)
            self._command += ["--site", str(self.folder / "site.toml")]
        self.start()

    def start(self):
        with (self.folder / "up.log").open("w") as log:
            self.process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=clean_environment(**self.settings),
                start_new_session=True,
                **run_as(self._user),
            )
        try:
            until(self._is_up, "fairgate up to print its banner", timeout_s=240)
        except BaseException:
            self.kill()
            raise
        self.admin = Rest(self.http, (self.data / "admin.token").read_text().strip())

    @property
    def log(self):
        return (self.folder / "up.log").read_text()

    def links(self):
        """The sign-in links that it printed, by role."""
        return dict(re.findall(r"^  (\w+) +(http\S+)$", self.log, re.MULTILINE))

    def link_for(self, user):
        return self.admin.post(f"/users/{user}/sign-in-link")["url"]

    def as_user(self, name):
        password = f"{name}'s password"
        self.admin.call("PUT", f"/users/{name}/password", json={"password": password})
        return Rest(self.http, self.admin.post("/sign-in", name=name, password=password)["token"])

    def processes(self):
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def interrupt(self):
        """Ctrl-C, which a terminal sends to the whole process group. Returns the exit status."""
        os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(60)

    def kill(self):
        if self.process.poll() is None:
            kill_tree(self.process.pid)
        self.process.wait()

    def close(self):
        try:
            if self.process.poll() is None:
                self.interrupt()
        finally:
            self.kill()
            self.http.close()

    def _is_up(self):
        assert self.process.poll() is None, self.log
        return "Ctrl-C stops everything" in self.log
