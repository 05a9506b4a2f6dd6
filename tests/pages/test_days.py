"""Each role's day on one demo site: in Chromium by keyboard alone, and by its guide's commands.

The guides answer the requests that the demo comes with, so a day in the browser makes its own.
"""

import re
import zipfile

import pytest
from playwright.sync_api import expect

from tests.cli.shell import Shell
from tests.pages.keyboard import Keyboard
from tests.support.live import live_site
from tests.support.rest import Rest
from tests.support.waiting import until

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def demo(request, chromium, tmp_path_factory):
    with live_site(request, "postgresql", tmp_path_factory.mktemp("days"), demo=True) as site:
        yield site


@pytest.fixture
def keys(page, demo):
    return Keyboard(page, demo)


@pytest.fixture
def answer(page):
    """The sentence that a page begins with."""
    return page.locator("main .answer").first


@pytest.fixture
def shell_of(demo, tmp_path):
    def shell(user):
        token = demo.as_user(user).token
        return Shell(tmp_path, {"FAIRGATE_URL": demo.url, "FAIRGATE_TOKEN": token})

    return shell


def number_in(page):
    return int(re.search(r"/(\d+)", page.url.split("/", 3)[3])[1])


def test_a_researcher_runs_a_script_and_takes_its_results(page, demo, keys):
    keys.become("researcher")
    expect(page.locator("#free")).to_contain_text("dgx-a100")
    keys.follow("New job", "body")
    script = "#SBATCH -J lines -p local {}\nwc -l < readings.csv | tee lines.txt\n"
    keys.type("Script", script.format("-t 7 --mem=300M"))
    expect(keys.field("Time limit")).to_have_value("00:07:00")
    expect(keys.field("Partition").locator(":checked")).to_have_text("local (as read)")
    keys.type("Memory per node", "100M")
    keys.type("Script", script.format("-t 9 --mem=400M"))
    expect(keys.field("Time limit")).to_have_value("00:09:00")
    expect(page.locator("#preview")).to_contain_text("memory (400M)")
    expect(keys.field("Memory per node")).to_have_value("100M")

    keys.press(page.get_by_role("button", name="Browse for the working folder"), "Space")
    keys.press(page.get_by_role("button", name="Choose synthetic-examples"), "Space")
    expect(keys.field("Working folder")).to_have_value(re.compile("/synthetic-examples$"))
    keys.field("Script").fill(script.format("-t 11"))
    with page.expect_navigation():  # with no Tabs, so before the fields can catch up
        page.get_by_role("button", name="Submit job").press("Enter")
    job = demo.admin.job(number_in(page))
    assert (job["time_limit_s"], job["memory_mb"]) == (660, 100)

    expect(page.locator("#output")).to_have_text("121\n")
    expect(page.locator("#state")).to_have_text("Completed")
    keys.follow("Open", "#job-files")
    assert keys.download("Download lines.txt").read_text() == "121\n"
    with zipfile.ZipFile(keys.download("Download as a zip")) as results:
        [name] = [each for each in results.namelist() if each.endswith("lines.txt")]
        assert results.read(name) == b"121\n"

    news = re.compile(rf"\b{job['id']}\b.*completed")
    keys.follow("Notifications", "body")
    until(lambda: page.reload() and page.get_by_role("button", name=news).count(), "the news")
    keys.submit(news)
    assert number_in(page) == job["id"]


def test_a_researcher_uses_a_template_and_runs_it_again(page, keys):
    keys.become("researcher")
    keys.follow("New job", "body")
    keys.follow("a template")
    keys.follow("Count aloud")
    keys.type("Up to", "0")
    expect(page.locator("#preview")).to_contain_text("Up to: The least is 1.")
    keys.type("Up to", "2")
    keys.type("Word", "$(id);")
    keys.submit("Submit job")
    expect(page.locator("#output")).to_have_text("$(id); 1\n$(id); 2\n")
    first = number_in(page)
    keys.submit("Run again")
    assert number_in(page) > first
    expect(page.locator("#output")).to_have_text("$(id); 1\n$(id); 2\n")


