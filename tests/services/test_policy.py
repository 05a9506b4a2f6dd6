"""The policy document, and what it lets jobs do."""

from tests.services.scenes import adopt, at, refusal, states

HOUR = 3600


def test_a_contradictory_policy_is_refused_by_name_and_the_one_in_force_stays(admin):
    before = admin.get("/policy")
    loop = {"a": {"preempts": ["b"]}, "b": {"preempts": ["a"]}}
    for policy, cause in (
        ({"preset": "fcfs", "backfill_depth": 5}, "fcfs has no backfill"),
        ({"preset": "easy", "priority": {"age": 1}}, "priority.age cannot be set"),
        ({"preset": "launchpad", "priority": {"fairshare": 1}}, "no usage history"),
        ({"idle_slots": 4}, "idle_slots belongs to launchpad"),
        ({"preset": "fair"}, "preset"),
        ({"qos": loop}, "a preempts b preempts a"),
        ({"qos": {"a": {"preempts": ["nromal"]}}}, "Did you mean normal?"),
        ({"qos": {"a": {"preemptible": True, "preempts": "normal"}}}, "cannot preempt"),
        ({"default_qos": "high"}, "default_qos names QOS high"),
        (
            {"partitions": {"cpu": {"allow_accounts": "lab", "deny_accounts": "lab"}}},
            "lab is in both",
        ),
        (
            {"qos": {"a": {"allow_accounts": "project", "deny_accounts": "lab"}}},
            "qos.a.allow_accounts: project is below lab",
        ),
        ({"licenses": {"A": {"count": 1}, "a": {"count": 2}}}, "A and a are the same name"),
        ({"partitions": {"cpus": {}}}, "there is no partition cpus. Did you mean cpu?"),
        ({"limits": [{"each": "user"}]}, "a limit needs"),
        ({"limits": [{"account": "lba", "cpus": 1}]}, "limits #1: there is no account lba"),
        ({"overcommit": {"max_ratio": 0.5}}, "overcommit.max_ratio"),
        ({"preemption": {"signal": "KILL"}}, "preemption.signal"),
    ):
        assert cause in admin.refused(422, "PUT", "/policy", json=policy)["detail"], policy
    assert admin.get("/policy") == before

    written = {"preemption": {"signal": "sigusr1", "grace_s": "5m"}, "partitions": {"gpu": {}}}
    assert adopt(admin, **written)["policy"]["preemption"]["grace_s"] == 300
    assert [each["version"] for each in admin.items("/policy/versions")] == [1, 2]
    assert "Change the policy" in admin.refused(409, "DELETE", "/partitions/gpu")["detail"]


def test_a_limit_holds_jobs_back_says_so_and_refuses_one_that_could_never_run(
    cluster, admin, owner
):
    adopt(admin, limits=[{"each": "user", "partition": "cpu", "cpus": 3}])
    first, second = (owner.submit(cpus_per_task=2, time_limit_s=HOUR) for _ in range(2))
    others = cluster.as_user("teammate").submit(cpus_per_task=3, time_limit_s=HOUR)
    cluster.settle()
    assert states(owner, first, second, others) == ["running", "pending", "running"]
    assert owner.job(second)["reason"] == (
        "It would pass the limit of 3 CPUs for each user in partition cpu, so it waits for job 1 "
        "to end."
    )
    assert owner.job(second)["estimated_start"] == at(HOUR)
    assert refusal(owner, cpus_per_task=4, partition="cpu").endswith("Ask for at most 3 CPUs.")
    assert owner.submit(cpus_per_task=4)["partition"] == "gpu"
    cluster.advance(HOUR)
    assert owner.job(second)["started_at"] == at(HOUR)


def test_an_accounts_limit_covers_the_accounts_below_it(cluster, admin, owner):
    adopt(admin, limits=[{"account": "lab", "gpus": 2, "queued_jobs": 3}])
    student, outsider = cluster.as_user("student"), cluster.as_user("outsider")
    jobs = [user.submit(gpus=2, time_limit_s=HOUR) for user in (owner, student, outsider)]
    cluster.settle()
    assert states(owner, *jobs) == ["running", "pending", "running"]
    assert "Submit at most 1 now" in refusal(student, array="1-2")
    last = student.submit(hold=True)
    assert "The limit is 3 queued jobs for account lab" in refusal(owner)
    student.patch(f"/jobs/{last['id']}", partition="gpu")
    outsider.submit(array="1-5", hold=True)


