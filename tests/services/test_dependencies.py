from tests.services.scenes import at, end, states

BY_HAND = {"cpus_per_task": 0.1, "time_limit_s": 3600}


def after(user, dependency, **fields):
    return user.submit(dependency=dependency, **BY_HAND | fields)


def test_each_kind_follows_how_the_earlier_job_ended(cluster, owner):
    good, bad = owner.submit(**BY_HAND), owner.submit(**BY_HAND)
    outcomes = {
        "afterok:1": "starting",
        "afterok:2": "cancelled",
        "afternotok:1": "cancelled",
        "afternotok:2": "starting",
        "afterany:1:2": "starting",
        "afterok:1:2": "cancelled",
        "afterok:1,afternotok:2": "starting",
        "afterok:2?afterok:1": "starting",
        "afterok:2?afternotok:1": "cancelled",
    }
    jobs = [after(owner, dependency) for dependency in outcomes]
    cluster.schedule()
    assert set(states(owner, *jobs)) == {"pending"}
    assert owner.job(jobs[0])["reason"] == "Waiting for its dependency, afterok:1."

    end(cluster, bad, exit_code=3)
    assert states(owner, jobs[4], jobs[7]) == ["pending", "pending"]
    end(cluster, good)
    assert dict(zip(outcomes, states(owner, *jobs), strict=True)) == outcomes
    assert owner.job(jobs[1])["reason"] == (
        "Its dependency can never be met: job 2 ended as failed."
    )
    late = [after(owner, dependency) for dependency in outcomes]
    cluster.schedule()
    assert states(owner, *late) == list(outcomes.values())


def test_after_counts_from_the_start_and_takes_the_earliest_of_alternatives(cluster, owner):
    first = owner.submit(hold=True, **BY_HAND)
    jobs = [after(owner, each) for each in ("after:1", "after:1+10", "after:1+20?after:1+10")]
    cluster.advance(60)
    assert states(owner, *jobs) == ["pending"] * 3
    owner.post(f"/jobs/{first['id']}/release")
    cluster.advance(599)
    assert states(owner, *jobs) == ["running", "pending", "pending"]
    cluster.advance(1)
    assert states(owner, *jobs) == ["running"] * 3


def test_an_array_is_waited_for_whole_by_task_or_task_by_task(cluster, owner):
    owner.submit(array="1-2", **BY_HAND)
    whole, one, by_id = (after(owner, each) for each in ("afterany:1", "afterok:1_2", "afterok:2"))
    after(owner, "aftercorr:1", array="1-2")
    end(cluster, {"label": "1_2"})
    assert states(owner, whole, one, by_id) == ["pending", "starting", "starting"]
    assert states(owner, "6_1", "6_2") == ["pending", "starting"]
    end(cluster, {"label": "1_1"}, exit_code=1)
    assert states(owner, whole, "6_1") == ["starting", "cancelled"]


def test_a_singleton_waits_for_its_users_earlier_jobs_of_that_name(cluster, owner):
    jobs = [after(owner, "singleton", name=name, time_limit_s=60) for name in "aaab"]
    jobs.append(after(cluster.as_user("teammate"), "singleton", name="a"))
    cluster.settle()
    assert states(owner, *jobs) == ["running", "pending", "pending", "running", "running"]
    cluster.advance(60)
    assert states(owner, *jobs[:3]) == ["completed", "running", "pending"]


def test_a_cancel_runs_down_a_chain(cluster, owner):
    owner.submit(hold=True)
    chain = [after(owner, f"afterok:{number}", hold=number == 2) for number in (1, 2, 3)]
    owner.post("/jobs/1/cancel")
    cluster.settle()
    assert states(owner, *chain) == ["cancelled"] * 3


def test_a_met_dependency_does_not_lift_a_hold(cluster, owner):
    owner.submit()
    job = after(owner, "afterok:1", hold=True)
    cluster.settle()
    assert states(owner, job) == ["held"]
    owner.post("/jobs/2/release")
    cluster.settle()
    assert states(owner, job) == ["running"]


def test_waiting_for_a_job_that_does_not_exist_is_warned_of_and_ends(cluster, owner):
    jobs = [after(owner, f"afterok:{label}") for label in ("1", "3", "1_7", "9" * 18)]
    assert "There is no job 3, so waiting for it can never end." in jobs[1]["warnings"]
    cluster.settle()
    assert states(owner, *jobs) == ["cancelled"] * 4
    assert owner.job(jobs[2])["reason"].endswith("there is no job 1_7.")


def test_singletons_follow_a_change_of_name(cluster, owner):
    owner.submit(name="a", hold=True, **BY_HAND)
    running = owner.submit(name="b", **BY_HAND)
    left, moved = (after(owner, "singleton", name=name) for name in ("a", "a"))
    cluster.schedule()
    owner.patch("/jobs/4", name="b")
    cluster.schedule()
    owner.patch("/jobs/1", name="c", dependency="afterok:4")
    cluster.schedule()
    assert states(owner, left, moved) == ["starting", "pending"]
    refused = owner.refused(422, "PATCH", "/jobs/1", json={"name": "b"})
    assert refused["detail"].endswith("job 1 waits for 4 waits for 1.")
    end(cluster, running)
    assert states(owner, moved) == ["starting"]


def test_a_retried_singleton_never_runs_beside_its_namesake(cluster, owner):
    first, second = (after(owner, "singleton", name="a") for _ in range(2))
    end(cluster, first, exit_code=1)
    assert "job 2 now has its turn" in owner.refused(409, "POST", "/jobs/1/retry")["detail"]
    end(cluster, second)
    assert owner.post("/jobs/1/retry")["state"] == "pending"


def test_dropping_an_arrays_dependency_frees_the_tasks_that_still_wait(cluster, owner):
    owner.submit(array="1-2", **BY_HAND)
    after(owner, "aftercorr:1", array="1-2")
    end(cluster, {"label": "1_1"})
    owner.patch("/jobs/3", dependency=None)
    cluster.schedule()
    assert states(owner, "3_1", "3_2") == ["starting", "starting"]


def test_the_estimate_for_after_counts_from_the_other_jobs_start(cluster, owner):
    owner.submit(begin="now+600", **BY_HAND)
    after(owner, "after:1+5")
    cluster.schedule()
    assert owner.get("/jobs/2/why")["estimated_start"] == at(900)
