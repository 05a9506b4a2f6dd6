"""What becomes of a request: its fields, its account, its partition and its warnings."""

from app.formats.options import Options
from app.jobs.schemas import JobOptions
from tests.support.cluster import SITE

MIXED = '[[partitions]]\nname = "mixed"\nnodes = "here,c1"\n'


def preview(user, options="", **fields):
    return user.post("/jobs/preview", script=f"#SBATCH {options}\ntrue", **fields)


def refusal(user, options="", status=422, **fields):
    body = {"script": f"#SBATCH {options}\ntrue", **fields}
    return user.refused(status, "POST", "/jobs", json=body)


def part(found, *keys):
    return tuple(found[key] for key in keys)


def test_fields_override_directives_and_their_rivals(owner):
    options = "-J old -t 10 -c 2 --mem-per-cpu=1G -N 1-2 --gres=gpu:a100:1"
    job = preview(owner, options, name="new", memory_mb=500, nodes=2, gpus=0, qos=None)["job"]
    assert part(job, "name", "time_limit_s", "cpus_per_task", "cpus") == ("new", 600, 2, 4)
    assert part(job, "memory_mb", "memory_per_cpu_mb", "nodes") == (500, None, 2)
    assert part(job, "gpus", "gpu_type", "partition") == (0, None, "cpu")
    assert refusal(owner, memory_mb=1, memory_per_cpu_mb=1)["field"] == "memory_per_cpu_mb"


def test_defaults_are_filled_in_and_what_placement_decides_is_null(owner):
    job = preview(owner, script_name="fit.sh", cpus_per_task=0.5)["job"]
    assert part(job, "name", "account", "time_limit_s") == ("fit.sh", "lab", 86400)
    assert part(job, "nodes", "cpus", "memory_mb") == (1, 0.5, 1024)
    assert part(preview(owner, "-n 6")["job"], "nodes", "cpus", "memory_mb") == (None, 6, None)
    assert part(preview(owner, "--exclusive")["job"], "cpus", "memory_mb") == (None, None)
    job = preview(owner, "-D runs", submit_dir="/home/owner/")["job"]
    assert job["workdir"] == "/home/owner/runs"


def test_the_default_partition_is_used_if_the_job_fits_and_else_the_choice_is_explained(
    owner, admin
):
    assert not any("goes to" in each for each in preview(owner, "-c 4")["warnings"])
    for options, why in (
        ("-c 8", "It asks for 8 CPUs for each task, and the most that fits in cpu is 4."),
        ("-t 2-0", "It asks for 2 d of run time, and the most that fits in cpu is 1 d."),
        ("--gres=gpu:1", "No node in cpu has a GPU."),
    ):
        found = preview(owner, options)
        assert found["job"]["partition"] == "gpu"
        assert found["warnings"][0] == (
            f"The job goes to gpu, because it does not fit in the default partition, cpu. {why}"
        )
    admin.patch("/partitions/cpu", default=False)
    warning = preview(owner, "-c 8")["warnings"][0]
    assert warning == "No partition was named, so the job goes to gpu."


def test_a_job_waits_in_each_named_partition_that_it_fits(cluster, owner):
    found = preview(owner, "-p cpu,gpu -c 8")
    assert found["job"]["partition"] == "gpu"
    assert "Line 1: The job does not fit in cpu, so it will not wait there." in found["warnings"]
    assert refusal(owner, "-p gup")["detail"] == (
        "Line 1: There is no partition gup. Did you mean gpu?"
    )
    jobs = [owner.submit(partition="cpu,gpu", cpus_per_task=4, time_limit_s=60) for _ in range(3)]
    assert jobs[0]["partition"] == "cpu,gpu"
    cluster.settle()
    assert [owner.job(job)["partition"] for job in jobs] == ["cpu", "cpu", "gpu"]