def test_a_qos_raises_priority_caps_time_and_is_for_some_accounts(cluster, admin, owner):
    adopt(
        admin, qos={"high": {"priority": 0.5, "max_time_s": "2:00:00", "allow_accounts": ["lab"]}}
    )
    whole = {"nodes": 2, "exclusive": True}
    plain, high = owner.submit(**whole, time_limit_s=60), owner.submit(**whole, qos="HIGH")
    assert [(job["qos"], job["time_limit_s"]) for job in (plain, high)] == [
        ("normal", 60),
        ("high", 7200),
    ]
    cluster.schedule()
    assert states(owner, plain, high) == ["pending", "starting"]
    assert "Ask for --time=02:00:00" in refusal(owner, qos="high", time_limit_s=3 * HOUR)
    assert "Did you mean high?" in refusal(owner, qos="hihg")
    assert "may not use QOS high" in refusal(cluster.as_user("outsider"), 403, qos="high")
    cluster.as_user("student").submit(qos="high", hold=True)


def test_a_partition_that_denies_an_account_neither_takes_nor_starts_its_jobs(
    cluster, admin, owner
):
    early = owner.submit(partition="cpu", hold=True)
    adopt(admin, partitions={"cpu": {"deny_accounts": ["lab"]}})
    assert "Account lab may not use cpu" in refusal(owner, partition="cpu")
    assert owner.submit()["partition"] == "gpu"
    assert not owner.get("/partitions/cpu")["permitted"]
    assert cluster.as_user("outsider").submit()["partition"] == "cpu"
    owner.post(f"/jobs/{early['id']}/release")
    cluster.settle()
    assert owner.job(early)["reason"] == "Its account may not use partition cpu."


def test_a_suspended_or_expired_account_starts_nothing_and_nor_do_those_below(
    cluster, admin, owner
):
    student = cluster.as_user("student")
    job = student.submit(time_limit_s=60)
    admin.patch("/accounts/lab", suspended=True)
    cluster.settle()
    assert student.job(job)["reason"] == "Account project is suspended, so its jobs do not start."
    assert student.get("/jobs/1/why")["place"] is None
    assert "Account lab is suspended" in refusal(owner, 403)

    admin.patch("/accounts/lab", suspended=False, expires_at=at(30))
    late = owner.submit(begin="now+60")
    cluster.advance(120)
    assert states(owner, job, late) == ["completed", "pending"]
    assert "expired at 2026-03-02 10:00 EST" in owner.job(late)["reason"]
    assert "expired" in refusal(owner, 403)
    admin.patch("/accounts/lab", expires_at=None)
    cluster.settle()
    assert owner.job(late)["state"] == "completed"


def test_licences_are_counted_and_may_decide_the_os(cluster, admin, owner):
    adopt(admin, licenses={"matlab": {"count": 3}, "render": {"count": 1, "os": "windows"}})
    first, second = (owner.submit(licenses="MATLAB:2", time_limit_s=HOUR) for _ in range(2))
    cluster.settle()
    assert states(owner, first, second) == ["running", "pending"]
    assert owner.job(second)["reason"].startswith("Too few matlab licences are free")
    assert [(each["name"], each["in_use"]) for each in owner.items("/licenses")] == [
        ("matlab", 2),
        ("render", 0),
    ]
    assert "Ask for --licenses=matlab:3" in refusal(owner, licenses="matlab:2,matlab:2")
    assert "Did you mean matlab?" in refusal(owner, licenses="matlb")
    assert "is not a licence" in refusal(owner, licenses="matlab:two")
    assert "good only on Windows" in refusal(owner, licenses="render", os="linux")
    admin.patch("/nodes/c2", bootable=["linux", "windows"])
    assert owner.submit(licenses="render")["os"] == "windows"
    cluster.advance(HOUR)
    assert owner.job(second)["started_at"] == at(HOUR)


def test_cpus_that_are_kept_back_for_idle_gpus_go_only_to_gpu_jobs(cluster, admin, owner):
    adopt(admin, gpu_reserve={"cpus": 1.5})
    assert "--cpus-per-task=2" in refusal(owner, partition="gpu", cpus_per_task=3)
    plain = [owner.submit(partition="gpu", cpus_per_task=2, time_limit_s=HOUR) for _ in range(3)]
    cluster.settle()
    assert states(owner, *plain) == ["running", "running", "pending"]
    gpu = owner.submit(gpus=4, cpus_per_task=6, time_limit_s=2 * HOUR)
    cluster.settle()
    assert states(owner, gpu) == ["running"]
