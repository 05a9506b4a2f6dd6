from dataclasses import replace

import pytest

from app.engine.changes import AccountSet, JobWaiting
from app.engine.model import Account, Owner, Throttle
from app.engine.planning import plan
from app.engine.rules import Limit, Service
from tests.engine.cases import (
    EASY,
    FAIRSHARE,
    FCFS,
    NOW,
    booked,
    busy,
    node,
    reason,
    shape,
    started,
    state_of,
)

ANN, BOB, CY = Owner("ann", "cfd"), Owner("bob", "cfd"), Owner("cy", "bio", "rush")
TREE = [AccountSet(Account(name, ("science",))) for name in ("cfd", "bio")]
BIG = node("a", 64, 64000, gpus=8, partitions=frozenset({"main", "side"}))
ONE_JOB = (1, None, None, None)


def job(job_id, owner=ANN, cpus=1, limit_s=60, **fields):
    return JobWaiting(job_id, shape(cpus, time_limit_s=limit_s, **fields), owner=owner)


def limited(*limits, policy=FAIRSHARE):
    return replace(policy, limits=limits, qos={"rush": Service()})


@pytest.mark.parametrize(
    ("caps", "words"),
    [
        ((3, None, None, None), "3 running jobs"),
        ((None, 6000, None, None), "6 CPUs"),
        ((None, None, 6144, None), "6 GB of memory"),
        ((None, None, None, 3), "3 GPUs"),
    ],
)
def test_a_limit_counts_running_and_starting_jobs_and_lets_other_users_by(caps, words):
    running = busy(9, "a", 2, 500, memory_mb=2048, gpus=(0,), owner=ANN)
    owners = enumerate([ANN, ANN, ANN, BOB], 1)
    jobs = [job(job_id, owner, 2, memory_mb=2048, gpus_per_node=1) for job_id, owner in owners]
    state, policy = state_of([BIG], running, *jobs), limited(Limit(caps, "user"), policy=FCFS)
    assert list(started(state, policy)) == [1, 2, 4]
    assert reason(state, 3, policy) == (
        f"It would pass the limit of {words} for each user, so it waits for jobs 1, 2 and 9 to end."
    )


@pytest.mark.parametrize(
    ("limit", "starting"),
    [
        (Limit(ONE_JOB), [1]),
        (Limit(ONE_JOB, each="user"), [1, 3, 4]),
        (Limit(ONE_JOB, each="account"), [1, 4]),
        (Limit(ONE_JOB, user="ann"), [1, 3, 4, 5]),
        (Limit(ONE_JOB, account="cfd"), [1, 4, 5]),
        (Limit(ONE_JOB, account="science"), [1]),
        (Limit(ONE_JOB, partition="side"), [1, 2, 4, 5]),
        (Limit(ONE_JOB, qos="rush"), [1, 2, 3, 4]),
    ],
)
def test_a_limit_covers_only_the_jobs_that_it_names(limit, starting):
    side = {"partitions": ("side",)}
    jobs = job(1), job(2, **side), job(3, BOB, **side), job(4, CY), job(5, CY)
    assert list(started(state_of([BIG], *TREE, *jobs), limited(limit))) == starting


def test_a_job_at_its_limit_in_one_partition_starts_in_another():
    state = state_of([BIG], *(job(job_id, partitions=("side", "main")) for job_id in (1, 2)))
    starts = plan(state, limited(Limit(ONE_JOB, partition="side")), NOW).starts
    assert [each.partition for each in starts] == ["side", "main"]


def test_small_jobs_do_not_take_bit_by_bit_what_a_larger_one_waits_for():
    policy = limited(Limit((None, 4000, None, None), "user"))
    state = state_of([BIG], busy(9, "a", 1, 100, owner=ANN), job(1, cpus=4), job(2))
    assert started(state, policy) == {}


def test_a_job_that_passes_a_limit_by_itself_is_told_so_and_holds_nobody_up():
    policy, state = (
        limited(Limit((None, 4000, None, None))),
        state_of([BIG], job(1, cpus=5), job(2)),
    )
    assert started(state, policy) == {2: "a"}
    assert reason(state, 1, policy) == (
        "By itself it passes the limit of 4 CPUs for the whole site, so it must ask for less."
    )


