"""What a live Slurm prints. `tests/slurm` has the same against a real one."""

import json

import pytest

from app.formats import past, slurm_cluster, slurm_jobs
from app.formats.errors import FormatError
from app.formats.sacct_json import read_sacct_json
from app.formats.slurm_reasons import reason_of
from tests.support.slurm_rows import MARK, accounted, listed, printed


def test_no_name_can_forge_a_row_or_shift_a_column():
    name = "a|b\n99|PENDING|\n"
    rows = slurm_jobs.read_queue(printed(listed(Name=name), listed(JobArrayID="8")), MARK)
    assert [(row.JobArrayID, row.Name) for row in rows] == [("7", name), ("8", "job")]


@pytest.mark.parametrize("text", [printed(listed())[:-20], "squeue: error: no such field"])
def test_an_answer_that_is_cut_short_is_refused_and_not_taken_for_a_shorter_queue(text):
    with pytest.raises(FormatError):
        slurm_jobs.read_queue(text, MARK)


@pytest.mark.parametrize(
    ("fields", "state", "exit_code"),
    [
        ({"State": "FAILED", "exit_code": "1792"}, "failed", 7),
        ({"State": "CANCELLED", "exit_code": "15"}, "cancelled", 143),
        ({"State": "FAILED", "exit_code": "7:0"}, "failed", 7),
        ({"State": "CANCELLED", "exit_code": "0:15"}, "cancelled", 143),
        ({"State": "CANCELLED", "NodeList": ""}, "cancelled", None),
        ({"State": "PENDING", "Reason": "JobHeldAdmin"}, "held", None),
        ({"State": "PENDING", "Reason": "launch failed requeued held"}, "held", None),
        ({"State": "PENDING", "Reason": "job requeued in held state"}, "held", None),
        ({"State": "PENDING", "Reason": "JobHoldMaxRequeue"}, "held", None),
        ({"State": "EXPEDITING"}, "pending", None),
        ({"State": "SPECIAL_EXIT"}, "held", None),
        ({"State": "COMPLETING"}, None, None),
        ({"State": "OF_A_LATER_RELEASE"}, None, None),
    ],
)
def test_states_and_wait_statuses(fields, state, exit_code):
    job = slurm_jobs.sighting_of(listed(**fields))
    assert (job.state, job.exit_code) == (state, exit_code)


def test_records_take_their_steps_memory_and_leave_out_time_suspended():
    rows = [
        accounted(End="1100", ElapsedRaw="40", TotalCPU="01:20"),
        accounted(JobID="7.batch", MaxRSS="3145728"),
        accounted(JobID="8", Partition="", JobName="allocation"),
        accounted(JobID="9_[1-5:2,8%2]", State="CANCELLED by 0", NodeList="None assigned"),
    ]
    rows.insert(2, accounted(JobID="6", AllocTRES="cpu=many"))
    (first, *tasks), unreadable = slurm_jobs.read_accounting(printed(*rows), MARK)
    assert unreadable == ["6"]
    assert (first.end_s - first.start_s, first.cpu_s, first.peak_memory_mb) == (40, 80, 3)
    assert [(each.job, each.start_s) for each in tasks] == [(f"9_{n}", None) for n in (1, 3, 5, 8)]


@pytest.mark.parametrize(
    ("flags", "state", "is_empty"),
    [
        ("idle+cloud+powered_down", "up", True),
        ("mixed+cloud+not_responding+powering_up", "up", False),
        ("idle+cloud+powered_down+not_responding", "down", True),
        ("mixed+drain", "drained", False),
        ("idle+completing+drain", "drained", False),
        ("down+drain+not_responding", "down", True),
    ],
)
def test_a_nodes_state(flags, state, is_empty):
    gres = "gpu:A100:2(S:0),gpu:t4:1,shard:8"
    rows = [("g1", each, "8", "64", gres, flags, "none", "(null)") for each in ("a", "b")]
    (node,) = slurm_cluster.read_nodes(printed(*rows), MARK).values()
    assert (node.state, node.is_empty, node.partitions) == (state, is_empty, ["a", "b"])
    assert (node.gpus, node.gpu_type, node.reason, node.features) == (3, "a100", "", [])


def test_in_json_a_requeued_run_has_ended_though_its_base_state_has_not():
    job = {"job_id": 7, "nodes": "n1", "state": {"current": ["PENDING", "REQUEUED"]}}
    times = {"submission": 100, "start": 110, "elapsed": 50}
    jobs = [job | {"time": times | {"end": end}} for end in (160, 0)]
    run, waiting = read_sacct_json([json.dumps({"jobs": jobs})])
    assert (run.ending, waiting) == (past.REQUEUED, past.Remark.UNFINISHED)


def test_sshares_indents_give_the_tree():
    text = "root||||9|\n a||3|0.7|9|\n  b||parent|1|9|\n   b|ann|1|1|9|0.5\n c||1|0.3|0|1.0\n"
    tree = [(e.account, e.user, e.parent, e.shares) for e in slurm_cluster.read_shares(text)]
    assert tree[1:] == [
        ("a", "", "root", 3),
        ("b", "", "a", None),
        ("b", "ann", "b", 1),
        ("c", "", "root", 1),
    ]


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("ReqNodeNotAvail, Reserved for maintenance", "down, drained or reserved"),
        ("Nodes required for job are DOWN, DRAINED or reserved", "down, drained or reserved"),
        ("AssocGrpCpuLimit", "its account has on CPUs"),
        ("AssocGrpGRESRunMinutes", "on minutes of GPUs"),
        ("QOSMaxJobsPerUserLimit", "its QOS has on running jobs for each user"),
        ("QOSMaxSubmitJobPerUserLimit", "on queued jobs for each user"),
        ("QOSMaxWallDurationPerJobLimit", "on run time for one job"),
        ("MaxCpuPerAccount", "its QOS has on CPUs for each account"),
        ("QOSMinGRES", "fewer GPUs or other devices than its QOS requires"),
        ("BurstBufferStageIn", "Slurm gives the reason as BurstBufferStageIn."),
    ],
)
def test_reasons_in_plain_words(code, said):
    assert said in reason_of(code).sentence
