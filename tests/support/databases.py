"""Databases for single tests, copied from a template: `empty` but migrated, or with a `site`."""

import shutil
from contextlib import closing, contextmanager

from app.platform.database import Database
from app.platform.migrate import migrate
from app.platform.wakeups import DirectWaker
from tests.support.cluster import Clock, set_up


def empty_database(request, backend, folder):
    """The URL of a migrated database, for a test that checks its tables in its own way."""
    return request.getfixturevalue(f"{backend}_templates").copy("empty", folder)


def site_database(request, backend, folder):
    """The same, with the usual site in it."""
    return request.getfixturevalue(f"{backend}_templates").copy("site", folder)


class SqliteTemplates:
    def __init__(self, folder):
        self._folder = folder
        _fill(f"sqlite:///{folder / 'empty'}", migrate)
        _fill(f"sqlite:///{shutil.copy(folder / 'empty', folder / 'site')}", set_up)

    @contextmanager
    def copy(self, template, folder):
        yield f"sqlite:///{shutil.copy(self._folder / template, folder / 'fairgate.db')}"


class PostgresTemplates:
    def __init__(self, server):
        self._server = server
        empty = _fill(server.new_database(), migrate).rpartition("/")[2]
        site = _fill(server.new_database(empty), set_up).rpartition("/")[2]
        self._names = {"empty": empty, "site": site}

    @contextmanager
    def copy(self, template, _folder):
        url = self._server.new_database(self._names[template])
        try:
            yield url
        finally:
            self._server.drop_database(url)


def _fill(url, work):
    with closing(Database(url, DirectWaker(), Clock())) as database:
        work(database)
    return url
