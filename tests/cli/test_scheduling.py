import shlex

import pytest

from tests.cli.shell import rows
from tests.support.waiting import until


@pytest.fixture
def policy_restored(site):
    before = site.admin.get("/policy")["policy"]
    yield
    site.admin.call("PUT", "/policy", json=before)


def test_the_command_that_why_advises_starts_the_job(site, shell):
    window = ("--maintenance", "--start", "now+2hours", "--duration", "1h", "--partition", "gpu")
    shell.run("reservations", "add", "disks", *window)
    job = site.admin.submit(partition="gpu", gpus=1, time_limit_s=36_000)
    try:
        assert rows(shell.out("reservations"))["disks"][-2:] == ["g[1-2]", "maintenance"]
        preview = shell.out("preview", "-p", "gpu", "-t", "10:00:00", "--wrap", "true")
        assert "maintenance window disks" in preview
        assert rows(preview)["gpu"][0] != "now"
        said = shell.out("why", job["id"])
        assert "maintenance window disks" in said
        assert "fairshare" in rows(said)
        shell.run(*shlex.split(said.partition("  fairgate ")[2].splitlines()[0]))
        assert site.admin.wait(job, "running")["state"] == "running"
        assert shell.having(FAIRGATE_JOB_LABEL=job["label"]).json("checkpoint")["checkpoint_at"]
    finally:
        site.admin.post(f"/jobs/{job['id']}/cancel")
        shell.run("reservations", "end", "disks")


def test_an_array_is_one_row_and_is_changed_as_one(site, shell):
    array = site.admin.submit(name="folded", array="1-3", hold=True, begin="now+1hour")["id"]
    listed = rows(shell.out("jobs", "--name", "folded"))
    assert list(listed) == ["JOB", str(array)]
    assert listed[str(array)][-2:] == ["3", "held"]
    job = shell.json("change", "--mem=1G", "--throttle", 2, "--unset", "begin", array)
    assert (job["memory_mb"], job["array_throttle"], job["begin"]) == (1024, 2, None)
    assert "workdir cannot be changed" in shell.fails("change", array, "--chdir=/tmp")
    site.admin.post(f"/jobs/{array}/cancel")


def test_a_failed_job_is_retried(site, shell):
    job = site.admin.wait(site.admin.submit("exit 3", partition="local"))
    assert shell.out("retry", job["id"]) == f"Queued job {job['id']} again.\n"
    until(lambda: site.admin.job(job)["attempt_count"] == 2, "its second attempt")


def test_a_policy_is_shown_edited_and_applied(shell, policy_restored):
    text = shell.out("policy", "show") + "[policy.licenses.matlab]\ncount = 2\n"
    refused = shell.fails("policy", "apply", "-", stdin=text.replace("count = 2", "count = -2"))
    assert "licenses.matlab.count" in refused
    shell.run("policy", "apply", "-", stdin=text)
    assert rows(shell.out("licenses"))["matlab"] == ["0", "2", "2"]
    assert shell.out("policy", "history").endswith(" licenses\n")


def test_an_account_is_suspended_and_expires_in_the_sites_zone(site, shell):
    site.admin.post("/accounts", name="fading")
    shell.run("account", "suspend", "fading")
    account = shell.json("account", "expire", "fading", "2040-01-31")
    assert (account["suspended"], account["expires_at"]) == (True, "2040-01-31T05:00:00Z")
