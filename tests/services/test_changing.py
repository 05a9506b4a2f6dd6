"""Changing a waiting job, extending a running one, and retrying what failed."""

from datetime import timedelta

import pytest

from tests.services.scenes import adopt, at, end, order_for, states

HOUR = 3600


def detail(user, job_id, status=422, **change):
    return user.refused(status, "PATCH", f"/jobs/{job_id}", json=change)["detail"]


def test_a_changed_job_runs_as_changed_and_keeps_all_else(cluster, owner):
    script = "#!/bin/sh\n#SBATCH --mem-per-cpu=1G -c 2 -t 10 --begin=now+60 -o out.txt --comment=x"
    job = owner.submit(script, arguments=["a"])
    cluster.advance(30)
    changed = owner.patch("/jobs/1", partition="gpu", gpus=2, memory_mb=3000, name="new")
    differing = {key for key in job if job[key] != changed[key]} - {"reason", "warnings"}
    assert differing <= {
        "partition",
        "gpus",
        "memory_mb",
        "memory_per_cpu_mb",
        "name",
        "estimated_start",
    }
    cluster.clock.now += timedelta(seconds=30)
    launch = order_for(cluster, job).launch
    assert (launch.millicpus, launch.memory_mb, launch.gpu_indexes) == (2000, 3000, [0, 1])
    assert (launch.output_path, launch.arguments, launch.requested_time_s) == (
        "out.txt",
        ["a"],
        600,
    )
    assert owner.items("/jobs/1/events")[1]["message"] == (
        "Changed by owner: name to new; partition to gpu; memory per node to 2.9 GB; "
        "GPUs per node to 2."
    )


def test_the_history_gives_what_was_granted_and_nothing_private(cluster, owner):
    owner.submit(hold=True, time_limit_s=60, constraint="fast")
    owner.patch("/jobs/1", time_limit_s=None, constraint=None, nice=-5, comment="secret")
    owner.patch("/jobs/1", begin="now+60", exclusive=True)
    assert [each["message"] for each in cluster.as_user("outsider").items("/jobs/1/events")][
        1:
    ] == [
        "Changed by owner: constraint cleared; time limit to 1 d; nice to 0; its comment.",
        "Changed by owner: begin time to 2026-03-02 10:01 EST; exclusive nodes to yes.",
    ]


def test_a_change_keeps_the_qos_that_the_job_was_given(admin, owner):
    owner.submit(hold=True)
    adopt(admin, default_qos="spare", qos={"spare": {"preemptible": True}})
    assert owner.patch("/jobs/1", name="new")["qos"] == "normal"
    assert owner.patch("/jobs/1", qos=None)["qos"] == "spare"


def test_only_a_queue_limit_that_the_job_moves_under_refuses_a_change(admin, owner):
    owner.submit(array="1-3", hold=True)
    limits = [{"each": "user", "queued_jobs": 1}, {"partition": "gpu", "queued_jobs": 2}]
    adopt(admin, limits=limits)
    assert "Submit at most 2" in detail(owner, 1, partition="gpu")
    assert owner.patch("/jobs/1_1", partition="gpu")["partition"] == "gpu"


def test_dropping_a_begin_time_gains_no_age(cluster, owner):
    owner.submit(nodes=2, cpus_per_task=4, time_limit_s=HOUR)
    owner.submit(begin="now+600", time_limit_s=60)
    cluster.advance(300)
    owner.submit(time_limit_s=60)
    cluster.advance(600)
    owner.patch("/jobs/2", begin=None)
    assert owner.get("/jobs/2/why")["place"] == 2


def test_a_change_is_held_to_the_rules_of_a_submission(cluster, admin, owner):
    before = owner.submit(hold=True, time_limit_s=60)
    assert "--cpus-per-task=4" in detail(owner, 1, cpus_per_task=5)
    assert "not a member of other" in detail(owner, 1, 403, account="other")
    assert "only admins" in detail(owner, 1, partition="local")
    assert "unknown field 'script'" in detail(owner, 1, script="rm")
    assert "Say what to change" in detail(owner, 1)
    assert "is not an array" in detail(owner, 1, array_throttle=2)
    assert owner.job(1) == before
    assert [user.patch("/jobs/1", nice=-5)["nice"] for user in (owner, admin)] == [0, -5]
    assert owner.patch("/jobs/1", time_limit_s=None)["nice"] == -5
    assert owner.job(1)["time_limit_s"] == 86400
    owner.post("/jobs/1/release")
    cluster.schedule()
    assert "Only its time limit" in detail(owner, 1, 409, name="late")


def test_changing_an_array_changes_only_its_waiting_tasks(cluster, owner):
    owner.submit(array="1-4%1", time_limit_s=HOUR)
    cluster.settle()
    owner.patch("/jobs/1_4", cpus_per_task=2)
    assert "whole array" in detail(owner, "1_4", array_throttle=2)
    owner.patch("/jobs/1", time_limit_s=60, array_throttle=3)
    cluster.settle()
    tasks = owner.items("/jobs")[::-1]
    assert [(t["state"], t["time_limit_s"], t["cpus"]) for t in tasks] == [
        ("running", HOUR, 1),
        ("running", 60, 1),
        ("running", 60, 1),
        ("pending", 60, 2),
    ]


