"""What is done in Slurm, with its own commands, shows here."""

from collections import Counter

import pytest

from tests.imports.logs import counts, imported
from tests.pages.visitors import Visitor
from tests.slurm.attached import SITE
from tests.support.waiting import until

pytestmark = pytest.mark.long
on_both = pytest.mark.parametrize("backend", ["sqlite", "postgresql"], indirect=True)


def test_first_contact_finds_partitions_nodes_accounts_and_rules(site, slurm):
    partitions = {each["name"]: each for each in site.bob.items("/partitions")}
    main, short = partitions["main"], partitions["short"]
    assert (main["manager"], main["nodes"], main["default"]) == ("slurm", "n[1-3]", True)
    assert (main["max_time_s"], main["default_memory_per_cpu_mb"]) == (2 * 86400, 100)
    assert (main["free_cpus"], main["free_gpus"]) == (12, {"a100": 6})
    assert (short["nodes"], short["max_time_s"]) == ("n1", 1800)
    node = site.bob.get("/nodes/n1")
    assert (node["state"], node["cpus"], node["memory_mb"]) == ("idle", 4, 8000)
    assert (node["manager"], node["partitions"]) == ("slurm", ["main", "short"])
    phys, optics = site.bob.get("/accounts/phys"), site.bob.get("/accounts/optics")
    assert (phys["shares"], phys["description"], phys["pis"]) == (30, "physics", [slurm.alice])
    assert (optics["parent"], optics["members"]) == ("phys", [slurm.alice])
    me = site.alice.get("/me")
    assert (me["unix_name"], me["default_account"]) == (slurm.alice, "phys")
    policy = site.admin.get("/policy")["policy"]
    assert (policy["priority"]["fairshare"], policy["priority"]["age"]) == (10_000, 1000)
    assert policy["fairshare"]["half_life_s"] == 3 * 86400
    assert [(each["account"], each["running_jobs"]) for each in policy["limits"]] == [("chem", 50)]
    status = site.admin.get("/slurm")
    assert (status["cluster"], status["problem"], status["stale"]) == ("testbed", None, False)
    assert all(each["ok"] for each in status["findings"])
    assert site.admin.get("/slurm/difference")["changes"] == []
    assert site.admin.get("/slurm/difference")["conf_lines"] == []
    exported = site.admin.get("/site/export")
    assert site.admin.post("/site/apply", file=exported)["differences"] == []


@on_both
def test_outside_jobs_are_followed_from_the_queue_to_their_end(site, slurm):
    name = "a|b\nc <i>é</i>"
    wide = slurm.sbatch(slurm.alice, "sleep 600", "-N2", "-n3", "--gres=gpu:1", "-J", name, "-t9")
    failing = slurm.sbatch(slurm.bob, "exit 7")
    waiting = slurm.sbatch(slurm.bob, "true", f"--dependency=afterok:{wide}")
    held = slurm.sbatch(slurm.bob, "true", "--hold", "--comment=private")
    blocked = slurm.sbatch(slurm.bob, "true", "-N3", "--exclusive", "-t5")

    assert site.reaches(failing, "failed")["exit_code"] == 7  # and so it holds no CPU
    job = site.reaches(wide, "running")
    assert (job["name"], job["user"], job["account"]) == (name, slurm.alice, "phys")
    assert (job["source"], job["cpus"], job["gpus"], job["time_limit_s"]) == ("slurm", 3, 1, 540)
    assert site.bob.job(job["id"])["label"] == f"slurm:{wide}"
    holders = [site.bob.get(f"/nodes/{each}") for each in job["node_names"]]
    assert sorted(each["allocated_cpus"] for each in holders) == [1, 2]
    assert [each["jobs"][0]["gpu_indexes"] for each in holders] == [[0], [0]]
    site.until(lambda: site.job(waiting)["reason"] == "It waits for a job that it depends on.")
    assert (site.job(held)["state"], site.job(held)["comment"]) == ("held", "private")
    assert site.alice.job(f"slurm:{held}")["comment"] is None
    assert [each["label"] for each in site.bob.items("/jobs", name=str(held))] == [f"slurm:{held}"]

    site.until(lambda: site.job(blocked)["estimated_start"])
    site.cycle(settings=True)
    why = site.bob.get(f"/jobs/slurm:{blocked}/why")
    assert [why["priority"]] == [int(each) for each in slurm.queue("%Q", f"--jobs={blocked}")]
    assert sum(each["points"] for each in why["terms"]) == why["priority"]
    assert (why["blocker"], why["place"]) == ("resources", 1)
    page = Visitor(site.cluster, slurm.bob).read(f"/jobs/slurm:{blocked}")
    assert "first in line, and waits for room" in page
    assert "This is Slurm’s own estimate" in page  # noqa: RUF001

    slurm.run("scancel", str(wide))
    site.reaches(wide, "cancelled")
    site.reaches(blocked, "completed")
    assert [each["state"] for each in site.bob.items(f"/jobs/slurm:{wide}/events")] == [
        *("pending", "running", "cancelled")
    ]
    assert {each["allocated_cpus"] for each in site.bob.items("/nodes")} == {0}


