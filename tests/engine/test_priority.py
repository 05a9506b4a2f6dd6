from dataclasses import replace

import pytest

from app.engine.changes import JobWaiting, PartitionSet, ScoresSet
from app.engine.model import Owner, Partition
from app.engine.planning import plan
from app.engine.prospect import Prospect
from app.engine.rules import Limit, Service
from tests.engine.cases import (
    EASY,
    FAIRSHARE,
    FCFS,
    LAUNCHPAD,
    NOW,
    busy,
    node,
    reason,
    shape,
    started,
    state_of,
)

ANN, BOB = Owner("ann", "cfd"), Owner("bob", "bio")
SHARED = node("a", partitions=frozenset({"main", "side"}))
QUEUES = PartitionSet(Partition("main", 86400)), PartitionSet(Partition("side", 3600))
SCORES = ScoresSet({("cfd", ""): 0.2, ("bio", ""): 0.1, ("bio", "bob"): 0.6})
RANKED = replace(
    FAIRSHARE, partitions={"side": Service(priority=0.5)}, qos={"rush": Service(priority=0.25)}
)


def job(job_id, owner=ANN, cpus=4, partition="main", **fields):
    asked = shape(cpus, partitions=(partition,), time_limit_s=60)
    return JobWaiting(job_id, asked, owner=owner, **{"since": NOW} | fields)


@pytest.mark.parametrize(
    "favoured",
    [
        job(2, BOB),
        job(2, since=NOW - 60),
        job(2, partition="side"),
        job(2, ANN._replace(qos="rush")),
        job(2, nice=-1),
    ],
    ids=["fairshare", "age", "partition", "qos", "nice"],
)
def test_under_fairshare_each_term_can_put_a_later_job_first(favoured):
    assert started(state_of([SHARED], SCORES, job(1), favoured), RANKED) == {2: "a"}


@pytest.mark.parametrize("policy", [FCFS, EASY, LAUNCHPAD])
def test_the_other_presets_ignore_usage_and_nice(policy):
    state = state_of([SHARED], SCORES, job(1, nice=50), job(2, BOB))
    assert started(state, policy) == {1: "a"}


def test_the_terms_are_named_and_age_stops_growing():
    waiting = job(1, ANN._replace(qos="rush"), partition="side", nice=7, since=NOW - 86400)
    state = state_of([SHARED], SCORES, waiting)
    assert Prospect(state, RANKED, NOW, waiting).terms == [
        ("fairshare", 0.2, 1e7),
        ("partition", 0.5, 1e6),
        ("qos", 0.25, 1e7),
        ("age", 1 / 3, 1e5),
        ("nice", -7, 1),
    ]
    assert ("age", 1, 1e5) in Prospect(state, RANKED, NOW + 9 * 86400, waiting).terms


def test_place_in_line_counts_only_jobs_ahead_that_wait_for_the_same_partitions():
    nodes = [node("a"), node("b", partitions=frozenset({"side"}))]
    jobs = [job(1), job(2), job(3, BOB), job(4, BOB), job(5, partition="side")]
    state = state_of(nodes, SCORES, busy(9, "b", 4, 100), *jobs)
    places = {each.job_id: Prospect(state, FAIRSHARE, NOW, each).place for each in jobs}
    assert places == {3: 1, 4: 1, 1: 2, 2: 3, 5: 1}


def test_launchpad_starts_a_job_of_the_tighter_queue_first():
    state = state_of([SHARED], *QUEUES, job(1), job(2, BOB, partition="side"))
    assert started(state, LAUNCHPAD) == {2: "a"}


def test_launchpads_top_job_blocks_all_others_though_single_slots_are_free_on_50_nodes():
    nodes = [node(f"n{number}", 8) for number in range(50)]
    running = [busy(100 + n, host.name, 7, 9999) for n, host in enumerate(nodes)]
    nodes.append(node("other", partitions=frozenset({"side"})))
    jobs = job(1, cpus=8), job(2, BOB, cpus=1), job(3, BOB, cpus=1, partition="side")
    state = state_of(nodes, *running, *jobs)
    assert started(state, LAUNCHPAD) == {}
    assert reason(state, 3, LAUNCHPAD) == (
        "Job 1 is ahead of it, and under this policy nothing passes a job that is waiting."
    )


def test_launchpad_lets_eight_slots_of_each_user_into_the_idle_queue():
    jobs = [job(1), job(2, cpus=3), job(3, cpus=2), job(4, cpus=1), job(5, BOB)]
    state = state_of([node("a")], busy(9, "a", 4), *jobs)
    assert sorted(plan(state, LAUNCHPAD, NOW).entries) == [1, 2, 5]
    assert reason(state, 3, LAUNCHPAD).startswith("Its owner's earlier jobs fill the 8 CPU slots")


def test_launchpad_lets_a_wider_job_enter_alone():
    full = [node("a", 16)], busy(9, "a", 16)
    assert plan(state_of(*full, job(1, cpus=12), job(2, cpus=1)), LAUNCHPAD, NOW).entries == [1]
    assert plan(state_of(*full, job(1, cpus=1), job(2, cpus=12)), LAUNCHPAD, NOW).entries == [1]


def test_launchpad_counts_only_time_in_the_idle_queue():
    old = job(1, since=NOW - 9999, entered_at=NOW - 60)
    state = state_of([node("a")], old, job(2, BOB, since=NOW - 120, entered_at=NOW - 120))
    assert started(state, LAUNCHPAD) == {2: "a"}


def test_launchpad_refills_the_idle_queue_within_a_pass_and_a_prospect_knows_it():
    jobs = [job(job_id) for job_id in range(1, 7)]
    state = state_of([node("a", 16)], *jobs)
    assert list(started(state, LAUNCHPAD)) == [1, 2, 3, 4]
    assert plan(state, LAUNCHPAD, NOW).entries == [5, 6]
    starting = [each for each in jobs if Prospect(state, LAUNCHPAD, NOW, each).starts_now(each)]
    assert starting == jobs[:4]


def test_a_job_that_cannot_run_takes_none_of_its_owners_idle_slots():
    jobs = job(1, cpus=8, not_before=NOW + 5), job(2, cpus=64), job(3)
    assert started(state_of([node("a", 8)], *jobs), LAUNCHPAD) == {3: "a"}


def test_a_job_that_passes_a_limit_by_itself_does_not_shut_its_owner_out_of_the_idle_queue():
    policy = replace(LAUNCHPAD, limits=(Limit((None, 6000, None, None), "user"),))
    state = state_of([node("a", 8)], job(1, cpus=8), job(2))
    assert started(state, policy) == {2: "a"}
    assert reason(state, 1, policy).startswith("By itself it passes the limit of 6 CPUs")


def test_a_job_enters_the_idle_queue_when_its_begin_time_comes():
    state = state_of([node("a")], job(1, not_before=NOW + 5))
    assert (started(state, LAUNCHPAD), started(state, LAUNCHPAD, NOW + 5)) == ({}, {1: "a"})
