from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.cli.shell")

from tests.cli.shell import Shell  # noqa: E402
from tests.support.live import live_site  # noqa: E402

SITE = Path(__file__).parents[1] / "support" / "site.toml"


@pytest.fixture(scope="session", params=["sqlite"])  # with a parameter, its tests share a worker
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with live_site(request, request.param, folder, site=SITE.read_text()) as live:
        yield live


@pytest.fixture
def bare(tmp_path):
    """A shell that knows of no server."""
    return Shell(tmp_path, {})


@pytest.fixture
def shell(site, bare):
    """The admin's shell."""
    return bare.having(FAIRGATE_URL=site.url, FAIRGATE_TOKEN=site.admin.token)