def test_a_researcher_is_led_from_a_time_out_to_a_run_that_finishes(page, demo, keys, tmp_path):
    script = f"#!/bin/sh\nuntil [ -e '{tmp_path}/go' ]; do sleep 0.05; done"
    fields = {"name": "hasty", "partition": "local", "time_limit_s": 1}
    demo.as_user("researcher").submit(script, **fields)
    keys.become("researcher")
    needs = page.locator("#needs li", has_text="hasty")
    expect(needs).to_be_visible()
    (tmp_path / "go").touch()
    keys.follow("more time", "#needs li:has-text('hasty')")
    expect(keys.field("Script")).to_have_value(script)
    keys.submit("Submit job")
    expect(page.locator("#state")).to_have_text("Completed")
    assert demo.admin.job(number_in(page))["time_limit_s"] > 1
    page.goto("/")
    expect(needs).to_have_count(0)


def test_a_researcher_finds_jobs_and_cancels_those_ticked(page, demo, keys, answer):
    user = demo.as_user("researcher")
    one, two = (user.submit(name="ticked", hold=True, begin="now+1day") for _ in range(2))
    keys.become("researcher")
    page.goto("/jobs?state=held")
    keys.type("Name or id", "ticked")
    keys.submit("Filter")
    for job in (one, two):
        keys.press(keys.field(f"Tick job {job['id']}"), "Space")
    keys.reach(keys.field("User"))
    user.post(f"/jobs/{one['id']}/release")  # its tick must outlast its row
    late = user.submit(name="ticked", hold=True)
    expect(keys.field(f"Tick job {late['id']}")).not_to_be_checked()
    keys.submit("Cancel…")
    keys.submit("Yes, cancel 2 jobs")
    expect(answer).to_contain_text("2 jobs cancelled")
    states = [user.job(each)["state"] for each in (one, two, late)]
    assert states == ["cancelled", "cancelled", "held"]


def test_a_newcomer_is_let_in_by_the_pi_and_runs_a_job(page, demo, keys, answer):
    demo.admin.post("/users", name="arrival")
    keys.become("arrival")
    keys.follow("ask to join yours")
    keys.choose("Lab", "imaging-lab")
    keys.type("Note for the PI (optional)", "I start on Monday.")
    keys.submit("Ask to join")
    expect(answer).to_contain_text("You have asked imaging-lab")

    keys.become("pi")
    keys.follow("inbox", "#needs")
    keys.follow("arrival")
    expect(page.get_by_text("I start on Monday.")).to_be_visible()
    keys.submit("Approve")

    keys.become("arrival")
    keys.follow("Submit a script")
    keys.submit("Submit job")
    expect(page.locator("#state")).to_have_text("Completed")
    expect(page.locator("#charged")).to_contain_text("Charged to imaging-lab")


def test_a_pi_runs_the_lab(page, demo, keys, answer):
    keys.become("pi")
    keys.follow("Fairshare", "#standing")
    expect(answer).to_contain_text(re.compile("imaging-lab.*share", re.DOTALL))
    keys.follow("Manage")
    keys.follow("Set caps for imaging-student")
    keys.type("GPUs", "6")
    keys.submit("Save the caps")
    student = page.locator("#members").get_by_role("row", name="imaging-student")
    expect(student.locator("[data-label=GPUs]")).to_have_text("6")
    keys.type("Billing units", "9,000M")
    keys.choose("For each", "Quarter")
    keys.submit("Save the budget")
    expect(answer).to_contain_text(re.compile(r"a budget of 9.* a quarter"))

    page.goto("/storage")
    keys.type("Path", "/vast/imaging-scans")
    keys.type("Size in all", "20 TB")
    keys.type("What it is for", "A new scanner")
    keys.submit("Ask")
    expect(page.get_by_role("main")).to_contain_text("A new scanner")
    page.goto("/invoices")
    keys.follow("INV-", "#invoices")
    assert keys.download("PDF").read_bytes().startswith(b"%PDF")

    keys.become("admin")
    keys.follow("inbox", "#needs")
    keys.follow("imaging-lab", "#inbox tr:has-text('A new scanner')")
    keys.submit("Approve")
    expect(answer).to_contain_text("approved")
    assert "/vast/imaging-scans" in [each["path"] for each in demo.admin.items("/storage/paths")]