def test_an_array_is_one_row_of_tasks_that_go_their_own_ways(site, slurm):
    script = "[ $SLURM_ARRAY_TASK_ID = 1 ] || sleep 600"
    array = slurm.sbatch(slurm.alice, script, "--array=1-7:2%1")
    site.reaches(f"{array}_3", "running")
    slurm.run("scancel", f"{array}_5")
    site.reaches(f"{array}_5", "cancelled")

    whole = site.job(array)
    assert whole["array_states"] == {"completed": 1, "running": 1, "cancelled": 1, "pending": 1}
    folded = site.bob.items("/jobs", fold_arrays=True, name=str(array))
    assert [each["array_id"] for each in folded] == [whole["id"]]
    (raw_id,) = slurm.queue("%A", f"--jobs={array}_1", "--states=all")
    by_raw_id = site.job(raw_id)
    assert (by_raw_id["label"], by_raw_id["array_states"]) == (f"slurm:{array}_1", None)
    assert f"Array slurm:{array}" in Visitor(site.cluster, "admin").read(
        "/jobs", array_id=whole["id"]
    )


@on_both
def test_requeues_and_time_outs_are_charged_as_sacct_has_them(attach, slurm, backend):
    account = f"totals-{backend}"
    slurm.manage(f"add account {account}")
    slurm.manage(f"add user {slurm.bob} account={account}")
    flags = (f"--account={account}", "--cpus-per-task=2")
    earlier = slurm.sbatch(slurm.bob, "sleep 2", *flags)
    slurm.wait(earlier, "COMPLETED")
    site = attach(SITE + '[policy.prices]\ncpu_hour = "3600"')
    again = slurm.sbatch(slurm.bob, "sleep 600", *flags, "--gres=gpu:1")
    late = slurm.sbatch(slurm.bob, "sleep 600", *flags, "--time=5")
    paused = slurm.sbatch(slurm.bob, "sleep 600", *flags)
    site.until(lambda: (site.job(paused)["elapsed_s"] or 0) > 2)
    slurm.run("scontrol", "suspend", str(paused))
    slurm.run("scontrol", "requeue", str(again))
    slurm.run("scontrol", "update", f"job={late}", "EndTime=now+1")
    assert site.reaches(again, "pending")["attempt_count"] == 1
    assert site.job(paused)["reason"] == "Slurm has suspended it."
    # A node refuses a job that starts again in the second in which it was stopped.
    slurm.run("scontrol", "update", f"job={again}", "StartTime=now+3")
    site.until(lambda: site.job(again)["attempt_count"] == 2 and site.job(again)["elapsed_s"] > 2)
    site.reaches(late, "timeout")
    slurm.run("scontrol", "resume", str(paused))
    slurm.clear()

    def in_sacct(*jobs):
        named = f"--jobs={','.join(map(str, jobs))}"
        listed = slurm.run("sacct", "-nPXD", named, "--format=CPUTimeRAW,ElapsedRaw,AllocTRES,End")
        rows = [line.split("|") for line in listed.splitlines()]
        gpu_s = sum(int(row[1]) for row in rows if "gres/gpu=1" in row[2])
        return all(row[3].isdigit() for row in rows) and (sum(int(row[0]) for row in rows), gpu_s)

    def charged(*jobs):
        used = Counter()
        for each in jobs:
            used.update(site.bob.get(f"/jobs/slurm:{each}/usage"))
        return used["cpu_seconds"], used["gpu_seconds"]

    every = (earlier, again, late, paused)
    site.until(lambda: charged(*every) == in_sacct(*every), "the ledger to match sacct")
    assert min(in_sacct(*every)) > 0
    for _ in range(2):
        site.cycle()
    assert charged(*every) == in_sacct(*every)
    assert len(site.bob.items("/jobs", name=f"slurm:{again}")) == 1
    lines = site.admin.get(
        "/invoices/preview", account=account, month=f"{site.cluster.clock():%Y-%m}"
    )
    assert float(lines["total"]) == in_sacct(again, late, paused)[0]  # `earlier` came before us
    slurm.manage(f"delete account {account}")


def test_scores_are_sshares(site, slurm):
    slurm.wait(slurm.sbatch(slurm.alice, "sleep 2", "--gres=gpu:2"), "COMPLETED")
    with slurm.without("slurmctld"):  # it works the scores out as it starts
        pass
    site.cycle(settings=True)
    rows = slurm.run("sshare", "-anP", "--format=Account,User,FairShare").splitlines()
    theirs = {(a.strip(), u): float(s) for a, u, s in (row.split("|") for row in rows) if u}
    assert theirs["phys", slurm.alice] != theirs["chem", slurm.bob]
    listed = site.admin.items("/slurm/fairshare")
    assert {(e["account"], e["user"]): e["score"] for e in listed if e["user"]} == theirs
    scores = {each["account"]: each["score"] for each in site.bob.items("/fairshare")}
    assert scores["chem"] == theirs["chem", slurm.bob]
    assert scores["phys"] == max(theirs["phys", slurm.alice], theirs["optics", slurm.alice])
    assert {each["user"] for each in site.bob.items("/slurm/fairshare")} == {None, slurm.bob}


