"""Dual boot beside Slurm, with mock agents for the nodes' two systems."""

import pytest

from app.slurm import lending
from tests.slurm.attached import SITE

pytestmark = pytest.mark.long

SHARED = """
[[nodes]]
names = "n[2-3]"
cpus = 4
memory = "8000M"
os = ["linux", "windows"]
reboot_time = "00:00:01"
mock = true

[[partitions]]
name = "win"
nodes = "n[2-3]"
"""


@pytest.fixture
def site(attach, slurm):
    """After each cycle, checks that the two never have a node at once."""
    site = attach(SITE + SHARED)
    cycle = site.cycle

    def checked(**options):
        cycle(**options)
        for node in site.admin.items("/nodes"):
            if node["os"] == "windows" or node["state"] == "rebooting":
                assert in_slurm(slurm, node["name"]) == "drained"

    site.cycle = checked
    return site


def in_slurm(slurm, name):
    return slurm.run("sinfo", "-h", "-pmain", f"--nodes={name}", "--format=%T").strip().rstrip("*")


def reboot_jobs(slurm):
    return slurm.queue("%T", f"--name={lending.REBOOT_JOB}", "--states=PD,R")


def windows_job(site, **fields):
    return site.alice.submit("@echo off", os="windows", time_limit_s=3600, **fields)


@pytest.mark.parametrize("backend", ["sqlite", "postgresql"], indirect=True)
def test_a_node_is_lent_in_its_turn_and_comes_back_when_slurm_needs_it(site, slurm):
    busy = {n: slurm.sbatch(slurm.bob, "sleep 600", f"-w{n}", "--exclusive") for n in ("n2", "n3")}
    site.reaches(busy["n2"], "running"), site.reaches(busy["n3"], "running")
    job = windows_job(site)
    site.until(lambda: reboot_jobs(slurm))
    for _ in range(3):
        site.cycle()
    assert reboot_jobs(slurm) == ["PENDING"]
    assert site.alice.job(job)["state"] == "pending"

    (planned,) = [each["node"] for each in site.admin.items("/switches")]
    (freed,) = busy.keys() - {planned}
    slurm.run("scancel", str(busy[freed]))
    site.until(lambda: site.alice.job(job)["state"] == "running")
    assert site.alice.job(job)["node_names"] == [freed]
    assert site.admin.get("/slurm")["loans"] == [{"node": freed, "state": "lent"}]
    assert (reboot_jobs(slurm), site.job(busy[planned])["state"]) == ([], "running")

    needy = slurm.sbatch(slurm.bob, "true", f"-w{freed}")
    site.until(lambda: site.admin.get(f"/nodes/{freed}")["state"] == "draining")
    assert site.alice.job(job)["state"] == "running"
    site.alice.post(f"/jobs/{job['id']}/cancel")
    assert site.reaches(needy, "completed")["node_names"] == [freed]
    site.until(lambda: not site.admin.get("/slurm")["loans"])
    verified = site.admin.items("/switches", state="verified")
    assert [(each["node"], each["to_os"]) for each in verified] == [
        (freed, "linux"),
        (freed, "windows"),
    ]
    assert verified[0]["cause"] == f"Job slurm:{needy} needs Linux."


def test_a_lent_node_stays_in_windows_until_slurm_has_a_use_for_it(site, slurm):
    job = windows_job(site, nodes=2)
    site.until(lambda: site.alice.job(job)["state"] == "running")
    site.alice.post(f"/jobs/{job['id']}/cancel")
    site.reaches(slurm.sbatch(slurm.bob, "true"), "completed")
    slurm.sbatch(slurm.bob, "true", "--hold", "-N3")
    slurm.run("scontrol", "update", "node=n2", "state=resume")
    site.cycle()  # which drains it again
    assert [each["os"] for each in site.admin.items("/nodes")] == ["linux", "windows", "windows"]
    site.reaches(slurm.sbatch(slurm.bob, "true", "-N2"), "completed")
    assert sorted(each["os"] for each in site.admin.items("/nodes")) == [
        "linux",
        "linux",
        "windows",
    ]


def test_the_reboot_job_goes_when_the_windows_job_does(site, slurm):
    site.reaches(slurm.sbatch(slurm.bob, "sleep 600", "-N3", "--exclusive"), "running")
    job = windows_job(site)
    site.until(lambda: reboot_jobs(slurm))
    site.alice.post(f"/jobs/{job['id']}/cancel")
    site.until(lambda: not reboot_jobs(slurm))
    assert in_slurm(slurm, "n2") == in_slurm(slurm, "n3") == "allocated"


def test_without_leave_no_node_is_borrowed_and_none_ever_runs_our_linux_jobs(site, slurm):
    site.admin.patch("/slurm", allow=["jobs"])
    job = windows_job(site)
    site.cycle(), site.cycle()
    assert (site.alice.job(job)["state"], reboot_jobs(slurm)) == ("pending", [])
    assert site.admin.items("/switches") == []
    linux = {"script": "true", "partition": "win"}
    assert (
        "On offer there: windows" in site.alice.refused(422, "POST", "/jobs", json=linux)["detail"]
    )