def test_a_pi_asks_for_an_emergency_and_the_committee_grants_it(page, keys, answer):
    keys.become("pi")
    page.goto("/emergencies")
    keys.type("Reason", "A thesis is due")
    keys.type("Deadline", "now+6hours")
    keys.choose("Where", "basic")
    keys.type("CPUs", "48")
    keys.type("Hours that the work needs on those", "2")
    keys.submit("Ask")
    expect(page.locator("#state")).to_have_text("Waiting")

    keys.become("committee")
    keys.follow("inbox", "#needs")
    keys.follow("imaging-lab asks for 48 CPUs")
    expect(answer).to_contain_text("A thesis is due")
    keys.type("Your answer to the PI, with a grant or without", "Good luck.")
    keys.submit("Grant a boost")
    expect(page.locator("#state")).to_have_text("Active")
    expect(page.locator("#request")).to_contain_text("Good luck.")


def test_the_committee_reads_the_report_tries_a_rule_and_proposes_it(page, keys, answer):
    keys.become("committee")
    page.goto("/reports")
    expect(answer).to_contain_text("CPU-hours")
    assert keys.download("PDF").read_bytes().startswith(b"%PDF")
    keys.follow("Details", "#waits")
    keys.follow("dgx-a100", "#by-partition")
    expect(page.locator("tbody tr").first).to_be_visible()

    page.goto("/trials")
    keys.follow("storage")
    keys.submit("Run the trial")
    # It runs at a low priority, after the demo's own.
    expect(page.locator("#options")).to_be_visible(timeout=180_000)
    keys.follow("used", "#options")
    expect(page.locator("#labs")).to_contain_text("imaging-lab")
    keys.type("Why", "Labs should pay for what they use.")
    keys.submit("Propose")
    expect(answer).to_contain_text("awaits approval by another member")


def test_an_operator_drains_a_node_plans_maintenance_and_says_so(page, keys, answer):
    keys.become("admin")
    page.goto("/status")
    expect(answer).to_have_text("Everything is working.")
    page.goto("/map")
    keys.choose("Partition", "rtx6000")
    keys.submit("Filter")
    expect(answer).to_contain_text("On 2 matching nodes")
    keys.follow("rtx6k2")
    keys.type("Reason", "GPU 3 is overheating")
    keys.submit("Drain")
    expect(page.locator("#state")).to_contain_text("Drain")
    keys.follow("History")
    expect(page.get_by_role("row", name="GPU 3 is overheating")).to_contain_text("admin")

    page.goto("/settings")
    keys.follow("Maintenance and reservations")
    keys.type("Name", "new-fans")
    keys.type("Starts", "now+30days")
    keys.type("Ends", "now+31days")
    keys.type("Nodes", "rtx6k2")
    keys.submit("Add")
    expect(page.locator("#windows").get_by_role("row", name="new-fans")).to_contain_text("rtx6k2")
    page.goto("/settings")
    keys.follow("Announcements")
    keys.type("Text", "rtx6k2 is out until it has new fans.")
    keys.choose("Level", "Warning")
    keys.submit("Announce")
    keys.become("researcher")
    expect(page.get_by_text("rtx6k2 is out until it has new fans.")).to_be_visible()


