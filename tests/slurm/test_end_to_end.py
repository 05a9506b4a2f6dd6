"""As the manual has it: an ordinary user on a login node, the sudoers rule, and a browser."""

import json
import pwd
import re
import subprocess
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from app.slurm import asking
from app.slurm.commands import Commands
from tests.pages.conftest import chromium  # noqa: F401
from tests.support.live import FAIRGATE, LiveSite
from tests.support.production import Production
from tests.support.servers import Redis
from tests.support.unix_users import run_as
from tests.support.waiting import until

pytestmark = pytest.mark.long


def check(slurm, user, *flags, **environment):
    done = subprocess.run(
        [FAIRGATE, "slurm", "check", "--json", *flags],
        env=slurm.environment | environment,
        **run_as(pwd.getpwnam(user)),
        cwd="/",
        capture_output=True,
    )
    missing = {e["subject"]: e["fix"] for e in json.loads(done.stdout)["items"] if not e["ok"]}
    assert done.returncode == bool(missing)
    return missing


def test_the_check_says_what_is_missing_and_how_to_mend_it(slurm):
    assert check(slurm, slurm.worker, "--for=all", f"--user={slurm.alice}") == {}
    lacking = check(slurm, slurm.bob, "--for=all")
    assert lacking["Rights"].endswith(f"sacctmgr modify user {slurm.bob} set AdminLevel=Admin")
    assert "fairgate slurm sudoers" in lacking["Acting"]
    assert list(check(slurm, "root", "--for=jobs", f"--user={slurm.bob}")) == ["User"]
    assert list(check(slurm, slurm.bob, PATH="/nowhere")) == ["Commands"]
    assert asking.private_in_accounting(Commands(slurm.environment)) == "none"


def test_two_people_submit_from_the_browser_after_first_contact(slurm, chromium):  # noqa: F811
    past = slurm.sbatch(slurm.bob, "true", "--job-name=earlier")
    slurm.wait(past, "COMPLETED")
    worker = pwd.getpwnam(slurm.worker)
    settings = slurm.environment | {"FAIRGATE_SLURM_POLL_S": "1", "HOME": worker.pw_dir}
    with closing(
        LiveSite(worker.pw_dir, flags=["--slurm"], settings=settings, user=worker)
    ) as site:
        assert "From Slurm: 2 partitions, 3 nodes" in site.log
        assert site.admin.job(f"slurm:{past}")["state"] == "completed"
        assert {each.username() for each in site.processes()} == {slurm.worker}

        def signed_in(name):
            page = chromium.new_context(base_url=site.url).new_page()
            page.goto(site.link_for(name))
            page.get_by_role("button", name="Sign in").click()
            return page

        alice, bob, admin = map(signed_in, (slurm.alice, slurm.bob, "admin"))
        alice.goto("/jobs/new")
        expect(alice.locator("#preview")).to_contain_text("An admin can allow that")
        admin.goto("/slurm")
        admin.get_by_label("Act on jobs").check()
        admin.get_by_role("button", name="Save").click()
        expect(admin.get_by_label("Act on jobs")).to_be_checked()
        for page in (alice, bob):
            page.goto("/jobs/new")
            page.get_by_role("textbox", name="Script").fill('echo "I am $(id -un)"; sleep 600')
            page.get_by_role("button", name="Submit").click()
        for page, name in (alice, slurm.alice), (bob, slurm.bob):
            expect(page.locator("h1")).to_contain_text("Job slurm:")
            expect(page.locator("#output")).to_contain_text(f"I am {name}")
        assert sorted(slurm.queue("%u")) == sorted([slurm.alice, slurm.bob])
        alice.get_by_text("Cancel job", exact=True).click()
        alice.get_by_role("button", name="Yes, cancel").click()
        expect(alice.locator("#state")).to_have_text("Cancelled")
        assert slurm.queue("%u") == [slurm.bob]


def test_in_production_only_the_slurm_queues_worker_needs_slurm(slurm, postgres):
    """And it is killed while its sbatch waits for the controller."""
    worker = pwd.getpwnam(slurm.worker)
    folder = slurm.folder / slurm.worker / "production"
    with (
        closing(Redis()) as redis,
        closing(
            Production(folder, postgres.new_database(), redis.url, user=worker, api_processes=1)
        ) as site,
    ):
        site.init('[slurm]\ndiscover = true\nallow = ["jobs"]')
        site.start()
        unit = (Path(__file__).parents[2] / "deploy/systemd/fairgate-slurm.service").read_text()
        command = re.search("ExecStart=/opt/fairgate/bin/(.*)", unit)[1].split()
        there = site.environment | slurm.environment | {"FAIRGATE_SLURM_POLL_S": "1"}
        login_node = site.add("slurm", command, there)
        until(lambda: site.admin.get("/slurm")["seen_at"], "first contact", 240)
        site.admin.patch("/users/admin", unix_name=slurm.bob)
        site.admin.call("PUT", "/accounts/chem/members/admin", json={})
        with slurm.frozen("slurmctld"):
            caller = subprocess.Popen(
                [FAIRGATE, "submit", "--account=chem", "--job-name=once", "--wrap=sleep 1"],
                env={"FAIRGATE_URL": site.url, "FAIRGATE_TOKEN": site.admin.token},
                cwd=slurm.folder / slurm.bob,
                stdout=subprocess.DEVNULL,
            )
            children = psutil.Process(login_node.process.pid).children
            until(lambda: "sbatch" in map(name_of, children(recursive=True)), "sbatch", 120)
            login_node.kill(tree=False)
        login_node.start()
        assert caller.wait(120) == 0
        (job,) = site.admin.items("/jobs", name="once")
        assert site.admin.wait(job, timeout_s=240)["state"] == "completed"
        assert slurm.queue("%T", "--name=once", "--states=all") == ["COMPLETED"]


def name_of(process):
    try:
        return process.name()
    except psutil.NoSuchProcess:
        return None
