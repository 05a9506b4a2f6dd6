"""Today's code against each frozen release. Mend the code, and never a release's folder."""

import tomllib
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from unittest.mock import Mock

import pytest

from app.accounting import task as accounting
from app.billing import task as billing
from app.platform import migrate
from app.platform.blobs import Blobs
from app.platform.database import Database
from app.platform.runtime import Runtime
from app.platform.settings import Settings
from app.platform.wakeups import DirectWaker
from app.protocol import AttemptFact
from app.retention import task as retention
from app.scheduling.scheduler import Scheduler
from app.server import create_app, served
from app.site import backup, steering
from app.web.context import Context
from tests.releases import frozen, surfaces
from tests.releases.comparing import breaks, differences
from tests.releases.freeze import freeze
from tests.support.cluster import Agent, Clock
from tests.support.in_process import client_of
from tests.support.invariants import check_invariants
from tests.support.rest import Rest


@pytest.fixture(scope="module")
def app():
    return create_app(Mock())


@pytest.fixture(params=frozen.every_release(), ids=lambda release: release.folder.name)
def release(request):
    return request.param


class Site:
    """The server at the moment when the release was frozen."""

    def __init__(self, app, release, url, folder):
        self.release, self.clock = release, Clock()
        self.clock.now = datetime.fromisoformat(release.facts["made_at"])
        self.database = Database(url, DirectWaker(), self.clock)
        (folder / "blobs").mkdir(exist_ok=True)
        settings = Settings(data_dir=folder, database_url=url)
        self.runtime = Runtime(settings, self.database, Blobs(folder / "blobs"))
        app.state.context = Context(self.runtime)
        self.http = client_of(served(app))
        self.admin = Rest(self.http, release.facts["token"])

    def changed_answers(self, *kinds):
        answers, stored = self.release.read("answers"), self.release.dump
        return [
            line
            for kind in kinds
            for route, old in answers[kind].items()
            for line in differences(old, frozen.answer_to(self.admin, route), route, stored)
        ]

    def check_that_work_goes_on(self):
        facts = self.release.facts
        self.clock.now += timedelta(seconds=60)
        signed_in = {"name": "owner", "password": facts["password"]}
        owner = Rest(self.http, self.http.post("/api/v1/sign-in", json=signed_in).json()["token"])
        agent = Agent(self.http, facts["agent_token"], self.clock)
        assert facts["attempt_id"] in agent.watch().census.attempt_ids
        agent.report(AttemptFact(facts["attempt_id"], 1270.0, "exited", exit_code=0))
        assert owner.job(facts["jobs"]["running"])["state"] == "completed"
        assert owner.submit()["id"] == facts["rows"]["jobs"] + 1
        Scheduler(self.database).run_pass()
        accounting.charge(self.database)
        billing.run(self.database)
        steering.run(self.runtime)
        retention.run(self.runtime)
        check_invariants(self.database)
        assert self.admin.get("/reports/verify")["problems"] == []


@pytest.fixture
def open_site(request, app, backend, tmp_path):
    """With the release's data folder and database, not yet migrated, or else with empty ones."""

    def open_it(release, *, empty=False):
        url = own = f"sqlite:///{tmp_path / 'fairgate.db'}" if empty else release.unpack(tmp_path)
        if backend == "postgresql":
            postgres = request.getfixturevalue("postgres")
            stack.callback(postgres.drop_database, url := postgres.new_database())
        site = Site(app, release, url, tmp_path)
        stack.enter_context(closing(site.database))
        if backend == "postgresql" and not empty:
            release.copy_to_postgres(own, site.database)
        return site

    with ExitStack() as stack:
        yield open_it


def test_a_release_is_frozen():
    assert frozen.every_release()


def test_its_migrations_have_not_changed(release):
    assert release.facts["migrations"].items() <= frozen.migration_hashes().items()


def test_its_rest_routes_are_honoured(release, app):
    assert breaks(surfaces.of_rest(release.read("openapi")), surfaces.of_rest(app.openapi())) == []


def test_its_commands_settings_site_keys_and_agents_are_honoured(release, app):
    assert breaks(release.read("surfaces"), surfaces.beside_rest(app)) == []


def test_its_database_opens_whole(release, open_site):
    site = open_site(release)
    migrate.migrate(site.database)
    rows = frozen.count_rows(site.database)
    assert [name for name, had in release.facts["rows"].items() if rows.get(name, 0) < had] == []
    assert site.changed_answers("lasting", "live") == []
    file = (release.folder / "site.toml").read_text(encoding="utf-8")
    assert site.admin.post("/site/apply", file=file)["differences"] == []
    site.check_that_work_goes_on()


def test_its_backup_restores(release, open_site):
    site = open_site(release, empty=True)
    backup.restore(site.runtime, release.folder / "backup.zip")
    assert site.changed_answers("lasting") == []
    site.check_that_work_goes_on()


def test_its_site_file_builds_the_same_site(release, make_cluster):
    file = (release.folder / "site.toml").read_text(encoding="utf-8")
    again = make_cluster(file).as_user("admin").get("/site/export")
    assert [*differences(tomllib.loads(file), tomllib.loads(again), "site", file)] == []


@pytest.mark.long
@pytest.mark.parametrize("backend", ["sqlite"])
def test_todays_code_can_be_frozen(tmp_path_factory, open_site):
    freeze(folder := tmp_path_factory.mktemp("release"))
    today = frozen.Release(folder)
    assert open_site(today).changed_answers("lasting", "live") == []
    assert str(frozen.RELEASES.parents[1]) not in today.dump
    assert "/data/blobs" not in today.dump
