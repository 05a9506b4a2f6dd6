import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.deploy import wheelhouse
from tests.support.live import clean_environment
from tests.support.servers import Redis


@pytest.fixture(scope="session")
def offline(tmp_path_factory):
    """An environment in which pip finds Fairgate's dependencies, and uses no network."""
    folder = tmp_path_factory.mktemp("wheelhouse")
    wheelhouse.fill(folder)
    return wheelhouse.without_index(clean_environment()) | {"PIP_FIND_LINKS": str(folder)}


@pytest.fixture
def redis():
    with closing(Redis()) as server:
        yield server


@pytest.fixture
def empty_postgres(postgres):
    url = postgres.new_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def open_folder():
    """One that other users can pass through, as they cannot through pytest's."""
    with tempfile.TemporaryDirectory(prefix="fairgate-") as name:
        Path(name).chmod(0o755)
        yield Path(name)
