import html
import re
import shlex
from contextlib import closing

import pytest

from tests.cli.shell import Shell
from tests.pages.visitors import Visitor, error_at, value_of, words
from tests.support.cluster import Agent
from tests.support.live import clean_environment
from tests.support.production import Production
from tests.support.rest import Rest
from tests.support.servers import Redis
from tests.support.waiting import until

EMPTY = '[site]\nname = "New"\n'
STEPS = [
    {"step": "node", "names": "n1", "cpus": "1", "memory": "1G", "os": "linux"},
    {"step": "partition", "name": "main"},
    {"step": "unix_name", "unix_name": "ada"},
    {"step": "agent"},
]


def copyable(response, name):
    return html.unescape(re.search(f'id="{name}">([^<]*)', response.text)[1])


def test_each_step_is_ticked_off_and_the_reminder_goes_with_the_first_job(make_cluster):
    cluster = make_cluster(EMPTY)
    admin, user = cluster.as_user("admin"), Visitor(cluster, "admin")
    assert "not a size" in error_at(user.post("/setup", **STEPS[0] | {"memory": "x"}), "memory")
    assert "cannot be taken now" in words(user.post("/setup", step="agent"))
    for done, step in enumerate(STEPS):
        assert f"{done} of 6 steps" in user.read("/setup/reminder")
        assert value_of(user.get("/setup"), "step") == step["step"]
        response = user.post("/setup", **step)
    assert "Waiting to hear from n1" in words(response)

    cluster.agents.append(Agent(cluster.http, copyable(response, "new-token"), cluster.clock))
    cluster.settle()
    assert admin.get("/setup")["next"] == "job"
    user.post("/setup/job")
    cluster.advance(120)
    assert "This site is set up" in user.read("/setup")
    assert user.http.get("/setup/reminder").status_code == 204


def test_a_job_on_a_simulated_node_does_not_finish_the_steps(cluster, admin):
    admin.submit(time_limit_s=10)
    cluster.advance(20)
    steps = admin.get("/setup")
    assert (steps["next"], steps["node"], steps["finished"]) == ("job", "here", False)


@pytest.fixture
def new_site(postgres, tmp_path):
    """After `fairgate init`, with beat and each worker in a process of its own."""
    with (
        closing(Redis()) as redis,
        closing(Production(tmp_path, postgres.new_database(), redis.url, api_processes=1)) as site,
    ):
        site.run("fairgate", "init")
        site.admin = Rest(site.http, (site.data / "admin.token").read_text().strip())
        site.start()
        yield site


@pytest.mark.long
def test_an_empty_site_leads_to_a_job_on_a_real_agent(new_site):
    site, browser = new_site, new_site.http
    browser.post(site.admin.post("/users/admin/sign-in-link")["url"])
    form = {"csrf_token": value_of(browser.get("/setup"), "csrf_token")}
    enrolled = [browser.post("/setup", data=form | step) for step in STEPS][-1]

    token_file = site.folder / "agent.token"
    token_file.touch(0o600)
    token_file.write_text(copyable(enrolled, "new-token"))
    typed = copyable(enrolled, "start-agent").replace("/etc/fairgate", str(site.folder))
    # So that it needs neither root nor a Unix user, and keeps to the test's folder.
    own = ["--as-self", "--state-dir", site.folder / "state", "--work-dir", site.folder / "work"]
    site.add("agent", [*shlex.split(typed), *own], clean_environment())
    until(lambda: "n1 is up" in words(browser.get("/setup")), "the node to come up")
    browser.post("/setup/job", data=form)
    until(lambda: "is set up" in words(browser.get("/setup")), "the job to complete")

    assert site.admin.output({"id": 1}).startswith("Hello from ")
    until(lambda: site.admin.get("/status")["ok"], "every worker's pulse")
    shell = Shell(site.folder, {"FAIRGATE_URL": site.url, "FAIRGATE_TOKEN": site.admin.token})
    for command, said in [
        ("status", "Worker for bulk"),
        ("node history n1", "Came up in Linux"),
        ("node history n1 --jobs", "first-job"),
        ("announcements add Welcome --until tomorrow", "Announcement 1 is shown"),
        ("announcements", "Welcome"),
        ("announcements end 1", "Ended"),
        ("audit --action agent", "agent.enrol"),
    ]:
        assert said in shell.out(*command.split())
