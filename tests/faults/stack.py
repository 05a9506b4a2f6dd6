"""The production deployment with its servers and agents, each store on a small disk of its own."""

from contextlib import ExitStack, closing, suppress

import psutil
from sqlalchemy import select

from app.jobs.models import last_pass
from tests.support.disks import Disk
from tests.support.production import Production
from tests.support.servers import Postgres, Redis, kill_tree
from tests.support.waiting import until

PATIENCE_S = 120


class Stack(ExitStack):
    def start(self, backend, folder, site, **settings):
        self.data_disk = self._own(Disk(64))
        self.agent_disk = self._own(Disk(8))
        self.redis = self._own(Redis())
        self.postgres = url = None
        if backend == "postgresql":
            self.postgres_disk = self._own(Disk(192))
            self.postgres = self._own(Postgres(durable=True, parent=self.postgres_disk.path))
            url = self.postgres.new_database()
        self.callback(end_supervisors, self.agent_disk.path)
        self.site = self._own(Production(folder, url, self.redis.url, **settings))
        self.site.data.symlink_to(self.data_disk.path)
        self.site.init(site)
        self.site.start()
        self.database = self.enter_context(self.site.database())
        self.folder, self.admin, self.services = folder, self.site.admin, self.site.services

    def add_real_agent(self, name, nodes):
        flags = ["--as-self", "--work-dir", self.folder / "work", "--kill-grace", "1"]
        return self.site.add_agent(name, nodes, *flags, "--state-dir", self.agent_disk.path / name)

    def wait_for_nodes(self):
        def all_up():
            return all(node["state"] != "down" for node in self.admin.items("/nodes"))

        until(all_up, "every node to be up", PATIENCE_S)

    def wait_for_sweeps(self):
        """On an idle site, only beat, the worker and the scheduler together make a pass."""
        goal = self._passes() + 3
        until(lambda: self._passes() >= goal, "the periodic sweep", PATIENCE_S)

    def _passes(self):
        with self.database.read() as tx:
            return tx.run(select(last_pass.c.number)).scalar()

    def _own(self, thing):
        return self.enter_context(closing(thing))


def end_supervisors(state_folder):
    """They outlive their agent on purpose. Each has its state folder on its command line."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if any(word.startswith(f"{state_folder}/") for word in process.cmdline()):
                kill_tree(process.pid)
