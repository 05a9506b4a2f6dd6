import pytest

from app.inventory import slurm_link
from tests.guards.scene import Scene


@pytest.fixture
def scene(cluster, monkeypatch):
    monkeypatch.setattr(slurm_link, "is_root", lambda: False)
    return Scene(cluster)
