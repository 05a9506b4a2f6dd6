"""Backfill, reasons, estimates and advice, as REST shows them."""

from tests.services.scenes import adopt, at, states

HOUR = 3600


def fill(owner, hours=3):
    """Leaves one CPU free on each node, and a job that needs them all waiting."""
    running = owner.submit(nodes=2, cpus_per_task=3, time_limit_s=hours * HOUR)
    return running, owner.submit(nodes=2, cpus_per_task=4, time_limit_s=HOUR)


def test_a_short_job_backfills_and_a_long_one_is_told_what_would_start_it(cluster, owner):
    running, wide = fill(owner)
    long, short = (owner.submit(time_limit_s=hours * HOUR) for hours in (5, 1))
    cluster.settle()
    assert states(owner, running, wide, long, short) == ["running", "pending", "pending", "running"]
    assert [owner.job(job)["estimated_start"] for job in (wide, long)] == [
        at(3 * HOUR),
        at(4 * HOUR),
    ]

    why = owner.get(f"/jobs/{long['id']}/why")
    assert why["reason"] == owner.job(long)["reason"]
    assert (why["blocker"], why["blocking_jobs"], why["place"]) == ("would_delay", ["2"], 2)
    assert (why["estimated_start"], why["reserved"]) == (at(4 * HOUR), True)
    assert {term["name"] for term in why["terms"]} == {"fairshare", "age", "nice"}
    assert why["priority"] == sum(term["points"] for term in why["terms"]) > 0
    assert [each["sentence"] for each in why["advice"]] == [
        "Ask for 2 h 30 min or less and it starts now.",
    ]

    owner.patch(f"/jobs/{long['id']}", **why["advice"][0]["change"])
    cluster.advance(5 * HOUR)
    assert [owner.job(job)["started_at"] for job in (long, wide)] == [at(0), at(3 * HOUR)]
    assert owner.job(wide)["first_estimate"] == at(3 * HOUR)
    assert owner.get("/estimates") == {
        "jobs": 1,
        "median_error_s": 0,
        "p90_error_s": 0,
        "on_time_share": 1,
    }
    assert owner.get("/jobs/2/why")["reason"] == "It has ended, so it is not waiting."


def test_advice_names_the_largest_request_that_starts_now(cluster, owner):
    owner.submit(partition="gpu", nodes=2, gpus=1, time_limit_s=HOUR)
    job = owner.submit(partition="gpu", gpus=4, time_limit_s=HOUR)
    cluster.settle()
    (advice,) = owner.get(f"/jobs/{job['id']}/why")["advice"]
    assert advice["sentence"] == "Ask for 3 GPUs on each node and it starts now."
    owner.patch(f"/jobs/{job['id']}", **advice["change"])
    cluster.settle()
    assert (owner.job(job)["state"], owner.job(job)["gpus"]) == ("running", 3)


def test_a_preview_estimates_the_start_in_each_partition_that_fits(cluster, owner):
    fill(owner)
    cluster.settle()
    quote = owner.post("/jobs/preview", script="true", cpus_per_task=2, time_limit_s=60)["quote"]
    assert (quote["starts_now"], quote["estimated_start"]) == (False, at(4 * HOUR))
    assert quote["reason"] == "Job 2 is ahead of it for the same nodes in cpu."
    assert [
        (p["partition"], p["starts_now"], p["estimated_start"]) for p in quote["partitions"]
    ] == [
        ("cpu", False, at(4 * HOUR)),
        ("gpu", True, at(0)),
    ]


def test_jobs_past_the_forecast_and_behind_a_dependency_still_get_an_estimate(cluster, owner):
    owner.submit(array="1-1300", cpus_per_task=4, time_limit_s=60)
    after = owner.submit(dependency="afterok:1_3", partition="gpu", time_limit_s=60)
    chained = owner.submit(dependency=f"afterany:{after['id']}", partition="gpu")
    cluster.settle()
    last = owner.job("1_1299")
    assert last["reason"] == "Many jobs of higher priority are ahead of it in cpu."
    why = owner.get("/jobs/1_1299/why")
    assert (why["place"], why["estimated_start"]) == (1297, at(649 * 60))
    assert owner.get("/jobs/1/why")["label"] == "1_3"
    whys = [owner.get(f"/jobs/{job['id']}/why") for job in (after, chained)]
    assert [each["estimated_start"] for each in whys] == [at(120), at(180)]
    assert whys[0]["reason"] == "Waiting for its dependency, afterok:1_3."


