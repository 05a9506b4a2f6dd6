"""The whole server in one process, under a clock that the test moves.

Nothing happens by itself: `settle` runs the scheduler, the agents and the accounting until they
have nothing left to do. The agents are the real core and mock runner, over the real routes.
"""

from copy import deepcopy
from datetime import UTC, datetime, timedelta
from pathlib import Path

from app import protocol
from app.accounting import task as accounting
from app.identity import tokens
from app.identity.schemas import NewToken
from app.inventory import agents
from app.inventory.nodes import LOCAL_AGENT, MOCK_AGENT
from app.operations import running
from app.platform import outbox
from app.platform.blobs import Blobs
from app.platform.database import Database
from app.platform.runtime import Runtime
from app.platform.settings import Settings
from app.platform.wakeups import DirectWaker
from app.scheduling import silence
from app.scheduling.scheduler import Scheduler
from app.server import create_app, served
from app.site import setup, steering
from app.site.document import read_site_file
from app.site.long_work import handler_of
from app.switching import records as switches
from app.switching import task as switching
from app.web.context import Context
from tests.support.in_process import client_of
from tests.support.rest import Rest
from workers.agent.core import Core
from workers.agent.mock import MockBoots, MockRunner

SITE = Path(__file__).with_name("site.toml").read_text()
START = datetime(2026, 3, 2, 15, tzinfo=UTC)  # 10:00 on a Monday, in the site's zone

_spare_apps = []  # building the routes takes longer than most tests


class Clock:
    def __init__(self):
        self.now = START

    def __call__(self):
        return self.now

    @property
    def seconds(self):
        return (self.now - START).total_seconds()


class Agent:
    """Speaks the protocol: by itself in `turn`, or as a test tells it to."""

    def __init__(self, http, token, clock):
        self._http, self._clock = http, clock
        self.headers = {"Authorization": f"Bearer {token}"}
        self.silent = False
        self.restart()

    def restart(self):
        self.runner = MockRunner()
        self.core = Core(self.runner, self._clock.seconds, MockBoots())

    def copy(self, http, clock):
        return deepcopy(self, {id(self._http): http, id(self._clock): clock})

    def watch(self, epoch=None, revision=0):
        body = protocol.encode(protocol.Watch(epoch, revision, wait_s=0))
        response = self._http.post(protocol.WATCH_PATH, json=body, headers=self.headers)
        assert response.status_code == 200, response.text
        return protocol.decode(protocol.Orders, response.json())

    def send(self, report):
        body = protocol.encode(report)
        response = self._http.post(protocol.REPORT_PATH, json=body, headers=self.headers)
        assert response.status_code == 204, response.text

    def report(self, *facts):
        self.send(protocol.Report("boot", attempts=list(facts)))

    def upload(self, attempt_id, offset, data):
        path = protocol.OUTPUT_PATH.format(attempt_id=attempt_id)
        response = self._http.put(
            path, params={"offset": offset}, content=data, headers=self.headers
        )
        assert response.status_code == 200, response.text
        return protocol.decode(protocol.OutputReceipt, response.json())

    def turn(self):
        """Returns whether it had anything to say."""
        if self.silent:
            return False
        now = self._clock.seconds
        ticket = self.core.next_watch()
        self.core.accept_orders(
            ticket, self.watch(ticket.request.epoch, ticket.request.revision), now
        )
        self.core.poll(now)
        if report := self.core.next_report(now):
            self.send(report.request)
            self.core.acknowledge(report, now)
        return bool(report)


class Cluster:
    def __init__(self, database_url, folder, site=SITE, *, demo=False, clock=None, like=None):
        """The database is migrated and empty or, if `site` is None, holds a site.

        If it is a copy of another cluster's, `like` is that cluster, whose agents are copied too.
        """
        self.clock = clock or Clock()
        self.settings = Settings(data_dir=folder, database_url=database_url)
        self.database = Database(database_url, DirectWaker(), self.clock)
        (folder / "blobs").mkdir()
        self.runtime = Runtime(self.settings, self.database, Blobs(folder / "blobs"))
        self.scheduler = Scheduler(self.database)
        self.app = _spare_apps.pop() if _spare_apps else create_app(self.runtime)
        self.app.state.context = Context(self.runtime)
        self.http = self.browser()
        self._users = {}
        if site is not None:
            with self.database.write() as tx:
                setup.set_up(tx, read_site_file(site), demo=demo)
        if like:
            self.agents = [agent.copy(self.http, self.clock) for agent in like.agents]
            self.scheduler.run_pass()
        else:
            with self.database.write() as tx:
                secrets = [agents.reissue_token(tx, name) for name in (MOCK_AGENT, LOCAL_AGENT)]
            self.agents = [Agent(self.http, secret, self.clock) for secret in secrets]
            self.settle()
        self.mock, self.local = self.agents

    def browser(self):
        """A client with its own cookies."""
        return client_of(served(self.app))

    def as_user(self, name):
        if name not in self._users:
            with self.database.write() as tx:
                issued = tokens.create_api_token(tx, setup.caller_named(tx, name), NewToken())
            self._users[name] = Rest(self.http, issued.token)
        return self._users[name]

    def schedule(self):
        """Passes alone, which leave placed jobs in `starting`."""
        self.scheduler.run_pass()
        while self._has_changes():
            self.scheduler.run_pass()

    def switch(self):
        """Runs the switching tasks, and returns whether they did anything."""
        before = self.live_switches()
        if before:
            switching.advance(self.database)
            if any(row.power == "wanted" for row in self.live_switches().values()):
                switching.cycle_power(self.database)
        return bool(before) and before != self.live_switches()

    def settle(self):
        for _ in range(100):
            self.schedule()
            spoke = [agent.turn() for agent in self.agents]
            if not (self.switch() or any(spoke)):
                return self.charge()
        raise AssertionError("the cluster does not settle")

    def work(self):
        """Runs what only time calls for on the committee's desk, and then all long work."""
        steering.run(self.runtime)
        running.run_all(self.runtime, handler_of)

    def charge(self):
        accounting.charge(self.database)

    def score(self):
        """Left out of `settle`, so that a test's order of jobs follows use only if it asks."""
        self.charge()
        accounting.score(self.database)

    def advance(self, seconds):
        """Moves the clock on, settling first, at each job's end on the way, and last."""
        goal = self.clock.seconds + seconds
        self.settle()
        while self.clock.seconds < goal - 1e-6:
            ends = [agent.core.wake_at() for agent in self.agents if not agent.silent]
            step_s = max(min([goal, *ends]) - self.clock.seconds, 1e-6)
            self.clock.now += timedelta(seconds=step_s)
            self.settle()

    def listen(self, seconds):
        """Lets time pass pulse by pulse, as a server that is up does, so that silence counts."""
        for _ in range(int(seconds / 10)):
            self.clock.now += timedelta(seconds=10)
            for agent in self.agents:
                agent.turn()
            with self.database.write() as tx:
                silence.record_listening(tx, self.settings)
                silence.sweep(tx, self.settings)
            self.switch()
        self.settle()

    def close(self):
        self.database.close()
        _spare_apps.append(self.app)

    def live_switches(self):
        with self.database.read() as tx:
            return switches.live(tx)

    def _has_changes(self):
        with self.database.read() as tx:
            return bool(outbox.peek(tx).row_ids)
