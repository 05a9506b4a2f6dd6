from dataclasses import replace

import pytest

from app.engine.changes import JobWaiting, PartitionSet, ScoresSet
from app.engine.model import Owner, Partition
from tests.engine.cases import (
    FAIRSHARE,
    FCFS,
    NOW,
    booked,
    busy,
    node,
    queue,
    shape,
    started,
    state_of,
)

BOINC = PartitionSet(Partition("main", overcommit=True))
PRESETS = pytest.mark.parametrize("policy", [FAIRSHARE, FCFS], ids=["fairshare", "fcfs"])


def job(job_id, cpus=1, gpus=0, limit_s=600, memory_mb=100, **fields):
    asked = shape(cpus, gpus_per_node=gpus, time_limit_s=limit_s, memory_mb=memory_mb)
    return JobWaiting(job_id, asked, **{"since": NOW} | fields)


@PRESETS
def test_a_gpu_job_joins_a_full_cpu_only_with_the_option(policy):
    jobs = job(1), job(2), job(3, 0.5, gpus=1)
    host = [node("a", 1, gpus=1)]
    assert list(started(state_of(host, BOINC, *jobs), policy)) == [1, 3]
    assert list(started(state_of(host, *jobs), policy)) == [1]


def test_a_job_without_gpus_starts_while_any_cpu_is_unused():
    state = state_of([node("a", 2)], BOINC, job(1, 1.5), job(2), job(3, 0.1))
    assert list(started(state)) == [1, 2]


def test_memory_and_gpus_are_never_overcommitted():
    jobs = job(1, 0.5, gpus=2, memory_mb=5000), job(2, 0.5, gpus=1), job(3, 0.5, memory_mb=5000)
    assert list(started(state_of([node("a", gpus=2)], BOINC, *jobs))) == [1]


@pytest.mark.parametrize(("ratio", "count"), [(1, 2), (1.5, 3), (2, 4)])
def test_cpu_demand_stops_at_the_set_bound(ratio, count):
    state = state_of([node("a", 2, gpus=8)], BOINC, *(job(n, gpus=1) for n in range(1, 9)))
    assert len(started(state, replace(FAIRSHARE, cpu_overcommit=ratio))) == count


def test_an_exclusive_job_shares_with_nobody():
    jobs = queue(shape(exclusive=True, memory_mb=100), shape(gpus_per_node=1, memory_mb=100))
    assert list(started(state_of([node("a", gpus=1)], BOINC, *jobs))) == [1]


@PRESETS
def test_a_job_in_danger_of_its_deadline_goes_first_and_then_the_better_standing(policy):
    scores = ScoresSet({("cfd", ""): 0.1, ("bio", ""): 0.9})
    low, high = Owner("ann", "cfd"), Owner("bob", "bio")

    def first(spare_s, *site):
        jobs = job(1, owner=low, deadline=NOW + 600 + spare_s), job(2, owner=high)
        return list(started(state_of([node("a", 1)], *site, scores, *jobs), policy))

    assert (first(3600, BOINC), first(3601, BOINC)) == ([1], [2])
    assert first(-600, BOINC) == [2], "a deadline that has passed can no longer be saved"


def test_a_deadline_is_in_danger_if_one_long_job_going_first_would_miss_it():
    jobs = job(1, limit_s=86400), job(2, deadline=NOW + 80000)
    assert list(started(state_of([node("a", 1)], BOINC, *jobs))) == [2]
    assert list(started(state_of([node("a", 1)], *jobs))) == [1]


@PRESETS
def test_gpu_jobs_keep_a_reserved_job_waiting_only_until_its_patience_runs_out(policy):
    def starting(waited_s):
        jobs = job(1, since=NOW - waited_s), job(2, gpus=1)
        state = state_of([node("a", 1, gpus=1)], BOINC, busy(9, "a", 1, 100), *jobs)
        return list(started(state, policy))

    assert (starting(3599), starting(3600)) == ([2], [])


def test_a_job_without_gpus_never_overcommits_the_cpus_that_a_reserved_job_needs():
    running = busy(9, "a", 1.5, 100, memory_mb=7000)
    state = state_of([node("a", 2)], BOINC, running, job(1, 1.5, memory_mb=5000), job(2, 2))
    assert (started(state), booked(state)[1]) == ({}, 100)
