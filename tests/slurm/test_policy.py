"""The site's shares, limits, QOS and emergencies go to Slurm, and Slurm's own come here."""

import pytest

from app.slurm import pushing
from app.slurm.commands import Commands
from tests.pages.visitors import Visitor, value_of, words
from tests.slurm.attached import SITE, number

pytestmark = pytest.mark.long


def changes(site):
    listed = site.admin.get("/slurm/difference")["changes"]
    return {(e["subject"], e["setting"]): (e["in_slurm"], e["here"]) for e in listed}


def apply_all(site):
    keys = [each["key"] for each in site.admin.get("/slurm/difference")["changes"]]
    applied = site.admin.post("/slurm/apply", keys=keys)
    assert (applied["done"], [each["error"] for each in applied["items"] if each["error"]]) == (
        True,
        [],
    )


def shares_in(slurm, account):
    return slurm.manage(f"show association where account={account} format=User,Share").split()[0]


def set_policy(site, **settings):
    site.admin.call("PUT", "/policy", json=site.admin.get("/policy")["policy"] | settings)


@pytest.fixture
def lab(slurm):
    slurm.manage("add account lab fairshare=5")
    slurm.manage(f"add user {slurm.bob} account=lab")
    yield "lab"
    slurm.clear()
    slurm.manage("delete account lab")


def test_a_share_change_goes_to_slurm_only_as_it_was_shown(lab, site, slurm):
    site.admin.patch("/accounts/lab", shares=60)
    site.cycle(settings=True)
    assert changes(site) == {("Account lab", "Fairshare"): ("5", "60")}
    assert shares_in(slurm, lab) == "|5"
    visitor = Visitor(site.cluster, "admin")
    shown = value_of(visitor.get("/slurm"), "keys")
    site.admin.patch("/accounts/lab", shares=70)
    assert "no longer what was shown" in words(visitor.post("/slurm/apply", keys=shown))
    page = visitor.post("/slurm/apply", keys=value_of(visitor.get("/slurm"), "keys"))
    assert "Slurm took 1 change" in words(page)
    assert (shares_in(slurm, lab), changes(site)) == ("|70", {})

    slurm.manage("modify account lab set fairshare=8")
    slurm.manage(f"add user {slurm.alice} account=lab")
    site.cycle(settings=True)
    followed = site.admin.get("/accounts/lab")
    assert (followed["shares"], followed["members"]) == (8, sorted([slurm.alice, slurm.bob]))


def test_limits_qos_and_new_labs_are_applied_and_then_bind(lab, site, slurm):
    limits = site.admin.get("/policy")["policy"]["limits"]
    mine = {"user": slurm.bob, "account": "lab", "queued_jobs": 9, "gpus": 2}
    added = [{"account": "lab", "running_jobs": 1, "memory_mb": 2048}, mine]
    added += [{"qos": "rush", "each": "user", "cpus": 4}, {"each": "user", "running_jobs": 5}]
    rush = {"priority": 1, "max_time_s": 3600, "charge_factor": 2, "allow_accounts": ["lab"]}
    set_policy(site, limits=limits + added, qos={"rush": rush})
    site.admin.post("/accounts", name="sublab", parent="lab", shares=3, members=[slurm.alice])
    assert "Limit 5 of the policy does not hold" in site.admin.get("/slurm/difference")["cannot"][0]
    apply_all(site)
    assert changes(site) == {}
    qos = slurm.manage("show qos rush format=Priority,MaxWall,UsageFactor,MaxTRESPU")
    assert qos == "1000|01:00:00|2.000000|cpu=4\n"
    assert slurm.alice in slurm.manage("show association where account=sublab format=User")
    site.reaches(site.bob.submit("sleep 600", account="lab", qos="rush"), "running")
    second = site.bob.submit(account="lab")
    site.until(lambda: "limit that its account has on running jobs" in site.job(second)["reason"])

    set_policy(site, limits=limits)
    assert changes(site)["Account lab", "GrpTRES"] == ("mem=2048M", None)
    apply_all(site)
    site.reaches(second, "completed")
    slurm.clear()
    slurm.manage("delete account sublab")
    slurm.manage("delete qos rush")


def test_a_change_that_is_made_twice_has_not_failed_but_one_that_cannot_be_made_has(slurm):
    def error_of(text):
        command = ["sacctmgr", "--immediate", *text.split()]
        return pushing._apply(Commands(slurm.environment), [command])

    for text in (
        "add account name=twice cluster=testbed parent=root",
        f"add user name={slurm.bob} account=twice cluster=testbed",
        "modify account where name=twice cluster=testbed set Parent=chem",
    ):
        assert [error_of(text), error_of(text)] == [None, None], text
    assert error_of(f"add user name={slurm.bob} account=absent cluster=testbed")
    slurm.manage("delete account twice")


