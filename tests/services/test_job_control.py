"""Hold, release and cancel, and who may."""

from tests.services.scenes import states


def test_a_held_job_keeps_no_nodes_and_runs_once_released(cluster, owner):
    job = owner.submit(nodes=2, exclusive=True)
    held = owner.post("/jobs/1/hold")
    assert (held["state"], held["reason"]) == ("held", "Held by owner.")
    behind = owner.submit()
    cluster.settle()
    assert states(owner, job, behind) == ["held", "completed"]
    assert owner.post("/jobs/1/release")["state"] == "pending"
    cluster.settle()
    assert [event["message"] for event in owner.items("/jobs/1/events")] == [
        "Submitted.",
        "Held by owner.",
        "Released by owner.",
        "Placed on c[1-2] (simulated).",
        "Started.",
        "Finished.",
    ]


def test_only_the_owner_a_pi_above_and_admins_may_act_on_a_job(cluster, admin):
    cluster.as_user("student").submit()
    for name in ("owner", "outsider", "committee"):
        for action in ("hold", "release", "cancel"):
            cluster.as_user(name).refused(403, "POST", f"/jobs/1/{action}")
    assert cluster.as_user("pi").post("/jobs/1/cancel")["reason"] == "Cancelled by pi."
    entry = admin.items("/audit")[0]
    assert (entry["actor"], entry["action"], entry["subject"]) == ("pi", "job.cancel", "1")


def test_a_hold_cannot_be_lifted_from_below(cluster, owner, admin):
    pi = cluster.as_user("pi")
    owner.submit(hold=True)
    pi.post("/jobs/1/hold")
    owner.post("/jobs/1/hold")
    assert owner.refused(403, "POST", "/jobs/1/release")["detail"] == (
        "Held by pi. Only they or an admin may release it."
    )
    assert admin.post("/jobs/1/hold")["reason"] == "Held by admin."
    pi.post("/jobs/1/hold")
    pi.refused(403, "POST", "/jobs/1/release")
    assert admin.post("/jobs/1/release")["state"] == "pending"


def test_a_running_job_holds_its_nodes_until_its_agent_has_stopped_it(cluster, owner):
    running, waiting = (owner.submit(nodes=2, exclusive=True, time_limit_s=600) for _ in range(2))
    cluster.advance(100)
    assert "has already started" in owner.refused(409, "POST", "/jobs/1/hold")["detail"]
    assert "being stopped" in owner.post("/jobs/1/cancel")["reason"]
    cluster.schedule()
    assert states(owner, running, waiting) == ["running", "pending"]
    cluster.settle()
    ended = owner.post("/jobs/1/cancel")
    assert (ended["state"], ended["reason"]) == ("cancelled", "Cancelled by owner.")
    assert (ended["elapsed_s"], states(owner, waiting)) == (100, ["running"])
    cluster.advance(600)
    assert "has ended (completed)" in owner.refused(409, "POST", "/jobs/2/cancel")["detail"]
    owner.refused(404, "POST", "/jobs/3/cancel")


def test_a_job_cancelled_before_its_agent_has_heard_of_it_never_runs(cluster, owner):
    job = owner.submit()
    cluster.schedule()
    assert owner.post("/jobs/1/cancel")["state"] == "starting"
    cluster.settle()
    assert (owner.job(job)["state"], owner.job(job)["started_at"]) == ("cancelled", None)


def test_an_arrays_id_means_all_of_its_tasks_and_a_label_means_one(cluster, owner):
    owner.submit(array="1-4%1", time_limit_s=60)
    owner.post("/jobs/1_1/cancel")
    cluster.settle()
    owner.post("/jobs/1/hold")
    owner.post("/jobs/1_4/release")
    assert states(owner, 1, 2, 3, 4) == ["cancelled", "running", "held", "pending"]
    owner.post("/jobs/1/cancel")
    cluster.settle()
    assert states(owner, 1, 2, 3, 4) == ["cancelled"] * 4
