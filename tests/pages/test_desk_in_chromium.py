"""The committee's desk in a real browser, against a real `fairgate up`."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.imports.logs import row, sacct
from tests.pages.test_in_chromium import sign_in
from tests.support.cluster import SITE
from tests.support.live import LiveSite
from tests.support.public_data import public_file

pytestmark = pytest.mark.long

LOW_PRIORITY_MS = 180_000  # imports and replays give way to every other test
PHILLIPS = """
[[nodes]]
names = "p[01-40]"
cpus = 16
memory = "128G"
gpus = 2
mock = true

[[partitions]]
name = "black"
nodes = "p[01-10]"

[[partitions]]
name = "crumpet"
nodes = "p[11-36]"

[[partitions]]
name = "focaccia"
nodes = "p[37-40]"
"""


@pytest.fixture(scope="module")
def demo(chromium, tmp_path_factory):
    """Stands in for the demo, with the partitions that the public log names."""
    with closing(LiveSite(tmp_path_factory.mktemp("desk"), site=SITE + PHILLIPS)) as site:
        yield site


def become(page, site, user):
    page.context.clear_cookies()
    sign_in(page, site.link_for(user))


def open_tab(page, name):
    page.get_by_role("navigation", name="Sections").get_by_role("link", name="Reports").click()
    page.get_by_role("navigation", name="desk").get_by_role("link", name=name).click()


@pytest.mark.timeout(360)
def test_history_is_imported_read_tried_and_the_adopted_policy_is_followed(page, demo):
    log, answer = public_file("sacct/xdmod_phillips.log"), page.locator("#answer")
    become(page, demo, "admin")
    open_tab(page, "Imports")
    page.get_by_label("File", exact=True).set_input_files(log)
    page.get_by_role("button", name="Import").click()
    page.get_by_role("link", name="Read its report").click(timeout=LOW_PRIORITY_MS)
    expect(answer).to_contain_text("11,768 CPU-hours")
    expect(answer).to_contain_text("4,285 jobs ended")
    page.locator("#waits").get_by_role("link", name="Details").click()
    page.locator("#by-partition").get_by_role("link", name="crumpet").click()
    expect(page.locator("tbody tr").first).to_contain_text("sacct:")

    become(page, demo, "committee")
    open_tab(page, "Trials")
    page.get_by_role("link", name="How long should a job be allowed to run?").click()
    page.locator("#field-history").select_option("imported")
    page.get_by_role("button", name="Run the trial").click()
    page.locator("#options").get_by_role("link", name="A limit of 1 day").click(
        timeout=LOW_PRIORITY_MS
    )
    expect(page.locator("#labs")).to_contain_text("chaff")
    page.get_by_role("button", name="Propose").click()
    expect(answer).to_contain_text("awaits approval by another member")

    blocker = demo.admin.submit(partition="focaccia", nodes=4, exclusive=True, time_limit_s=3600)
    demo.admin.wait(blocker, "running")
    long, short = (demo.admin.submit(partition="focaccia", time_limit_s=s) for s in (200_000, 600))
    become(page, demo, "admin")
    page.get_by_role("link", name="your inbox").click()
    page.get_by_role("link", name="A limit of 1 day").click()
    page.get_by_role("button", name="Approve and put in effect").click()
    expect(page.locator("#state")).to_have_text("In effect")
    demo.admin.post(f"/jobs/{blocker['id']}/cancel")
    assert demo.admin.wait(short, "running")["state"] == "running"
    assert demo.admin.job(long)["state"] == "pending"
    assert "limit" in demo.admin.get(f"/jobs/{long['id']}/why")["reason"]

    page.get_by_role("button", name="Revert now").click()
    assert demo.admin.wait(long, "running")["state"] == "running"


def test_an_emergency_goes_from_its_request_to_its_expiry(page, demo):
    outsider, answer = demo.as_user("outsider"), page.locator("#answer")
    become(page, demo, "pi")
    open_tab(page, "Emergencies")
    page.get_by_label("Reason").fill("A paper is due")
    page.get_by_label("Deadline").fill("now+2hours")
    page.get_by_label("Where").select_option("cpu")
    page.get_by_label("CPUs").fill("8")
    page.get_by_label("Hours that the work needs").fill("1s")
    page.get_by_role("button", name="Ask").click()
    expect(page.locator("#state")).to_have_text("Waiting")

    become(page, demo, "committee")
    page.get_by_role("link", name="your inbox").click()
    page.get_by_role("link", name="lab asks for 8 CPUs in cpu").click()
    expect(page.locator("#reservation")).to_contain_text("The deadline would be met")
    page.get_by_label("Until").fill("now+10seconds")  # from the moment of the grant
    page.get_by_role("button", name="Preview").click()
    page.get_by_role("button", name="Grant a reservation").click()
    expect(page.locator("#state")).to_have_text("Active")

    kept_out, served = (each.submit(time_limit_s=1) for each in (outsider, demo.admin))
    expect(page.locator("#record")).to_contain_text(re.compile("Served.*Delayed", re.DOTALL))
    expect(answer).to_contain_text("It ended by itself")
    ended = demo.admin.get("/emergencies/1")["ends_at"]
    assert demo.admin.wait(served)["started_at"] < ended <= outsider.wait(kept_out)["started_at"]
    become(page, demo, "outsider")
    expect(page.locator("#news")).to_contain_text(f"It delayed your job {kept_out['id']}")


def test_a_file_too_large_for_one_request_is_uploaded_in_pieces(page, demo, tmp_path):
    rows = (row(str(n), day="2001-01-05", name="x" * 50_000) for n in range(1, 201))
    (file := tmp_path / "large.txt").write_text(sacct(*rows))
    become(page, demo, "admin")
    page.goto("/imports")
    expect(page.locator("#freshness")).to_contain_text("Live")
    page.get_by_label("File", exact=True).set_input_files(file)
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#answer")).to_contain_text("This would import 200 jobs.")
