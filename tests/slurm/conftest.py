import os
from contextlib import ExitStack, closing

import pytest

from app.inventory import slurm_link
from app.slurm import waiting
from tests.slurm.attached import SITE, Attached, RealClock
from tests.support.slurm import slurm_cluster


@pytest.fixture(scope="session", params=["real"])  # with a parameter, its tests share one worker
def testbed():
    if os.geteuid() != 0:
        pytest.skip("needs root")
    with slurm_cluster() as slurm:
        yield slurm


@pytest.fixture
def slurm(testbed):
    yield testbed
    testbed.clear()


@pytest.fixture
def backend(request):
    """SQLite, unless a test asks for both with `on_both`."""
    return getattr(request, "param", "sqlite")


@pytest.fixture
def attach(make_cluster, slurm, monkeypatch):
    """The web process here is pytest's, and so root. `test_end_to_end.py` has it otherwise."""
    monkeypatch.setattr(slurm_link, "is_root", lambda: False)
    monkeypatch.setattr(waiting, "WAIT_S", 120)  # a busy machine must not pass for a slow Slurm

    def make(site=SITE):
        return stack.enter_context(closing(Attached(make_cluster(site, clock=RealClock()), slurm)))

    with ExitStack() as stack:
        yield make


@pytest.fixture
def site(attach):
    return attach()
