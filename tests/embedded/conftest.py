from contextlib import ExitStack, closing

import pytest

from tests.support.live import LiveSite
from tests.support.servers import Redis


@pytest.fixture
def start_site(request, backend, tmp_path):
    """Starts `fairgate up`: on SQLite and pipes, or on PostgreSQL and Redis."""

    def start(**options):
        settings = {}
        if backend == "postgresql":
            settings["FAIRGATE_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
            settings["FAIRGATE_BROKER_URL"] = stack.enter_context(closing(Redis())).url
        return stack.enter_context(closing(LiveSite(tmp_path, settings=settings, **options)))

    with ExitStack() as stack:
        yield start