def test_an_admin_changes_a_setting_disables_a_user_and_reads_the_audit_log(
    page, demo, keys, answer, chromium
):
    demo.admin.post("/users", name="leaver")
    keys.become("admin")
    page.goto("/settings")
    keys.follow("Partitions", ".doors")
    keys.follow("Edit bigmem")
    keys.type("Time limit", "5d")
    keys.submit("Save")
    expect(page.get_by_role("row", name="bigmem")).to_contain_text("5 d")

    with chromium.new_context(base_url=demo.url) as elsewhere:
        theirs = elsewhere.new_page()
        Keyboard(theirs, demo).become("leaver")
        page.goto("/people")
        keys.follow("leaver")
        keys.press(page.locator("summary", has_text="Disable"))
        keys.submit("Disable leaver")
        expect(theirs.locator("#freshness")).to_contain_text("Session ended")
        theirs.reload()
        expect(theirs.get_by_label("Password")).to_be_visible()

    page.goto("/audit")
    for subject, change in (("bigmem", "max time 5-00:00:00"), ("leaver", "disabled")):
        keys.type("Subject", subject)
        keys.submit("Filter")
        expect(answer).to_contain_text("by admin")
        expect(page.locator("tbody tr").first).to_contain_text(change)


def test_the_researchers_guide(demo, shell_of, tmp_path):
    said = shell_of("researcher").follow("guides/researcher.md")
    assert "\nmean: 5\n" in said
    with zipfile.ZipFile(tmp_path / "results.zip") as results:
        assert [results.read(name) for name in results.namelist()] == [b"mean: 5\n"]

    nightly = Rest(demo.http, (tmp_path / "nightly.token").read_text().strip())
    assert nightly.submit(hold=True)["user"] == "researcher"
    nightly.refused(403, "POST", "/join-requests", json={"account": "learning-lab"})

    asked = re.search(r"Request (\d+), of researcher to join cfd-lab, is waiting", said)[1]
    shell_of("pi").fails("join", "decline", asked)  # it is another PI's lab
    declined = shell_of("cfd-pi").json("join", "decline", asked, "--answer", "We are full.")
    assert (declined["state"], declined["answer"]) == ("declined", "We are full.")
    assert demo.admin.get("/users/researcher")["accounts"] == ["imaging-lab"]


def test_the_pis_guide(demo, shell_of):
    said = shell_of("pi").follow("guides/pi.md")
    assert demo.admin.get("/users/newcomer")["accounts"] == ["imaging-lab"]
    assert "INV-" in said
    assert {"Old scans", "A revision"} <= {
        each["note"] for each in demo.admin.get("/inbox")["items"]
    }


def test_the_committees_guide(demo, shell_of, tmp_path):
    def proposed():
        return {each["option"] for each in demo.admin.items("/proposals") if each["trial_id"] == 1}

    before = until(proposed, "the demo's own trial and proposal", timeout_s=180)
    shell_of("committee").follow("guides/committee.md")
    assert demo.admin.get("/emergencies/1")["state"] == "active"
    assert (tmp_path / "meeting.pdf").read_bytes().startswith(b"%PDF")
    assert proposed() == before | {1}


def test_the_admins_guide(demo, shell_of, tmp_path):
    admin = shell_of("admin")
    said = admin.follow("guides/admin.md")
    assert said.count("A fan is failing") >= 2  # in the node's history, and the audit log
    student = demo.admin.get("/users/summer-student")
    assert (student["accounts"], student["disabled"]) == (["cfd-lab"], True)
    assert 'name = "summer-student"' in (tmp_path / "site.toml").read_text()

    roster = "user,lab\nwinter-student,cfd-lab\nstray,no-such-lab\n"
    out, err = admin.run("import", "roster", "-", "--preview", stdin=roster)
    assert out.endswith("Would import 1 line: 0 unchanged, 1 rejected.\n")
    assert re.search("line 3: .*no-such-lab", err)
    demo.admin.refused(404, "GET", "/users/winter-student")
    admin.run("import", "roster", "-", stdin="user,lab\nstray,no-such-lab\n", status=1)
