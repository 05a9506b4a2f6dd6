import pytest

from tests.files.couriers import Courier


@pytest.fixture
def courier(cluster, tmp_path):
    """An enrolled agent that runs node r1 and serves the owner's folders."""
    made = Courier(cluster, tmp_path)
    yield made
    made.stop()