def test_gpus_over_a_whole_job_can_start_in_each_of_its_partitions(cluster, owner, admin):
    admin.post("/nodes", names="dgx", cpus=8, memory_mb=9000, gpus=8, mock=True)
    admin.post("/partitions", name="dgx", nodes="dgx")
    cluster.settle()
    jobs = [owner.submit(partition="dgx,gpu", gpus_per_job=8, time_limit_s=60) for _ in range(2)]
    cluster.settle()
    assert [owner.job(job)["node_names"] for job in jobs] == [["dgx"], ["g1", "g2"]]


def test_outside_the_demo_only_admins_reach_the_local_node(make_cluster):
    cluster = make_cluster(SITE + MIXED)
    owner, admin = cluster.as_user("owner"), cluster.as_user("admin")
    for options in ("-p local", "-w here", "-p mixed -w here", "-p local,mixed -w here"):
        assert "only admins may use it" in refusal(owner, options)["detail"], options
    assert "excludes every node" in refusal(owner, "-p mixed -x c1")["detail"]
    permitted = {each["name"]: each["permitted"] for each in owner.items("/partitions")}
    assert permitted == {"cpu": True, "gpu": True, "local": False, "mixed": True}

    first, second = (
        owner.submit(partition="mixed,local", exclusive=True, time_limit_s=60) for _ in range(2)
    )
    own = admin.submit(partition="mixed", time_limit_s=60)
    cluster.settle()
    assert [admin.job(job)["node_names"] for job in (first, second, own)] == [["c1"], [], ["here"]]


def test_in_the_demo_everyone_reaches_the_local_node(make_cluster):
    cluster = make_cluster(demo=True)
    owner = cluster.as_user("owner")
    job = owner.submit(partition="local")
    cluster.settle()
    assert part(owner.job(job), "node_names", "mock") == (["here"], False)


def test_a_job_is_charged_to_an_account_that_its_user_may_use(cluster, owner, admin):
    assert refusal(owner, "-A other", 403)["detail"] == (
        "Line 1: You are not a member of other. Choose from lab."
    )
    assert refusal(owner, account="lba")["detail"] == "There is no account lba. Did you mean lab?"
    assert preview(cluster.as_user("pi"), "-A project")["job"]["account"] == "project"
    assert preview(admin, "-A other")["job"]["account"] == "other"
    assert "You belong to no account" in refusal(cluster.as_user("committee"))["detail"]
    admin.patch("/accounts/other", members=["owner"])
    assert preview(owner)["job"]["account"] == "lab"
    owner.patch("/users/owner", default_account="other")
    assert preview(owner)["job"]["account"] == "other"


# For each option: a value, and the value that the resolved job must show. The tests of a job's
# life show what each then does.
ACTED_ON = {
    "name": "x",
    "signal": "USR1@60",
    "account": "lab",
    "partition": "gpu",
    "os": "linux",
    "image": "rocky-9",
    "constraint": "fast",
    "nodes": 2,
    "max_nodes": 2,
    "tasks": 3,
    "tasks_per_node": 2,
    "cpus_per_task": 2,
    "memory_mb": 100,
    "memory_per_cpu_mb": 100,
    "gpus": 2,
    "gpus_per_job": 2,
    "gpus_per_task": 2,
    "gpu_type": "a100",
    "time_limit_s": 90,
    "array": "1-3",
    "dependency": "singleton",
    "begin": "2030-01-01T00:00:00Z",
    "hold": True,
    "exclusive": True,
    "requeue": False,
    "nice": 5,
    "node_list": "c2",
    "exclude_nodes": "c1",
    "workdir": "/data",
    "output": "out",
    "error": "err",
    "open_mode": "append",
    "export": "NONE",
    "comment": "note",
    "mail_type": "END",
    "mail_user": "owner@example.org",
}
WARNED_OF = {
    "qos": "high",
    "cpus_per_gpu": 2,
    "memory_per_gpu_mb": 100,
    "tmp_mb": 100,
    "time_min_s": 60,
    "deadline": "2030-01-01",
    "licenses": "matlab",
    "reservation": "class",
}


