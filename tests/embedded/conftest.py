from contextlib import ExitStack

import pytest

from tests.support.live import live_site


@pytest.fixture
def start_site(request, backend, tmp_path):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(live_site(request, backend, tmp_path))