def test_a_cycle_makes_the_same_few_calls_however_many_are_looking(site, slurm):
    job = slurm.sbatch(slurm.bob, "true", "--hold")
    site.cycle()
    site.commands.calls.clear()
    visitor = Visitor(site.cluster, slurm.bob)
    for path in (
        "/",
        "/jobs",
        f"/jobs/slurm:{job}",
        "/nodes",
        "/partitions",
        "/slurm",
        "/jobs/new",
    ):
        visitor.get(path)
    site.bob.post("/jobs/preview", script="true")
    assert site.commands.calls == []
    site.cycle()
    assert [call[0] for call in site.commands.calls] == ["sacct", "sinfo", "squeue"]


def test_a_node_that_is_drained_in_slurm_shows_why(site, slurm):
    slurm.run("scontrol", "update", "node=n2", "state=drain", "reason=bad fan | see log")
    site.cycle()
    node = site.bob.get("/nodes/n2")
    assert (node["state"], node["reason"]) == ("drained", "bad fan | see log")
    assert site.bob.get("/partitions/main")["usable_node_count"] == 2
    assert "scontrol update" in site.admin.refused(409, "POST", "/nodes/n2/resume")["detail"]


def test_a_site_follows_only_the_partitions_that_it_names(attach, slurm):
    mine = slurm.sbatch(slurm.bob, "true", "--hold", "--partition=short")
    other = slurm.sbatch(slurm.bob, "true", "--hold")
    site = attach('[[partitions]]\nname = "short"\nmanager = "slurm"')
    assert [each["name"] for each in site.bob.items("/partitions")] == ["short"]
    assert [each["name"] for each in site.bob.items("/nodes")] == ["n1"]
    assert site.job(mine)["state"] == "held"
    site.bob.refused(404, "GET", f"/jobs/slurm:{other}")


@pytest.mark.parametrize("imported_first", [True, False])
def test_a_run_that_is_both_imported_and_mirrored_counts_once(attach, slurm, imported_first):
    site = attach()
    job = slurm.sbatch(slurm.bob, "sleep 1")
    fields = "--format=JobID,User,Account,Partition,State,Submit,Start,End,NCPUS"

    def exported():
        text = slurm.run("sacct", "-PX", f"--jobs={job}", fields)
        return "main|COMPLETED" in text and text

    history = until(exported, "the accounting", 60)
    if not imported_first:
        site.reaches(job, "completed")
    assert counts(imported(site.cluster, history)) == (imported_first, not imported_first, 0)
    site.cycle()
    labels = [each["label"] for each in site.bob.items("/jobs")]
    assert (f"sacct:{job}" in labels, f"slurm:{job}" in labels) == (
        imported_first,
        not imported_first,
    )


def test_a_job_that_starts_in_a_partition_that_is_not_followed_is_still_followed(attach, slurm):
    job = slurm.sbatch(slurm.bob, "sleep 600", "--hold", "-pshort,main", "-wn2", "-t5")
    site = attach('[[partitions]]\nname = "short"\nmanager = "slurm"')
    slurm.run("scontrol", "release", str(job))
    assert site.reaches(job, "running")["partition"] == "main"


def test_a_job_that_shrinks_is_charged_at_each_size(site, slurm):
    job = slurm.sbatch(slurm.bob, "sleep 600", "-N2", "--ntasks-per-node=2")
    site.until(lambda: (site.reaches(job, "running")["elapsed_s"] or 0) > 2)
    slurm.run("scontrol", "update", f"job={job}", "numnodes=1", user=slurm.bob)
    site.until(
        lambda: (
            site.bob.items(f"/jobs/slurm:{job}/attempts")[-1]["elapsed_s"] > 2
            and site.job(job)["attempt_count"] == 2
        )
    )
    assert sum(each["allocated_cpus"] for each in site.bob.items("/nodes")) == 2
    slurm.run("scancel", str(job))
    site.reaches(job, "cancelled")

    def is_charged():
        rows = slurm.run("sacct", "-nPXD", f"-j{job}", "--format=Start,End").split()
        times = [int(each) for row in rows for each in row.split("|") if each.isdigit()]
        due = len(times) == 4 and 4 * (times[1] - times[0]) + 2 * (times[3] - times[1])
        return due and site.bob.get(f"/jobs/slurm:{job}/usage")["cpu_seconds"] == due

    site.until(is_charged)
    assert (site.job(job)["state"], site.job(job)["attempt_count"]) == ("cancelled", 2)
