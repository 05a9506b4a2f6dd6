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
