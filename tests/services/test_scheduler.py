"""The live scheduler and its applier, which takes no plan on trust."""

from unittest.mock import Mock

import pytest

from app.engine.model import Allocation
from app.engine.planning import plan
from app.engine.rules import Policy
from app.engine.state import State
from app.scheduling import applier, feed
from app.scheduling.scheduler import Scheduler
from tests.services.scenes import states


def planned(cluster):
    state = State()
    with cluster.database.read() as tx:
        for change in feed.everything(tx):
            state.apply(change)
    return plan(state, Policy(), cluster.clock.now.timestamp()).starts


def applied(cluster, *starts):
    with cluster.database.write() as tx:
        return len(applier.apply_starts(tx, starts))


def test_a_start_that_has_gone_stale_is_refused_whole(cluster, owner, admin):
    job = owner.submit(nodes=2, cpus_per_task=4)
    (start,) = planned(cluster)
    for spoil, mend in (
        (lambda: owner.post("/jobs/1/hold"), lambda: owner.post("/jobs/1/release")),
        (
            lambda: admin.post("/nodes/c2/drain", reason="Fan"),
            lambda: admin.post("/nodes/c2/resume"),
        ),
        (lambda: admin.patch("/nodes/c2", cpus=3), lambda: admin.patch("/nodes/c2", cpus=4)),
        (
            lambda: admin.patch("/partitions/cpu", nodes="c1"),
            lambda: admin.patch("/partitions/cpu", nodes="c[1-2]"),
        ),
        (
            lambda: admin.patch("/partitions/cpu", max_time_s=60),
            lambda: admin.patch("/partitions/cpu", max_time_s=None),
        ),
    ):
        spoil()
        assert applied(cluster, start) == 0
        assert owner.get("/nodes/c1")["allocated_cpus"] == 0
        mend()
    assert [applied(cluster, start, start), applied(cluster, start)] == [1, 0]
    assert owner.job(job)["attempt_count"] == 1


def test_starts_that_overlap_are_refused_and_take_nothing(cluster, owner):
    jobs = [owner.submit(gpus=1) for _ in range(3)]
    first, second, third = planned(cluster)
    room = Allocation("g2", 1, 8000, 1, (0,))
    for clash in (
        Allocation("g1", 1, 1000, 1, first.allocations[0].gpu_indexes),
        Allocation("g1", 1, 7001, 1),
        Allocation("g1", 1, 1000, 65536),
        Allocation("g1", 1, 1000, 1, (4,)),
        Allocation("here", 1, 1000, 1),
        room,
    ):
        with cluster.database.write(rehearsal=True) as tx:
            starts = [
                first,
                second._replace(allocations=(room, clash)),
                third._replace(allocations=(room,)),
            ]
            assert applier.apply_starts(tx, starts) == [starts[0], starts[2]], clash
    assert applied(cluster, first) == 1
    assert applied(cluster, second._replace(allocations=first.allocations)) == 0
    assert states(owner, *jobs) == ["starting", "pending", "pending"]


def test_two_schedulers_taking_turns_run_every_job_once_and_in_order(cluster, owner):
    rival = Scheduler(cluster.database)
    for number in range(6):
        owner.submit(cpus_per_task=4, time_limit_s=60)
        (rival if number % 2 else cluster.scheduler).run_pass()
    for _ in range(3):
        rival.run_pass()
        cluster.advance(60)
    jobs = owner.items("/jobs")[::-1]
    assert [(job["state"], job["attempt_count"]) for job in jobs] == [("completed", 1)] * 6
    assert [job["started_at"][14:16] for job in jobs] == ["00", "00", "01", "01", "02", "02"]


def test_a_pass_that_another_overtook_commits_nothing(cluster, owner, monkeypatch):
    owner.submit(array="1-2%1")

    def plan_slowly(*args, **options):
        monkeypatch.undo()
        owner.post("/jobs/1_1/hold")
        Scheduler(cluster.database).run_pass()
        owner.post("/jobs/1_1/release")
        return plan(*args, **options)

    monkeypatch.setattr("app.scheduling.scheduler.plan", plan_slowly)
    cluster.schedule()
    assert states(owner, 1, 2) == ["pending", "starting"]


def test_a_pass_that_fails_loses_no_change(cluster, owner, monkeypatch):
    job = owner.submit()
    with monkeypatch.context() as patch:
        patch.setattr(applier, "apply_starts", Mock(side_effect=OSError("the disk is full")))
        with pytest.raises(OSError, match="disk"):
            cluster.schedule()
    cluster.settle()
    assert states(owner, job) == ["completed"]