@pytest.mark.parametrize("limit_s", [50, None])
def test_backfill_does_not_take_the_share_of_a_limit_that_a_reserved_job_needs(limit_s):
    """At its limit the first job would lose its nodes to others, even if only for a while."""
    policy = limited(Limit((None, 4000, None, None), "user"), policy=EASY)
    running = busy(9, "a", 1, 100 if limit_s else 1e12, owner=BOB)
    jobs = job(1, cpus=4), job(2, limit_s=limit_s), job(3, BOB, limit_s=50)
    state = state_of([node("a"), node("b", 1)], running, *jobs)
    assert list(started(state, policy)) == [3]
    assert reason(state, 2, policy).endswith("so it waits for job 1 to end.")


def test_a_range_of_nodes_takes_no_more_than_its_limit_leaves():
    state = state_of(map(node, "abcd"), job(1, tasks=None, min_nodes=2, max_nodes=4))
    assert started(state, limited(Limit((None, 3000, None, None)))) == {1: "a+b+c"}


def test_a_job_goes_to_the_nodes_on_which_it_keeps_within_its_limit():
    nodes = [node("fat", 2, 64000), node("lean", 8, 8000)]
    policy = limited(Limit((None, None, 4000, None), "user"))
    assert started(state_of(nodes, job(1)), policy) == {1: "lean"}
    state = state_of(nodes, busy(8, "fat", 2, 10), busy(9, "lean", 8, 100), job(1))
    assert booked(state, policy) == {1: 100}


def test_a_job_waits_for_few_nodes_where_many_would_pass_its_limit():
    running = [busy(10 + n, name, 3, 100) for n, name in enumerate("abcd")]
    state = state_of(map(node, "abcd"), *running, job(1, tasks=4, max_nodes=4, memory_mb=3000))
    assert booked(state, limited(Limit((None, None, 4000, None), "user"))) == {1: 100}


def test_licences_are_counted_across_users_and_nodes():
    two = {"licenses": (("matlab", 2),)}
    running = busy(9, "a", 1, 100, licenses=(("matlab", 1),))
    state = state_of([BIG], running, job(1, **two), job(2, BOB, **two), job(3))
    policy = replace(FAIRSHARE, licenses={"matlab": 4})
    assert list(started(state, policy)) == [1, 3]
    assert reason(state, 2, policy) == (
        "Too few matlab licences are free, so it waits for jobs 1 and 9 to end."
    )
    assert plan(state, policy, NOW).outlook.turns[2].start == NOW + 60
    assert reason(state, 1) == "The site no longer has as many matlab licences as it asks for."


def test_a_throttle_counts_running_tasks_and_lets_other_jobs_by():
    tasks = [JobWaiting(job_id, shape(), throttle=Throttle(1, 2)) for job_id in (2, 3)]
    state = state_of([BIG], busy(1, "a", 1, array_id=1), *tasks, job(4))
    assert list(started(state, FCFS)) == [2, 4]
    assert reason(state, 3).startswith("Its array already has as many tasks running")


@pytest.mark.parametrize(
    ("terms", "starting"),
    [
        (Service(allow=frozenset({"bio"})), [2]),
        (Service(allow=frozenset({"science"})), [1, 2]),
        (Service(allow=frozenset({"science"}), deny=frozenset({"cfd"})), [2]),
        (Service(deny=frozenset({"science"})), []),
    ],
)
def test_partitions_and_qos_allow_or_deny_an_account_and_those_below_it(terms, starting):
    state = state_of([BIG], *TREE, job(1), job(2, Owner("cy", "bio")))
    for policy, subject in (
        (replace(FCFS, partitions={"main": terms}), "partition main"),
        (replace(FCFS, qos={"normal": terms}), "QOS normal"),
    ):
        assert list(started(state, policy)) == starting
        assert 1 in starting or reason(state, 1, policy) == f"Its account may not use {subject}."


def test_the_jobs_of_a_suspended_or_expired_account_do_not_start():
    accounts = Account("cfd", suspended=True), Account("bio", expires_at=NOW)
    state = state_of([BIG], *map(AccountSet, accounts), job(1), job(2, Owner("cy", "bio")))
    assert (started(state, now=NOW - 1), started(state)) == ({2: "a"}, {})
    assert reason(state, 1) == "Account cfd is suspended, so its jobs do not start."
    assert reason(state, 2) == "Account bio expired at +0 s, so its jobs do not start."


def test_a_job_does_not_start_under_a_qos_that_is_gone_or_now_allows_less_time():
    state = state_of([BIG], job(1, CY))
    assert reason(state, 1).startswith("The site no longer has QOS rush")
    shorter = replace(FAIRSHARE, qos={"rush": Service(max_time_s=59)})
    assert reason(state, 1, shorter) == "It asks for more time than QOS rush allows."
