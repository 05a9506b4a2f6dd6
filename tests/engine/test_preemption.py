from dataclasses import replace

import pytest

from app.engine.changes import JobRemoved, JobWaiting, PartitionSet
from app.engine.model import Owner, Partition
from app.engine.planning import plan
from app.engine.rules import Limit, Service
from tests.engine.cases import FAIRSHARE, NOW, booked, busy, node, reason, shape, started, state_of

LOW, NORMAL, HIGH = (Owner("ann", "cfd", qos) for qos in ("low", "normal", "high"))
QOS = {"low": Service(preemptible=True), "high": Service(preempts=frozenset({"normal"}))}
POLICY = replace(FAIRSHARE, qos=QOS, grace_s=120)


def job(job_id, cpus=4, owner=NORMAL, limit_s=600, **fields):
    return JobWaiting(job_id, shape(cpus, time_limit_s=limit_s, **fields), owner=owner)


def running(job_id, name, cpus, unsaved_s=100, left_s=9999, owner=LOW, **fields):
    return busy(job_id, name, cpus, left_s, owner=owner, saved_at=NOW - unsaved_s, **fields)


def victims(state, policy=POLICY, now=NOW):
    planned = plan(state, policy, now)
    assert not planned.faults
    return dict(planned.preemptions)


def test_the_victim_is_the_job_that_loses_least_work():
    there = running(7, "a", 4, 500), running(8, "b", 4, 50), running(9, "c", 4, 200)
    state = state_of(map(node, "abc"), *there, job(1))
    assert (victims(state), booked(state, POLICY)) == ({8: 1}, {1: 120})
    assert reason(state, 1, POLICY) == "It starts once job 8 has stopped to make room for it."


def test_one_larger_job_goes_if_it_loses_less_than_several_small_ones():
    small = [running(job_id, "a", 1, 150) for job_id in (7, 8)]
    assert victims(state_of([node("a")], *small, running(9, "a", 2, 100), job(1, 2))) == {9: 1}


def test_no_more_jobs_go_than_must():
    there = [running(10 + n, "a", 1, 10 * n) for n in range(1, 4)]
    assert victims(state_of([node("a")], *there, job(1, 3))) == {11: 1, 12: 1}


def test_a_job_on_several_nodes_uses_free_ones_and_clears_the_cheapest_of_the_rest():
    pair = job(1, tasks=2, min_nodes=2, max_nodes=2)
    state = state_of(map(node, "abc"), running(8, "a", 4, 500), running(9, "b", 4, 50), pair)
    assert victims(state) == {9: 1}


def test_nobody_goes_if_that_would_not_be_enough_or_room_comes_as_soon_anyway():
    assert victims(state_of([node("a")], running(9, "a", 3), busy(8, "a", 1), job(1))) == {}
    soon = busy(8, "b", 4, 120)
    assert victims(state_of(map(node, "ab"), running(9, "a", 4), soon, job(1))) == {}


def test_nobody_goes_for_a_job_that_is_at_its_limit():
    policy = replace(POLICY, limits=(Limit((1, None, None, None), qos="normal"),))
    there = running(8, "a", 4), running(9, "b", 4, owner=NORMAL)
    assert victims(state_of(map(node, "ab"), *there, job(1)), policy) == {}


@pytest.mark.parametrize(
    ("owner", "victim", "requeue", "goes"),
    [
        (HIGH, NORMAL, True, True),
        (HIGH, NORMAL, False, False),
        (NORMAL, LOW, False, True),
        (NORMAL, NORMAL, True, False),
        (NORMAL, HIGH, True, False),
        (LOW, LOW, True, False),
    ],
)
def test_a_job_preempts_only_those_that_the_policy_puts_below_it(owner, victim, requeue, goes):
    there = running(9, "a", 4, owner=victim, requeue=requeue)
    assert bool(victims(state_of([node("a")], there, job(1, owner=owner)))) == goes


def test_the_jobs_of_a_preemptible_partition_make_way_for_those_of_another():
    policy = replace(FAIRSHARE, partitions={"side": Service(preemptible=True)})
    there = running(9, "a", 4, owner=NORMAL, partition="side")
    assert victims(state_of([node("a")], there, job(1)), policy) == {9: 1}


def test_during_the_grace_time_nobody_else_goes_and_afterwards_the_victim_does_not_come_back():
    first, second = running(7, "a", 2, 10), running(8, "a", 2, 10)
    state = state_of(map(node, "ab"), first, second, running(9, "b", 4, 500), job(1))
    assert victims(state) == {7: 1, 8: 1}
    for each in first, second:
        state.apply(replace(each, stopping=True, ends_at=NOW + 120))
    state.apply(running(9, "b", 4, unsaved_s=0))
    assert victims(state, now=NOW + 10) == {}
    state.apply(replace(job(7, 2, LOW), since=-9999))
    assert (victims(state, now=NOW + 60), started(state, POLICY, NOW + 60)) == ({}, {})
    assert victims(state, now=NOW + 125) == {}, "nor when a victim is late to stop"
    state.apply(JobRemoved(8))
    assert started(state, POLICY, NOW + 130) == {1: "a"}


@pytest.mark.parametrize("count", [2, 20])
def test_the_room_that_one_victim_leaves_serves_every_job_that_fits_in_it(count):
    nodes = [node(f"n{number}") for number in range(count)]
    there = [running(100 + n, host.name, 4, 100 + n) for n, host in enumerate(nodes)]
    state = state_of(nodes, *there, job(1, 2), job(2, 2))
    assert (victims(state), booked(state, POLICY)) == ({100: 1}, {1: 120, 2: 120})


def test_a_job_that_one_pass_has_already_told_to_stop_costs_nothing_more():
    there = running(7, "a", 3, 100), running(8, "a", 1, 330), running(9, "b", 2, 200)
    state = state_of([node("a"), node("b", 2)], *there, job(1, 2), job(2, 2))
    assert victims(state) == {7: 1, 8: 2}


def test_a_job_that_has_not_checkpointed_lately_is_spared_where_cpus_are_overcommitted():
    def goes(unsaved_s, *site, policy=POLICY):
        state = state_of([node("a")], *site, running(9, "a", 4, unsaved_s), job(1))
        return bool(victims(state, policy))

    boinc = PartitionSet(Partition("main", overcommit=True))
    assert (goes(900, boinc), goes(901, boinc), goes(901)) == (True, False, True)
    sparing = replace(POLICY, partitions={"main": Service(spares_unsaved_work=True)})
    assert not goes(901, policy=sparing)
