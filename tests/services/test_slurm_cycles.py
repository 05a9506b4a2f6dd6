"""The mirror over days and through losses, with a stand-in for Slurm and a clock that is moved."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from app.formats import slurm_jobs
from app.formats.slurm_cluster import SlurmNode
from app.formats.slurm_conf import Line
from app.slurm import asking, checks, following, mirror
from app.slurm.commands import Commands, Outage
from tests.support.cluster import START
from tests.support.slurm_rows import MARK, accounted, listed, printed

T = int(START.timestamp())
DAY = 86400
_CONFIG = {"clustername": "c", "slurm_version": "25.11", "accountingstoragetype": "slurmdbd"}


class StandIn:
    def __init__(self, cluster, monkeypatch):
        self.cluster, self.admin = cluster, cluster.as_user("admin")
        self.queue, self.records, self.windows, self.is_down = [], [], [], False
        node = SlurmNode("n1", ["main"], 8, 800, 0, None, [], frozenset(["idle"]), "")
        answers = {"config": _CONFIG, "partitions": [Line(0, "partitionname", "main", {})]}
        answers |= {k: {} for k in ("reservations", "associations", "accounts", "users", "qos")}
        for name, answer in (answers | {"nodes": {"n1": node}}).items():
            monkeypatch.setattr(asking, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(asking, "private_in_accounting", lambda _: "none")
        monkeypatch.setattr(asking, "queue", self._queue)
        monkeypatch.setattr(asking, "accounting", self._accounting)

    def cycle(self, after=timedelta(seconds=5)):
        self.cluster.clock.now += after
        pause_s = mirror.Cycle(self.cluster.database, Commands({}), self.cluster.settings).run()
        self.cluster.charge()
        return pause_s

    def catch_up(self):
        while not self.cycle(timedelta()):
            pass

    def jobs(self):
        return [(e["state"], e["attempt_count"]) for e in reversed(self.admin.items("/jobs"))]

    def cpu_seconds(self):
        return sum(each["cpu_seconds"] for each in self.admin.items("/usage"))

    def _queue(self, _):
        if self.is_down:
            raise Outage("Unable to contact slurm controller")
        return self.queue

    def _accounting(self, _, start, end):
        self.windows.append((start, end := end or self.cluster.clock()))
        within = [e for e in self.records if start.timestamp() <= int(e.End) <= end.timestamp()]
        return slurm_jobs.read_accounting(printed(*within), MARK)[0]


@pytest.fixture
def slurm(make_cluster, monkeypatch):
    return StandIn(make_cluster("[slurm]\ndiscover = true"), monkeypatch)


def running(start, **fields):
    return listed(**{"SubmitTime": start, "StartTime": start} | fields)


def ran(start, seconds, **fields):
    times = {"Submit": start, "Start": start, "End": start + seconds, "ElapsedRaw": seconds}
    return accounted(**times | fields)


def test_history_is_read_in_windows_oldest_first_and_before_the_queue(slurm):
    slurm.records = [ran(T - n * DAY, 100, JobID=100 - n, JobIDRaw=100 - n) for n in (95, 80, 3)]
    slurm.queue = [running(T, JobArrayID=100, JobID=100)]
    slurm.catch_up()
    assert [each["label"] for each in slurm.admin.items("/jobs")] == [
        *("slurm:100", "slurm:97", "slurm:20")
    ]
    assert slurm.cpu_seconds() == 400
    slurm.cycle()
    start, end = slurm.windows[-1]
    assert end - start < 2 * mirror.LATE_RECORDS


def test_what_was_charged_through_an_outage_is_taken_back_once_the_end_is_known(slurm):
    slurm.queue = [running(T)]
    slurm.catch_up()
    slurm.is_down = True
    slurm.cycle(timedelta(days=3))
    assert (slurm.jobs(), slurm.cpu_seconds()) == ([("running", 1)], 2 * 3 * DAY)
    slurm.is_down, slurm.queue, slurm.records = False, [], [ran(T, 600)]
    slurm.catch_up()
    assert (slurm.jobs(), slurm.cpu_seconds()) == ([("completed", 1)], 1200)


def test_a_record_that_reaches_the_accounting_late_is_still_found(slurm):
    slurm.catch_up()
    for _ in range(4):
        slurm.cycle(timedelta(minutes=1))
    slurm.records = [ran(T, 30)]
    slurm.cycle()
    assert slurm.jobs() == [("completed", 1)]


def test_a_job_that_slurm_lost_ends_where_it_was_last_seen_and_can_come_back(slurm):
    slurm.queue = [running(T)]
    slurm.catch_up()
    slurm.cycle(timedelta(seconds=50))
    slurm.queue = []
    slurm.cycle(), slurm.cycle(following.PATIENCE)
    assert slurm.jobs() == [("running", 1)]
    slurm.cycle()
    assert (slurm.jobs(), slurm.cpu_seconds()) == ([("node_failed", 1)], 100)
    slurm.queue = [running(T)]
    slurm.cycle()
    assert slurm.jobs() == [("running", 1)]
    slurm.queue, slurm.records = [], [ran(T, 660)]
    slurm.cycle()
    assert (slurm.jobs(), slurm.cpu_seconds()) == ([("completed", 1)], 1320)


def test_an_id_that_slurm_uses_again_is_another_job_and_a_requeue_is_not(slurm):
    slurm.records = [
        ran(T - 9 * DAY, 10),
        ran(T - 500, 10, State="NODE_FAIL"),
        ran(T - 400, 10, State="FAILED"),
    ]
    slurm.queue = [running(T)]
    slurm.catch_up()
    assert sorted(slurm.jobs()) == [("completed", 1), ("failed", 2), ("running", 1)]
    assert slurm.admin.job("slurm:7")["state"] == "running"
    assert slurm.cpu_seconds() == 60  # Slurm charges for a run that lost its node


def test_an_exit_code_that_sacct_cuts_short_stays_as_the_queue_gave_it(slurm):
    slurm.queue = [running(T - 9, State="FAILED", EndTime=T, exit_code="137:0")]
    slurm.catch_up()
    slurm.queue, slurm.records = (
        [],
        [ran(T - 9, 9, State="FAILED", ExitCode="9:0", TotalCPU="00:09")],
    )
    slurm.cycle()
    assert slurm.admin.job("slurm:7")["exit_code"] == 137


def test_a_rate_limit_is_an_outage_in_which_nothing_was_done():
    with pytest.raises(Outage) as caught:
        Commands().run("sh", "-c", "echo Rate limit exceeded, please retry later >&2; exit 1")
    assert caught.value.surely_undone


def test_a_row_that_cannot_be_read_costs_only_its_own_job(slurm):
    slurm.queue = [running(T), running(T, JobArrayID=8, JobID=8)]
    slurm.catch_up()
    slurm.queue = [running(T, tres_alloc="cpu=many"), running(T, JobArrayID=8, JobID=8, Name="new")]
    slurm.cycle(), slurm.cycle(2 * following.PATIENCE)
    assert slurm.jobs() == [("running", 1)] * 2
    assert slurm.admin.job("slurm:8")["name"] == "new"


@pytest.mark.parametrize("between", ["COMPLETING", "STAGE_OUT", "OF_A_LATER_RELEASE"])
def test_a_task_that_is_first_seen_between_two_states_stays_in_its_array(slurm, between):
    first, second = {"JobArrayID": "7_0", "JobID": 8}, running(T, JobArrayID="7_1")
    slurm.queue = [running(T, State=between, **first), second]
    slurm.catch_up()
    assert "between two states" in slurm.admin.job("slurm:7_0")["reason"]
    slurm.queue = [running(T, State="COMPLETED", EndTime=T + 3, **first), second]
    slurm.cycle()
    assert slurm.admin.job("slurm:7")["array_states"] == {"running": 1, "completed": 1}
    assert slurm.cpu_seconds() == 2 * (3 + 5)


def test_a_unix_name_never_becomes_the_admin_or_someone_with_another(slurm):
    slurm.admin.post("/users", name="ann", unix_name="other")
    slurm.admin.post("/users", name="robert", unix_name="bob")
    slurm.admin.post("/users", name="cat", password="another person's password")
    slurm.admin.post("/users", name="listed")
    names = ("admin", "ann", "bob", "cat", "listed")
    slurm.queue = [running(T, JobArrayID=n, JobID=n, UserName=u) for n, u in enumerate(names, 1)]
    slurm.catch_up()
    assert [slurm.admin.job(f"slurm:{n}")["user"] for n in range(1, 6)] == [
        *("admin.slurm", "ann.slurm", "robert", "cat.slurm", "listed")
    ]


@pytest.mark.parametrize(
    ("config", "private", "faults"),
    [
        ({"privatedata": "cloud"}, "none", {}),
        ({"privatedata": "none"}, "events,jobs", {"Rights": "PrivateData=jobs hides"}),
        ({"grestypes": "gpu,mps", "accountingstoragetres": "cpu,gres/gpu"}, "", {}),
        ({"grestypes": "gpu", "accountingstoragetres": "gres/gpu:t4"}, "", {"GPUs": "not charged"}),
        ({"accountingstorageenforce": "nojobs,nosteps"}, "", {"Accounting": "no record of jobs"}),
    ],
)
def test_settings_under_which_slurm_leaves_things_out_in_silence_are_named(config, private, faults):
    printed = f"PrivateData = usage\n\nSlurmDBD configuration:\nPrivateData   = {private}\n"
    own = asking.private_in_accounting(SimpleNamespace(run=lambda *_: printed))
    findings = checks.of_settings(_CONFIG | config | {"dbdprivatedata": own}, "ann", [], [])
    found = {each.subject: each.message for each in findings if not each.ok}
    assert found.keys() == faults.keys()
    assert all(faults[subject] in message for subject, message in found.items())


@pytest.mark.parametrize(
    ("config", "first", "weights"),
    [
        (
            {"accountingstoragetres": "cpu,gres/gpu"},
            ["AccountingStorageTRES=cpu,gres/gpu,gres/gpu:a100"],
            "CPU=2,GRES/gpu=5,GRES/gpu:a100=4",
        ),
        ({"accountingstoragetype": "accounting_storage/none"}, [], "CPU=2"),
    ],
)
def test_no_line_for_slurm_conf_weighs_what_slurm_does_not_track(
    slurm, monkeypatch, config, first, weights
):
    monkeypatch.setattr(asking, "config", lambda _: _CONFIG | config)
    slurm.cycle()
    own = {"main": {"weights": {"cpu": 2, "memory_gb": 0, "gpu": 5, "gpu_types": {"a100": 9}}}}
    policy = slurm.admin.get("/policy")["policy"] | {"partitions": own}
    slurm.admin.call("PUT", "/policy", json=policy)
    lines = slurm.admin.get("/slurm/difference")["conf_lines"]
    assert lines == [*first, f'PartitionName=main TRESBillingWeights="{weights}"']


@pytest.mark.parametrize(("version", "is_flat"), [("22.05.8", True), ("23.02.0", False)])
def test_slurm_keeps_its_other_priority_flags_and_what_it_reads_otherwise_is_named(
    slurm, monkeypatch, version, is_flat
):
    config = {"slurm_version": version, "priorityflags": "MAX_TRES", "priorityweightage": "1"}
    monkeypatch.setattr(asking, "config", lambda _: _CONFIG | config)
    slurm.cycle()
    for name, parent in (("science", None), ("bio", "science")):
        slurm.admin.post("/accounts", name=name, parent=parent)
    policy = slurm.admin.get("/policy")["policy"]
    policy["fairshare"]["algorithm"] = "classic"
    policy["partitions"] = {"main": {"allow_accounts": ["science"]}}
    slurm.admin.call("PUT", "/policy", json=policy)
    difference = slurm.admin.get("/slurm/difference")
    assert "PriorityFlags=MAX_TRES,NO_FAIR_TREE" in difference["conf_lines"]
    said = " ".join(difference["cannot"])
    assert ("largest weighted" in said, "accounts below" in said) == (True, is_flat)
