from contextlib import closing
from functools import cache

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.pages.visitors import Visitor
from tests.support import browser
from tests.support.live import LiveSite


@pytest.fixture
def visitor(cluster):
    """Signs a user in, by name."""
    return cache(lambda name: Visitor(cluster, name))


# By module, because Playwright keeps an event loop running in this thread, which other tests mind.
@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield browser.launch(playwright)


@pytest.fixture(scope="module")
def demo(chromium, tmp_path_factory):
    with closing(LiveSite(tmp_path_factory.mktemp("demo"), demo=True)) as site:
        yield site


@pytest.fixture
def complaints():
    """What the browser's console said. A test that provokes some clears them."""
    return []


@pytest.fixture
def page(chromium, demo, complaints):
    """Fails its test on a console error, or on a request to another host."""
    requested = []
    with chromium.new_context(base_url=demo.url) as context:
        page = context.new_page()
        page.on("console", lambda said: said.type == "error" and complaints.append(said.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda request: requested.append(request.url))
        yield page
    assert complaints == []
    assert [url for url in requested if not url.startswith((f"{demo.url}/", "data:"))] == []