def test_no_option_is_dropped_without_a_word(owner, admin):
    every = {*ACTED_ON, *WARNED_OF, "interpreter"}  # which needs a Windows node: see tests/windows
    assert every == set(Options.__annotations__) == set(JobOptions.model_fields)
    usual = preview(owner)["warnings"]
    assert usual == [
        "The nodes of cpu are simulated: the job will be scheduled and its use counted, but its "
        "script will not run."
    ]
    for option, value in ACTED_ON.items():
        shown = "2029-12-31T19:00:00-05:00" if option == "begin" else value
        assert preview(owner, **{option: value})["job"][option] == shown, option
    for option, value in WARNED_OF.items():
        assert len(preview(owner, **{option: value})["warnings"]) == 2, option

    assert "Only an admin" in preview(owner, "--nice=-5")["warnings"][0]
    assert preview(admin, "--nice=-5")["job"]["nice"] == -5
    admin.call("PUT", "/policy", json={"preset": "fcfs"})
    assert "nice has no effect" in preview(owner, "--nice=5")["warnings"][0]


def test_a_scripts_slips_are_mended_or_warned_of_by_line(owner):
    lines = (
        "#SBATCH \u2013\u2013mem=1.5G",
        "#SBATCH -t 24:00",
        "#SBTACH -c 2",
        "ls",
        "#SBATCH -c 3",
    )
    script = "\ufeff" + "\r\n".join(lines)
    job = owner.submit(script)
    assert part(job, "memory_mb", "time_limit_s", "cpus") == (1536, 24 * 60, 1)
    assert {"Line 2", "Line 3", "Line 5"} <= {each.partition(":")[0] for each in job["warnings"]}
    stored = owner.get("/jobs/1/script")
    assert stored.startswith("#!/bin/bash\n#SBATCH")
    assert "\r" not in stored


def test_both_pbs_dialects_are_placed(cluster, owner):
    jobs = [
        owner.submit(f"#PBS -l {resources}\n#PBS -lwalltime=00:10:00\ntrue")
        for resources in ("nodes=2:ppn=4:gpus=1", "select=2:ncpus=4:mpiprocs=2:mem=1gb")
    ]
    cluster.settle()
    found = [part(owner.job(job), "node_names", "tasks", "cpus", "gpus") for job in jobs]
    assert found == [(["g1", "g2"], 8, 8, 1), (["c1", "c2"], 4, 8, 0)]


def test_a_preview_quotes_the_cost_and_whether_the_job_would_start(cluster, owner):
    quote = preview(owner, "-c 2 --gres=gpu:1 -t 30")["quote"]
    assert part(quote, "billing_units_per_hour", "max_billing_units") == (102 * 3600, 102 * 1800)
    assert part(quote, "starts_now", "estimated_start") == (True, "2026-03-02T15:00:00Z")
    assert not preview(owner, "--hold")["quote"]["starts_now"]
    assert owner.items("/jobs") == []

    owner.submit(nodes=2, cpus_per_task=3, time_limit_s=60)
    cluster.settle()
    assert [preview(owner, f"-c {cpus}")["quote"]["starts_now"] for cpus in (1, 2)] == [True, False]
    owner.submit(nodes=2, cpus_per_task=4)
    cluster.settle()
    assert preview(owner, "-c 1 -t 1")["quote"]["starts_now"]
    assert not preview(owner, "-c 1")["quote"]["starts_now"]


def test_a_job_queued_for_the_local_node_is_cancelled_once_its_owner_is_no_admin(cluster, admin):
    for name, change in (("owner", {"role": "researcher"}), ("teammate", {"disabled": True})):
        admin.patch(f"/users/{name}", role="admin")
        job = cluster.as_user(name).submit(partition="local")
        admin.patch(f"/users/{name}", **change)
        cluster.settle()
        ended = admin.job(job)
        assert (ended["state"], ended["attempt_count"]) == ("cancelled", 0)
        assert "no longer" in ended["reason"]
