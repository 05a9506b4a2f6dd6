"""What an agent is told to run."""

import pytest

from app.jobs import readings
from tests.services.scenes import order_for


def test_an_order_holds_all_that_the_script_needs(cluster, owner, admin):
    admin.patch("/users/owner", unix_name="u100")
    owner.submit(gpus=1)
    options = "-J fit -N 2 --ntasks-per-node=2 -c 3 --mem=1G --gres=gpu:2 -t 5 -a 7,9"
    job = owner.submit(
        f"#SBATCH {options}\n#SBATCH -o logs/%x-%A_%a.%u -e %j.%N --open-mode=append\nrun",
        arguments=["two words"],
        submit_dir="/home/u100",
    )
    order = order_for(cluster, job)
    launch = order.launch
    assert (order.time_limit_s, launch.requested_time_s, order.stop) == (300, 300, False)
    assert (launch.node, launch.unix_name, launch.workdir) == ("g1", "u100", "/home/u100")
    assert (launch.output_path, launch.error_path) == ("logs/fit-2_7.u100", "2.g1")
    assert (launch.arguments, launch.append) == (["two words"], True)
    assert (launch.millicpus, launch.memory_mb, launch.gpu_indexes) == (6000, 1024, [1, 2])
    expected = {
        "CUDA_VISIBLE_DEVICES": "1,2",
        "FAIRGATE_JOB_LABEL": "2_7",
        "FAIRGATE_NODE_SLOTS": "g1:2,g2:2",
        "SLURM_JOB_ID": "2",
        "SLURM_JOB_NAME": "fit",
        "SLURM_JOB_ACCOUNT": "lab",
        "SLURM_JOB_PARTITION": "gpu",
        "SLURM_JOB_NODELIST": "g[1-2]",
        "SLURM_JOB_NUM_NODES": "2",
        "SLURM_NTASKS": "4",
        "SLURM_CPUS_PER_TASK": "3",
        "SLURM_CPUS_ON_NODE": "6",
        "SLURM_MEM_PER_NODE": "1024",
        "SLURM_SUBMIT_DIR": "/home/u100",
        "SLURM_ARRAY_JOB_ID": "2",
        "SLURM_ARRAY_TASK_ID": "7",
        "SLURM_ARRAY_TASK_COUNT": "2",
        "PBS_ARRAYID": "7",
        "PBS_ARRAY_INDEX": "7",
        "PBS_O_WORKDIR": "/home/u100",
    }
    assert {name: launch.environment.get(name) for name in expected} == expected
    assert "SLURM_STEP_ID" not in launch.environment


def test_the_task_count_follows_a_range_of_nodes_but_not_nodes_added_for_gpus(cluster, owner):
    for options, tasks in (("-N 1-2", 2), ("--gpus=6", 1)):
        job = owner.submit(f"#SBATCH {options}\ntrue")
        variables = order_for(cluster, job).launch.environment
        assert (variables["SLURM_NNODES"], variables["SLURM_NTASKS"]) == ("2", str(tasks))
        assert owner.job(job)["tasks"] == tasks


def test_export_chooses_from_the_shell_and_never_hands_down_a_token_or_another_job(cluster, owner):
    shell = {"A": "1", "B": "2", "FAIRGATE_TOKEN": "x", "SLURM_ARRAY_TASK_ID": "3"}
    for export, expected in (
        (None, {"A": "1", "B": "set"}),
        ("NONE", {"B": "set"}),
        ("A,C=3", {"A": "1", "B": "set", "C": "3"}),
        ("ALL,A=9", {"A": "9", "B": "set"}),
    ):
        own = {"B": "set", "CUDA_VISIBLE_DEVICES": "0"}
        job = owner.submit(export=export, submit_environment=shell, environment=own)
        variables = order_for(cluster, job).launch.environment
        assert {name: variables[name] for name in variables.keys() & {*shell, "C"}} == expected
        assert variables["CUDA_VISIBLE_DEVICES"] == ""


def test_agents_send_fewer_readings_while_many_jobs_run(cluster, owner, monkeypatch):
    monkeypatch.setattr(readings, "MOST_A_SECOND", 0.5)
    spacings = []
    for _ in range(2):
        owner.submit(array="1-4", time_limit_s=100)
        cluster.advance(31)
        spacings.append([agent.watch().reading_s for agent in cluster.agents])
    few, (mocks, locals_) = spacings
    assert (few, mocks) == ([0, 0], pytest.approx(0.6 * 8 / 0.5))
    assert mocks < locals_ <= 1.5 * 8 / 0.5
    cluster.advance(200)
    assert cluster.mock.watch().reading_s == 0


def test_a_watch_gets_a_census_first_and_then_only_its_own_changes(cluster, owner):
    owner.submit(time_limit_s=60)
    cluster.schedule()
    first = cluster.mock.watch()
    assert sorted(node.name for node in first.census.nodes) == ["c1", "c2", "g1", "g2"]
    assert first.census.attempt_ids == [order.attempt_id for order in first.orders] == [1]
    assert cluster.local.watch().orders == []

    quiet = cluster.mock.watch(first.epoch, first.revision)
    assert (quiet.census, quiet.orders) == (None, [])
    owner.post("/jobs/1/cancel")
    assert [order.stop for order in cluster.mock.watch(first.epoch, first.revision).orders] == [
        True
    ]
