"""A researcher's forms and ticks, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.pages.test_in_chromium import sign_in
from tests.support.cluster import SITE
from tests.support.live import live_site

pytestmark = pytest.mark.long


@pytest.fixture(scope="module", params=["sqlite"])
def demo(request, chromium, tmp_path_factory):
    """In the demo's place, a small site, which starts sooner."""
    with live_site(request, request.param, tmp_path_factory.mktemp("site"), site=SITE) as site:
        yield site


@pytest.fixture
def user(page, demo):
    sign_in(page, demo.link_for("admin"))
    return demo.admin


def test_fields_follow_the_script_until_one_is_edited(page, user):
    page.goto("/jobs/new")
    script, time = page.get_by_label("Script", exact=True), page.get_by_label("Time limit")
    memory = page.get_by_label("Memory per node")
    script.fill("#SBATCH -t 7 --mem=300M -p cpu\ntrue")
    expect(time).to_have_value("00:07:00")
    expect(page.get_by_label("Partition").locator(":checked")).to_have_text("cpu (as read)")
    memory.fill("1G")
    script.fill("#SBATCH -t 9 --mem=400M -p cpu\ntrue")
    expect(time).to_have_value("00:09:00")
    expect(page.locator("#preview")).to_contain_text("memory (400M)")
    expect(memory).to_have_value("1G")
    script.fill("#SBATCH -t 11 -p cpu\ntrue")
    page.get_by_role("button", name="Submit job").click()  # before the fields can catch up
    page.wait_for_url(re.compile(r"/jobs/\d+$"))
    job = user.job(page.url.rpartition("/")[2])
    assert (job["time_limit_s"], job["memory_mb"]) == (660, 1024)


def test_a_template_runs_for_real_and_runs_again(page, user):
    user.post(
        "/templates",
        name="count",
        title="Count aloud",
        script='for n in $(seq "$FIELD_UP_TO"); do echo "$FIELD_WORD $n"; done',
        flags=["--partition=local", "--mem=64M"],
        fields=[{"name": "word"}, {"name": "up_to", "type": "integer", "min": 1}],
    )
    page.goto("/templates")
    page.get_by_role("link", name="Count aloud").click()
    page.get_by_label("Up to").fill("0")
    expect(page.locator("#preview")).to_contain_text("Up to: The least is 1.")
    page.get_by_label("Up to").fill("2")
    page.get_by_label("Word").fill("$(id);")
    page.get_by_role("button", name="Submit job").click()
    expect(page.locator("#output")).to_have_text("$(id); 1\n$(id); 2\n")
    first = page.url
    page.get_by_role("button", name="Run again").click()
    expect(page).not_to_have_url(first)
    expect(page.locator("#output")).to_have_text("$(id); 1\n$(id); 2\n")


def test_ticks_outlast_refreshes_even_when_their_row_leaves_the_list(page, user):
    one, two = (user.submit(name="ticked", hold=True, begin="now+1day") for _ in range(2))
    page.goto("/jobs?name=ticked&state=held")
    for job in (one, two):
        page.get_by_label(f"Tick job {job['id']}").press("Space")
    page.get_by_label("User", exact=True).focus()
    user.post(f"/jobs/{one['id']}/release")
    late = user.submit(name="ticked", hold=True)
    expect(page.get_by_label(f"Tick job {late['id']}")).not_to_be_checked()
    page.get_by_role("button", name="Cancel…").click()
    page.get_by_role("button", name="Yes, cancel 2 jobs").click()
    expect(page.get_by_text("2 jobs cancelled")).to_be_visible()
    assert user.job(late)["state"] == "held"