def test_what_only_slurm_conf_can_change_is_given_as_lines_that_slurm_takes(site, slurm):
    policy = site.admin.get("/policy")["policy"]
    policy["partitions"]["short"] = {"weights": {"cpu": 2, "memory_gb": 0.25}}
    set_policy(site, priority=policy["priority"] | {"age": 50}, partitions=policy["partitions"])
    assert site.admin.patch("/partitions/short", max_time_s=3600)["max_time_s"] == 1800
    lines = site.admin.get("/slurm/difference")["conf_lines"]
    keys = 'MaxTime=01:00:00 TRESBillingWeights="CPU=2,Mem=0.25G"'
    assert lines == ["PriorityWeightAge=50", f"PartitionName=short {keys}"]
    conf = slurm.folder / "slurm.conf"
    original = conf.read_text()
    try:
        conf.write_text(f"{original.replace('MaxTime=30', keys)}{lines[0]}\n")
        with slurm.without("slurmctld"):
            pass
        site.cycle(settings=True)
        assert site.admin.get("/slurm/difference")["conf_lines"] == []
        assert site.admin.get("/partitions/short")["max_time_s"] == 3600
    finally:
        conf.write_text(original)
        with slurm.without("slurmctld"):
            pass


def emergency(site, kind):
    asked = {"account": "phys", "reason": "a deadline", "cpus": 4, "run_s": 60, "partition": "main"}
    made = site.alice.post("/emergencies", **asked, ends_at="now+2hours")
    return site.admin.send("POST", f"/emergencies/{made['id']}/approve", json={"kind": kind})


def test_a_boost_puts_the_labs_jobs_first_up_to_what_was_granted(site, slurm):
    assert "stops no job on request" in emergency(site, "preemption").json()["detail"]
    page = Visitor(site.cluster, "admin").read("/emergencies/1")
    assert "Slurm's queue cannot be played forward" in page
    assert "would be missed" not in page
    blocker = slurm.sbatch(slurm.bob, "sleep 600", "-N3", "--exclusive")
    site.reaches(blocker, "running")
    jobs = [site.alice.submit("sleep 600", cpus_per_task=3, time_limit_s=600) for _ in range(2)]
    granted = emergency(site, "boost").json()
    site.cycle()
    assert set(slurm.queue("%y")) == {"0"}
    apply_all(site)
    site.until(lambda: [site.job(each)["nice"] < 0 for each in jobs].count(True) == 1)
    boosted = next(each for each in jobs if site.job(each)["nice"])
    assert slurm.queue("%i", "--states=PD", "--sort=-p")[0] == str(number(boosted))
    site.admin.post(f"/emergencies/{granted['id']}/end")
    site.until(lambda: set(slurm.queue("%y")) == {"0"})


def test_a_reservation_is_made_used_surcharged_and_taken_away(site, slurm):
    site.reaches(slurm.sbatch(slurm.bob, "sleep 600", "-wn1"), "running")
    granted = emergency(site, "reservation").json()
    assert granted["nodes"] == "n2"
    name = f"fairgate-emergency-{granted['id']}"
    apply_all(site)
    assert changes(site) == {}
    job = site.reaches(site.alice.submit("sleep 600", time_limit_s=600), "running")
    assert (job["reservation"], job["node_names"]) == (name, [granted["nodes"]])
    site.until(lambda: site.job(job)["elapsed_s"] > 2)
    site.alice.post(f"/jobs/{job['id']}/cancel")
    site.reaches(job, "cancelled")
    assert granted["id"] in [e["emergency_id"] for e in site.admin.items("/ledger", job=job["id"])]
    site.admin.post(f"/emergencies/{granted['id']}/end")
    site.cycle(settings=True)
    assert name not in slurm.run("scontrol", "show", "reservation")


def test_a_maintenance_window_goes_to_slurm_and_is_taken_back(site, slurm):
    window = {"maintenance": True, "starts_at": "now+1day", "duration_s": 3600}
    site.admin.post("/reservations", name="fans", nodes="n[1-2]", **window)
    apply_all(site)
    assert "MAINT" in slurm.run("scontrol", "show", "reservation", "fairgate-fans")
    site.admin.call("DELETE", "/reservations/fans")
    either = {"users": [slurm.alice], "accounts": ["chem"], "maintenance": False}
    site.admin.post("/reservations", name="fans", nodes="n3", **window | either)
    apply_all(site)
    shown = slurm.run("scontrol", "show", "reservation", "fairgate-fans")
    assert ("Nodes=n3" in shown, slurm.alice in shown, slurm.bob in shown) == (True,) * 3
    site.admin.call("DELETE", "/reservations/fans")
    apply_all(site)
    assert "fairgate-fans" not in slurm.run("scontrol", "show", "reservation")


def test_a_trial_starts_from_slurms_rules_and_not_the_mixed_sites_own(attach, slurm):
    own = '[[nodes]]\nnames = "q1"\ncpus = 1\nmemory = "1G"\nmock = true\n'
    own += '[[partitions]]\nname = "own"\nnodes = "q1"\n[policy]\npreset = "fcfs"\n'
    site = attach(SITE + own)
    site.reaches(slurm.sbatch(slurm.bob, "sleep 1"), "completed")
    assert site.admin.get("/policy")["policy"]["preset"] == "fcfs"
    trial = site.admin.post("/trials", question="fairness")
    site.cluster.work()
    result = site.admin.get(f"/trials/{trial['id']}")["result"]
    assert "Slurm's own weights" in result["assumptions"][0]
    edits = [each for option in result["options"] for each in option["changes"]]
    assert {e["before"] for e in edits if e["path"][-1] == "half_life_s"} == {3 * 86400}
    assert {e["before"] for e in edits if e["path"][-1] == "preset"} == {"fairshare"}
