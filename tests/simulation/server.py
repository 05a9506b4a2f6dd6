"""The real services, with simulated processes around them: the API, workers and beat."""

from collections import defaultdict
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from app.accounting import task as accounting
from app.inventory import agents
from app.jobs import orders, output, reports
from app.platform.blobs import Blobs
from app.platform.database import Database
from app.platform.errors import Refusal
from app.platform.settings import Settings
from app.platform.wakeups import CHARGE, SCHEDULE, SWITCH, agent_topic
from app.scheduling import enrolment, silence
from app.scheduling.scheduler import Scheduler
from app.site import setup
from app.site.document import read_site_file
from app.switching import task as switching

START = datetime(2026, 3, 2, 23, 56, tzinfo=UTC)  # the day's end cuts running jobs' charges


class Crash(OSError):
    """The server is down, or its process died before or after a commit."""


class _Database(Database):
    def __init__(self, url, server):
        super().__init__(url, server, server.clock)
        self._server = server
        self.before_write = lambda: None

    @contextmanager
    def write(self, **options):
        self.before_write()
        with super().write(**options) as tx:
            yield tx
            self._server.maybe_crash()
        self._server.maybe_crash()


class Server:
    def __init__(self, timeline, database_url, folder, site, nodes_by_agent):
        self._timeline = timeline
        self.settings = Settings(data_dir=folder, node_silence_s=60, node_grace_s=120)
        self.blobs = Blobs(folder / "blobs")
        self.clock_error_s = 0.0
        self.outages = 0
        self.crash_rate = self.wake_loss = 0.0
        self.heard_at = dict.fromkeys(nodes_by_agent, 0.0)
        """The true time of each agent's latest report."""
        self.maybe_heard_at = dict(self.heard_at)
        """Counts a report whose process crashed, too."""
        self.around_sweep = lambda sweep: sweep()
        self._url = database_url
        self._queued = set()
        self._watches = defaultdict(list)
        self._passing = set()
        self.database = _Database(database_url, self)
        self.schedulers = [self.new_scheduler()]
        self.callers = {}
        with self.database.write() as tx:
            setup.set_up(tx, read_site_file(site), demo=False)
            admin = setup.caller_named(tx, setup.ADMIN)
            for name, nodes in nodes_by_agent.items():
                enrolled = enrolment.enrol(tx, admin, enrolment.Enrolment(name=name, nodes=nodes))
                (self.callers[name],) = agents.holders(tx, [enrolled.token])
        self.crash_rate = timeline.random.choice((0, 0.02))
        self.wake_loss = timeline.random.choice((0, 0.3))
        timeline.every(self.settings.pulse_s, self._pulse)
        timeline.every(self.settings.pulse_s, lambda: self.around_sweep(self._sweep))

    def clock(self):
        return START + timedelta(seconds=self._timeline.now + self.clock_error_s)

    def heal(self):
        self.crash_rate = self.wake_loss = 0.0

    def maybe_crash(self):
        if self.outages or self._timeline.chance(self.crash_rate):
            raise Crash

    def new_scheduler(self):
        """The world moves on between its reading of the tables and each of its commits."""
        database = _Database(self._url, self)
        database.engine.dispose()
        database.engine = self.database.engine
        pauses_s = (0, 0, 0.1, 2)
        database.before_write = lambda: self._timeline.run_for(
            self._timeline.random.choice(pauses_s)
        )
        return Scheduler(database)

    def answer(self, reply, work):
        """Replies with what `work` returns, or with why it failed."""
        try:
            self.maybe_crash()
            result = work()
        except (Crash, Refusal) as error:
            result = error
        reply(result)

    def report(self, name, report, reply):
        def record():
            with self.database.write() as tx:
                reports.record_reports(tx, [(self.callers[name], report)])
                self.maybe_heard_at[name] = self._timeline.now
            self.heard_at[name] = self._timeline.now

        self.answer(reply, record)

    def upload(self, name, upload, reply):
        def store():
            with self.database.read() as tx:
                wanted = output.destination(tx, self.callers[name], upload.attempt_id)
            if wanted is None:
                return output.OutputReceipt(0, closed=True)
            return output.append(self.blobs, wanted.key, upload.offset, upload.data)

        self.answer(reply, store)

    def watch(self, name, watch, reply):
        waiting = self._watches[agent_topic(self.callers[name].id)]

        def read():
            with self.database.read() as tx:
                asked = [(self.callers[name], watch)]
                return orders.answer_watches(tx, asked, self.settings.heartbeat_s)[0]

        def look(last=False):
            def consider(answer):
                if last or isinstance(answer, Exception) or answer.has_news:
                    waiting.remove(look)
                    reply(answer)

            if look in waiting:
                self.answer(consider, read)

        waiting.append(look)
        self._timeline.after(watch.wait_s, look, True)
        look()

    def send(self, topics):
        """The database's waker."""
        for topic in sorted(topics):
            if topic not in self._queued and not self._timeline.chance(self.wake_loss):
                self._queued.add(topic)
                self._timeline.after(self._timeline.random.uniform(0, 0.5), self._wake, topic)

    def _wake(self, topic):
        self._queued.discard(topic)
        with suppress(Crash):
            if topic == SCHEDULE:
                self._pass(self._timeline.random.choice(self.schedulers))
            elif topic == SWITCH:
                switching.advance(self.database)
            elif topic == CHARGE:
                accounting.charge(self.database)
                if self._timeline.chance(0.1):
                    accounting.score(self.database)
        for look in list(self._watches[topic]):
            look()

    def _pass(self, scheduler):
        if self.outages or scheduler in self._passing:
            return
        self._passing.add(scheduler)
        try:
            scheduler.run_pass()
        finally:
            self._passing.remove(scheduler)

    def _pulse(self):
        with suppress(Crash), self.database.write() as tx:
            silence.record_listening(tx, self.settings)

    def _sweep(self):
        self.send({SCHEDULE, CHARGE, SWITCH})
        with suppress(Crash), self.database.write() as tx:
            silence.sweep(tx, self.settings)