def test_under_launchpad_only_a_users_first_eight_slots_can_start_or_age(cluster, admin, owner):
    adopt(admin, preset="launchpad")
    teammate = cluster.as_user("teammate")
    owner.submit(nodes=2, cpus_per_task=4, time_limit_s=HOUR)
    first, second, third = (owner.submit(cpus_per_task=4, time_limit_s=HOUR) for _ in range(3))
    cluster.advance(600)
    later = teammate.submit(cpus_per_task=4, time_limit_s=HOUR)
    idle_nodes = teammate.submit(partition="gpu", time_limit_s=HOUR)
    cluster.settle()
    assert "fill the 8 CPU slots" in owner.job(third)["reason"]
    assert owner.job(idle_nodes)["reason"].startswith("Job 2 is ahead of it, and under this policy")
    ages = [
        next(
            t["points"] for t in owner.get(f"/jobs/{job['id']}/why")["terms"] if t["name"] == "age"
        )
        for job in (first, third, later)
    ]
    assert ages == [10, 0, 0]
    cluster.advance(HOUR)
    assert states(owner, first, second) == ["running", "running"]
    assert [owner.get(f"/jobs/{job['id']}/why")["place"] for job in (later, third)] == [1, 2]


def test_a_quick_queue_keeps_its_dedicated_node_free_of_other_work(cluster, admin, owner):
    admin.post("/partitions", name="quick", nodes="c2", max_time_s=600, dedicated=True)
    first, second = (owner.submit(cpus_per_task=4, time_limit_s=HOUR) for _ in range(2))
    cluster.settle()
    assert states(owner, first, second) == ["running", "pending"]
    assert owner.get("/partitions/cpu")["free_cpus"] == 0
    advice = owner.get(f"/jobs/{second['id']}/why")["advice"]
    assert "Move it to quick, asking for 10 min or less, and it starts now." in str(advice)
    assert (
        "--nodes=1"
        in owner.refused(422, "POST", "/jobs", json={"script": "#SBATCH -N2 -p cpu"})["detail"]
    )
    quick = owner.submit(partition="quick", time_limit_s=60)
    cluster.settle()
    assert owner.job(quick)["node_names"] == ["c2"]


BOINC = """
[[nodes]]
names = "n"
cpus = 1
memory = "8G"
gpus = 1
mock = true

[[partitions]]
name = "p"
nodes = "n"
default_memory_per_cpu = "1G"
overcommit_for_gpus = true
"""


def test_cpus_are_overcommitted_to_keep_a_gpu_busy_only_where_the_partition_says(make_cluster):
    cluster = make_cluster(BOINC)
    admin = cluster.as_user("admin")

    def three_jobs():
        asked = ({}, {}, {"cpus_per_task": 0.5, "gpus": 1})
        jobs = [admin.submit(time_limit_s=60, **fields) for fields in asked]
        cluster.settle()
        return states(admin, *jobs)

    assert three_jobs() == ["running", "pending", "running"]
    assert admin.get("/nodes/n")["allocated_cpus"] == 1.5
    admin.patch("/nodes/n", note="A change that takes nothing away is allowed.")
    urgent = admin.submit(time_limit_s=60, deadline="now+5minutes")
    cluster.advance(60)
    assert states(admin, {"id": 2}, urgent) == ["pending", "running"]
    cluster.advance(120)
    admin.patch("/partitions/p", overcommit_for_gpus=False)
    assert three_jobs() == ["running", "pending", "pending"]

    admin.patch("/partitions/p", overcommit_for_gpus=True, default_memory_per_cpu_mb=None)
    for fields, warned in (({}, True), ({"memory_mb": 100}, False)):
        warnings = admin.post("/jobs/preview", script="true", **fields)["warnings"]
        assert ("none with which to overcommit" in str(warnings)) == warned
