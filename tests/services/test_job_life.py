from tests.services.scenes import states


def test_a_job_waits_runs_ends_and_is_charged(cluster, owner):
    job = owner.submit("#SBATCH -c 2 -t 10\necho hi")
    assert (job["state"], job["label"], job["partition"]) == ("pending", "1", "cpu")

    cluster.settle()
    assert owner.job(job)["state"] == "running"
    assert owner.job(job)["node_names"] == ["c1"]

    cluster.advance(700)
    ended = owner.job(job)
    assert (ended["state"], ended["exit_code"], ended["elapsed_s"]) == ("completed", 0, 600)
    assert [event["state"] for event in owner.items("/jobs/1/events")] == [
        "pending",
        "starting",
        "running",
        "completed",
    ]
    usage = {item["account"]: item["cpu_seconds"] for item in owner.items("/usage")}
    assert usage == {"lab": 1200, "project": 0, "other": 0}


def test_jobs_start_in_order_and_those_that_wait_say_why(cluster, owner):
    first = owner.submit(nodes=2, cpus_per_task=3, time_limit_s=60)
    wide = owner.submit(nodes=2, cpus_per_task=4, time_limit_s=60)
    small = owner.submit(time_limit_s=61)
    elsewhere = owner.submit(partition="gpu", time_limit_s=600)
    assert small["reason"] == "Waiting for the scheduler's next pass."
    cluster.settle()
    assert states(owner, first, wide, small, elsewhere) == [
        "running",
        "pending",
        "pending",
        "running",
    ]
    assert [owner.job(job)["reason"] for job in (wide, small)] == [
        "Waiting for job 1 to free enough CPUs and memory in cpu.",
        "There is room for it, but starting now would delay job 2, which is ahead of it and has "
        "those nodes reserved.",
    ]
    cluster.advance(180)
    assert [owner.job(job)["started_at"] for job in (first, wide, small)] == [
        "2026-03-02T15:00:00Z",
        "2026-03-02T15:01:00Z",
        "2026-03-02T15:02:00Z",
    ]


def test_a_nice_job_lets_later_ones_go_first(cluster, owner):
    nice, plain = (owner.submit(nodes=2, exclusive=True, nice=n, time_limit_s=60) for n in (9, 0))
    cluster.settle()
    assert states(owner, nice, plain) == ["pending", "running"]


def test_memory_is_a_limit_as_cpus_are(cluster, owner):
    jobs = [owner.submit(memory_mb=5000, time_limit_s=60) for _ in range(3)]
    cluster.settle()
    assert [owner.job(job)["node_names"] for job in jobs] == [["c1"], ["c2"], []]


def test_gpus_are_handed_out_by_number_and_handed_on(cluster, owner):
    def gpus(job):
        (attempt,) = owner.items(f"/jobs/{job['id']}/attempts")
        return {each["node"]: each["gpu_indexes"] for each in attempt["allocations"]}

    short, long, wide = (
        owner.submit(gpus=gpus, nodes=nodes, time_limit_s=seconds)
        for gpus, nodes, seconds in ((1, 1, 60), (2, 1, 600), (2, 2, 600))
    )
    cluster.settle()
    assert "free enough GPUs" in owner.job(wide)["reason"]
    cluster.advance(60)
    assert [gpus(job) for job in (short, long, wide)] == [
        {"g1": [0]},
        {"g1": [1, 2]},
        {"g1": [0, 3], "g2": [0, 1]},
    ]
    node = owner.get("/nodes/g1")
    assert (node["state"], node["allocated_cpus"], node["allocated_gpus"]) == ("mixed", 2, 4)
    assert [tenant["label"] for tenant in node["jobs"]] == ["2", "3"]


def test_a_job_never_spans_two_images(cluster, owner, admin):
    admin.post("/partitions", name="all", nodes="c[1-2],g[1-2]")
    owner.submit(node_list="c1", exclusive=True, time_limit_s=600)
    pair = {"partition": "all", "nodes": 2, "time_limit_s": 60}
    jobs = [owner.submit(**pair), owner.submit(**pair, image="Rocky 9")]
    cluster.settle()
    assert [owner.job(job)["node_names"] for job in jobs] == [["g1", "g2"], []]
    body = {"script": "true", **pair, "nodes": 3}
    assert "--nodes=2" in owner.refused(422, "POST", "/jobs", json=body)["detail"]


def test_an_exclusive_job_shares_its_node_with_nobody(cluster, owner):
    asked = {"partition": "gpu", "time_limit_s": 60}
    jobs = [owner.submit(**asked), owner.submit(**asked, exclusive=True), owner.submit(**asked)]
    cluster.settle()
    assert [owner.job(job)["node_names"] for job in jobs] == [["g1"], ["g2"], ["g1"]]
    whole = owner.job(jobs[1])
    assert (whole["cpus"], whole["memory_mb"], whole["gpus"]) == (8, 65536, 4)


def test_a_job_waits_for_its_begin_time(cluster, owner):
    job = owner.submit("#SBATCH --begin=11:00\ntrue")
    cluster.advance(3599)
    assert owner.job(job)["reason"] == "It may not start before 2026-03-02 11:00 EST."
    assert cluster.scheduler.run_pass() == cluster.clock.now.timestamp() + 1
    cluster.advance(1)
    assert states(owner, job) == ["completed"]


def test_an_arrays_tasks_have_labels_and_keep_to_its_throttle(cluster, owner):
    first = owner.submit(array="5-20:5%2", time_limit_s=60)
    assert (first["label"], first["array_size"], first["array_throttle"]) == ("1_5", 4, 2)
    after = owner.submit(time_limit_s=60)
    assert after["id"] == 5
    cluster.settle()
    labels = ["1_5", "1_10", "1_15", "1_20"]
    assert states(owner, *labels, after) == ["running"] * 2 + ["pending"] * 2 + ["running"]
    third = owner.job("1_15")
    assert (third["id"], third["array_id"], third["array_index"]) == (3, 1, 15)
    assert "% limit" in third["reason"]
    cluster.advance(60)
    assert states(owner, *labels) == ["completed"] * 2 + ["running"] * 2


def test_a_mock_job_takes_the_time_that_it_asked_for_itself(cluster, owner, admin):
    admin.patch("/partitions/cpu", default_time_s=600)
    timed = owner.submit(time_limit_s=90, cpus_per_task=2, memory_mb=300)
    untimed = owner.submit()
    cluster.settle()
    untimed = owner.job(untimed)
    assert (untimed["state"], untimed["elapsed_s"], untimed["time_limit_s"]) == (
        "completed",
        0,
        600,
    )

    cluster.advance(50)
    cluster.mock.restart()
    cluster.advance(39)
    assert (owner.job(timed)["state"], owner.job(timed)["elapsed_s"]) == ("running", 89)
    cluster.advance(10)
    (attempt,) = owner.items("/jobs/1/attempts")
    expected = {
        "mock": True,
        "outcome": "exited",
        "elapsed_s": 90,
        "cpu_percent": 100,
        "used_cpus": 2,
        "peak_memory_mb": 300,
        "peak_virtual_memory_mb": 300,
        "pid": None,
    }
    assert {key: attempt[key] for key in expected} == expected
    assert owner.output(timed) == ""
