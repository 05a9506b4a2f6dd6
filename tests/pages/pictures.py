"""Takes the README's pictures, into the folder named on the command line."""

import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import expect, sync_playwright

from tests.support.browser import launch
from tests.support.live import LiveSite

_PICTURES = {
    "researcher": {"home": "/", "submit": "/jobs/new"},
    "pi": {"fairshare": "/fairshare/imaging-lab"},
    "committee": {"report": "/reports"},
    "admin": {"map": "/map"},
}
_SCRIPT = """#!/bin/bash
#SBATCH --job-name=train
#SBATCH --gres=gpu:2
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=12:00:00

module load pytorch
python train.py --epochs 90
"""


def take(site, folder):
    with sync_playwright() as playwright:
        browser = launch(playwright)
        page = browser.new_page(base_url=site.url, viewport={"width": 1280, "height": 960})
        for user, pictures in _PICTURES.items():
            page.goto(site.link_for(user))
            page.get_by_role("button", name="Sign in as").click()
            page.wait_for_url(lambda url: "/sign-in" not in url)
            for name, url in pictures.items():
                page.goto(url)
                if name == "submit":
                    page.locator("textarea[name=script]").fill(_SCRIPT)
                    expect(page.locator("aside")).to_contain_text("64 GB", timeout=30_000)
                    page.locator("textarea[name=script]").blur()
                page.screenshot(path=folder / f"{name}.png")


if __name__ == "__main__":
    with TemporaryDirectory() as data, closing(LiveSite(data, demo=True)) as demo:
        take(demo, Path(sys.argv[1]))
