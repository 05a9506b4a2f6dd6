"""The pages in a real browser, against a real `fairgate up --demo`."""

import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.long


def sign_in(page, link):
    page.goto(link)
    page.get_by_role("button", name="Sign in as").click()
    expect(page.get_by_role("heading", name="Home")).to_be_visible()
    expect(page.locator("#freshness")).to_contain_text("Live")  # its scripts have loaded


def submit(page, script):
    page.get_by_role("link", name="New job").click()
    page.get_by_label("Script", exact=True).fill(script)
    page.get_by_role("button", name="Submit job").click()
    page.wait_for_url(re.compile(r"/jobs/\d+$"))


def wait_for(path):
    return f"until [ -e '{path}' ]; do sleep 0.05; done"


@pytest.fixture
def admins_page(page, demo):
    sign_in(page, demo.link_for("admin"))
    return page


def test_a_researcher_submits_a_script_watches_its_output_and_sees_the_usage(page, demo, tmp_path):
    sign_in(page, demo.links()["Researcher"])
    # The second printf completes a character that the first began.
    submit(
        page,
        "#!/bin/bash\n#SBATCH -J watched -t 5 --mem=100M\n"
        f"printf 'first <b>line</b>\\ncaf\\303'\n{wait_for(tmp_path / 'go')}\n"
        "printf '\\251 and the rest\\n'\n",
    )
    output, state = page.locator("#output"), page.locator("#state")
    expect(output).to_have_text("first <b>line</b>\ncaf")
    expect(state).to_have_text("Running")

    (tmp_path / "go").touch()
    expect(output).to_have_text("first <b>line</b>\ncafé and the rest\n")
    expect(state).to_have_text("Completed")
    expect(page.locator("#charged")).to_contain_text("Charged to imaging-lab")
    expect(page.locator("#charged .figure").first).to_have_text(re.compile("[1-9]"))

    page.locator("#charged").get_by_role("link", name="Usage").click()
    lab = page.locator("#labs").get_by_role("row", name="imaging-lab")
    expect(lab.locator("[data-label='Billing units']")).to_have_text(re.compile("[1-9]"))


def test_a_refresh_keeps_focus_typed_text_selection_and_scroll(admins_page, demo):
    page = admins_page
    demo.admin.wait(
        demo.admin.submit(name="long-runner", partition="basic", time_limit_s=600), "running"
    )
    for number in range(25):  # enough above it to scroll past
        demo.admin.submit(name=f"filler-{number}", hold=True)
    page.goto("/jobs")
    name = page.get_by_label("Name")
    name.press_sequentially("half typ")
    demo.admin.submit(name="arrival-one", hold=True)
    expect(page.get_by_role("link", name="arrival-one")).to_be_visible()
    expect(name).to_be_focused()
    expect(name).to_have_value("half typ")

    link = page.get_by_role("link", name="long-runner")
    link.focus()
    ticking = page.get_by_role("row", name="long-runner").locator(".ran b")
    selected = ticking.evaluate("b => (getSelection().selectAllChildren(b), b.textContent)")
    top = link.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0
    demo.admin.submit(name="arrival-two", hold=True)
    expect(page.get_by_role("link", name="arrival-two")).to_be_attached()
    expect(link).to_be_focused()
    assert page.evaluate("String(getSelection())") == selected
    assert link.bounding_box()["y"] == pytest.approx(top, abs=2)


def test_a_question_stays_open_through_a_refresh_and_works_by_keyboard(admins_page, demo):
    page = admins_page
    job = demo.admin.submit(hold=True, begin="now+1hour")
    page.goto(f"/jobs/{job['id']}")
    page.get_by_text("Cancel job", exact=True).press("Enter")
    demo.admin.post(f"/jobs/{job['id']}/release")
    expect(page.get_by_role("button", name="Hold job")).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).to_contain_text("was cancelled before it started")


def test_output_is_followed_only_by_a_reader_at_its_end(admins_page, tmp_path):
    page = admins_page
    steps = [f"seq -f 'part{n} %g' 200; {wait_for(tmp_path / str(n))}" for n in (1, 2)]
    submit(page, "\n".join(["#SBATCH -t 5", *steps, "seq 300000"]))
    output = page.locator("#output")
    from_end = "pre => pre.scrollHeight - pre.scrollTop - pre.clientHeight"
    expect(output).to_contain_text("part1 200")
    assert output.evaluate(from_end) < 2

    output.evaluate("pre => { pre.scrollTop = 100 }")
    (tmp_path / "1").touch()
    expect(output).to_contain_text("part2 200")
    assert output.evaluate("pre => pre.scrollTop") == 100

    output.evaluate("pre => { pre.scrollTop = pre.scrollHeight }")
    (tmp_path / "2").touch()
    expect(output).to_have_attribute("data-complete", "")
    assert output.text_content().endswith("299999\n300000\n")
    assert len(output.text_content()) < 600_000
    expect(page.get_by_text("only the end of it")).to_be_visible()


def test_the_preview_follows_the_form_and_back_allows_another_job(admins_page):
    page = admins_page
    page.goto("/jobs/new")
    preview = page.locator("#preview")
    script = {"name": "train.sh", "mimeType": "text/plain", "buffer": b"#SBATCH -t 9\r\ntrue"}
    page.get_by_label("choose a file").set_input_files(script)
    expect(page.get_by_label("Script", exact=True)).to_have_value("#SBATCH -t 9\ntrue")
    expect(preview).to_contain_text("train.sh")
    page.get_by_label("GPUs").fill("99")
    expect(preview).to_contain_text("cannot be submitted")
    page.get_by_label("GPUs").fill("a100:1")
    expect(preview).to_contain_text("in dgx-a100")

    page.get_by_role("button", name="Submit job").click()
    expect(page.locator("#answer")).to_contain_text("train.sh")
    page.go_back()
    page.get_by_label("Name", exact=True).fill("second")
    page.get_by_role("button", name="Submit job").click()
    expect(page.locator("#answer")).to_contain_text("second")


def test_a_page_says_when_it_has_lost_the_server_or_its_session(admins_page, complaints):
    page = admins_page
    freshness = page.locator("#freshness")
    page.context.set_offline(True)
    expect(freshness).to_contain_text("Server unreachable")
    page.context.clear_cookies()
    page.context.set_offline(False)
    expect(freshness).to_contain_text("Session ended")
    freshness.get_by_role("link", name="Sign in").click()
    expect(page.get_by_label("Password")).to_be_visible()
    assert all("Failed to load resource" in each for each in complaints)
    complaints.clear()


def test_a_long_name_fits_a_phone(admins_page, demo):
    page = admins_page
    job = demo.admin.submit(name="long" * 50, hold=True)
    page.set_viewport_size({"width": 375, "height": 700})
    for path in ["/", "/jobs", f"/jobs/{job['id']}"]:
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
