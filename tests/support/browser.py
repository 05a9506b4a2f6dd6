"""Chromium, as the tests start it."""

from tests.support.programs import need

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


def launch(playwright):
    """The headless shell is the same engine, without the cost of a browser's own windows."""
    program = need("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    return playwright.chromium.launch(executable_path=program, args=_QUIET)