def test_a_dependency_can_be_changed_but_never_into_a_cycle(cluster, owner):
    first = owner.submit(name="x", hold=True, time_limit_s=60)
    second = owner.submit(dependency="afterok:1", time_limit_s=60)
    owner.submit(dependency="afterany:2", time_limit_s=60)
    owner.submit(name="x", dependency="singleton", time_limit_s=60)
    later = owner.submit(time_limit_s=60)
    assert detail(owner, 1, dependency="afterok:3").endswith(
        "job 1 waits for 3 waits for 2 waits for 1."
    )
    assert detail(owner, 1, dependency="afterok:4").endswith("job 1 waits for 4 waits for 1.")
    assert detail(owner, 1, dependency="after:1").endswith("job 1 waits for 1.")
    assert "no job 99" in detail(owner, 1, dependency="afterok:99")
    assert owner.patch("/jobs/1", dependency="afterok:5")["dependency"] == "afterok:5"
    owner.post("/jobs/1/release")
    assert owner.patch("/jobs/2", dependency=None)["dependency"] is None
    cluster.advance(60)
    assert [owner.job(job)["started_at"] for job in (first, second, later)] == [
        at(60),
        at(0),
        at(0),
    ]


def test_an_owner_may_extend_a_running_job_only_as_far_as_policy_and_the_queue_allow(
    cluster, admin, owner
):
    job = owner.submit(nodes=2, time_limit_s=HOUR)
    cluster.settle()
    assert "lets job 1 run for 1 h in all" in detail(owner, 1, 403, time_limit_s=HOUR + 1)
    adopt(admin, max_extension_s=2 * HOUR)
    assert owner.patch("/jobs/1", time_limit_s=2 * HOUR)["time_limit_s"] == 2 * HOUR
    assert order_for(cluster, job).time_limit_s == 2 * HOUR
    assert "3 h in all" in detail(owner, 1, 403, time_limit_s=4 * HOUR)

    wide = owner.submit(nodes=2, cpus_per_task=4, time_limit_s=60)
    cluster.settle()
    assert "is kept for job 2 from 2026-03-02 12:00 EST" in detail(
        owner, 1, 409, time_limit_s=3 * HOUR
    )
    admin.patch("/jobs/1", time_limit_s=5 * HOUR)
    cluster.settle()
    assert owner.job(wide)["estimated_start"] == at(5 * HOUR)
    assert owner.patch("/jobs/1", time_limit_s=60)["time_limit_s"] == 60


@pytest.mark.parametrize(
    ("policy", "first", "second"),
    [
        ({"licenses": {"ansys": {"count": 1}}}, {"licenses": "ansys"}, {"licenses": "ansys"}),
        ({"limits": [{"account": "lab", "running_jobs": 1}]}, {}, {}),
        ({"preset": "fcfs"}, {}, {"nodes": 2, "cpus_per_task": 4}),
    ],
    ids=["licence", "limit", "head"],
)
def test_an_extension_delays_no_job_that_cannot_be_passed(
    cluster, admin, owner, policy, first, second
):
    adopt(admin, max_extension_s=HOUR, **policy)
    owner.submit(time_limit_s=HOUR, **first)
    cluster.settle()
    teammate = cluster.as_user("teammate")
    teammate.submit(time_limit_s=HOUR, **second)
    assert detail(owner, 1, 409, time_limit_s=2 * HOUR).endswith(
        "it would delay job 2, which should start at 2026-03-02 11:00 EST."
    )
    teammate.post("/jobs/2/hold")
    owner.patch("/jobs/1", time_limit_s=HOUR + 60)
    admin.patch("/accounts/lab", suspended=True)
    assert "only an admin can extend" in detail(owner, 1, 403, time_limit_s=2 * HOUR)


def test_no_job_is_left_waiting_for_what_the_site_no_longer_has(cluster, admin, owner):
    adopt(admin, qos={"high": {}}, licenses={"ansys": {"count": 1}})
    failed = owner.submit(qos="high", licenses="ansys", time_limit_s=60)
    end(cluster, failed, exit_code=1)
    owner.submit(qos="high", time_limit_s=60)
    owner.submit(licenses="ansys", time_limit_s=60)
    adopt(admin)
    assert [[a["sentence"] for a in owner.get(f"/jobs/{i}/why")["advice"]] for i in (2, 3)] == [
        ["Give it the default QOS and it starts now."],
        [],
    ]
    assert "counts no licences" in str(owner.post("/jobs/1/retry")["warnings"])
    cluster.schedule()
    assert states(owner, failed) == ["starting"]


def test_an_array_is_one_row_and_a_retry_runs_only_its_failed_tasks(cluster, owner):
    owner.submit(hold=True)
    array = owner.submit(array="0-6:2", time_limit_s=60)
    owner.submit(array="1-300", hold=True)
    assert "nothing to retry" in owner.refused(409, "POST", "/jobs/2/retry")["detail"]
    for index, outcome, code in ((0, "exited", 0), (2, "exited", 3), (4, "timeout", None)):
        end(cluster, {"label": f"2_{index}"}, outcome, code)
    for limit in (1, 2, 100):
        rows = owner.items("/jobs", fold_arrays=True, limit=limit)
        assert [(row["array_id"], row["array_states"]) for row in rows] == [
            (6, {"held": 300}),
            (2, {"starting": 1, "completed": 1, "failed": 1, "timeout": 1}),
            (None, None),
        ]
    assert [row["label"] for row in owner.items("/jobs", fold_arrays=True, state="failed")] == [
        "2_2"
    ]

    retried = owner.post(f"/jobs/{array['id']}/retry")
    assert retried["array_states"] == {"pending": 2, "starting": 1, "completed": 1}
    assert (owner.job("2_2")["exit_code"], owner.job("2_2")["ended_at"]) == (None, None)
    cluster.mock.restart()
    cluster.advance(60)
    tasks = owner.items("/jobs", array_id=2)[::-1]
    assert states(owner, *tasks) == ["completed"] * 4
    assert [task["attempt_count"] for task in tasks] == [1, 2, 2, 1]
