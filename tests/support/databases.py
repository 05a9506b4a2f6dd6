"""Databases for single tests, copied from a template: `empty` but migrated, or with a `site`."""

import shutil
from contextlib import closing, contextmanager
from itertools import chain

from app.platform.database import Database
from app.platform.migrate import migrate
from app.platform.wakeups import DirectWaker
from tests.support.cluster import Clock, Cluster
from tests.support.reused_database import ReusedDatabase


def empty_database(request, backend, folder):
    """The URL of a migrated database, for a test that checks its tables in its own way."""
    return request.getfixturevalue(f"{backend}_templates").copy("empty", folder)


def site_database(request, backend, folder):
    """The same, with the usual site in it."""
    return request.getfixturevalue(f"{backend}_templates").copy("site", folder)


class SqliteTemplates:
    def __init__(self, folder):
        self._folder = folder
        _migrate(f"sqlite:///{folder / 'empty'}")
        self.cluster = _settle(
            f"sqlite:///{shutil.copy(folder / 'empty', folder / 'site')}", folder
        )

    @contextmanager
    def copy(self, template, folder):
        yield f"sqlite:///{shutil.copy(self._folder / template, folder / 'fairgate.db')}"


class PostgresTemplates:
    def __init__(self, server, folder):
        self._server = server
        empty = _migrate(server.new_database()).rpartition("/")[2]
        self.cluster = _settle(url := server.new_database(empty), folder)
        self._names = {"empty": empty, "site": url.rpartition("/")[2]}
        self._spares = {"empty": [], "site": []}

    @contextmanager
    def copy(self, template, _folder):
        spares = self._spares[template]
        if not spares:
            spares.append(ReusedDatabase(self._server.new_database(self._names[template])))
        database = spares.pop()
        try:
            yield database.url
        finally:
            if database.reset():
                spares.append(database)
            else:
                database.close()
                self._server.drop_database(database.url)

    def close(self):
        for database in chain(*self._spares.values()):
            database.close()


def _settle(url, folder):
    """The cluster that filled the `site` template, with its agents as they then were."""
    with closing(Cluster(url, folder)) as cluster:
        return cluster


def _migrate(url):
    with closing(Database(url, DirectWaker(), Clock())) as database:
        migrate(database)
    return url
