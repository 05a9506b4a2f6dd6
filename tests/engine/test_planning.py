import json
from collections import Counter
from copy import deepcopy
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from app.engine.changes import (
    JobRemoved,
    JobRunning,
    JobWaiting,
    NodeRemoved,
    NodeSet,
    PartitionSet,
)
from app.engine.model import Allocation, Free, Partition, Policy, Throttle
from app.engine.outlook import Blocker, Outlook, explain
from app.engine.placement import place
from app.engine.planning import plan
from tests.engine import cases
from tests.engine.cases import as_running, node, queue, repeatable, shape, state_of

NOW = 1000.0
FIFO = Policy(honours_nice=False)


def started(state, policy=None, now=NOW):
    starts = plan(state, policy or Policy(), now).starts
    return {start.job_id: "+".join(each.node for each in start.allocations) for start in starts}


def busy(name, cpus):
    return JobRunning(100, (Allocation(name, 1, cpus * 1000, 0),))


def test_jobs_start_in_order_whatever_their_shapes():
    assert started(state_of([node("a")], *queue(shape(2), shape(1), shape(2), shape(1)))) == {
        1: "a",
        2: "a",
    }


def test_a_small_job_does_not_take_the_room_that_a_big_one_is_waiting_for():
    big, small = shape(4), shape(1)
    planned = plan(state_of([node("a")], busy("a", 1), *queue(big, small)), Policy(), NOW)
    assert planned.starts == []
    assert planned.outlook.blockers == {
        big.key: Blocker("resources", 1),
        small.key: Blocker("priority", 1),
    }
    assert Outlook.from_json(json.loads(json.dumps(planned.outlook.to_json()))) == planned.outlook
    assert explain(planned.outlook, 2, 2, small, {1: "1_7"}).startswith("Job 1_7 is ahead of it")


def test_a_waiting_job_keeps_only_nodes_that_could_serve_it():
    nodes = [node("big", 16), node("small", 4)]
    for waiting in (
        shape(16),
        shape(8, tasks=2, max_nodes=2),
        shape(2, node_list=("big",)),
    ):
        assert started(state_of(nodes, busy("big", 15), *queue(waiting, shape(1)))) == {2: "small"}


def test_a_job_that_the_usable_nodes_cannot_serve_holds_nobody_up():
    pair = shape(tasks=2, min_nodes=2, max_nodes=2)
    state = state_of([node("a")], NodeSet(node("b"), usable=False), *queue(pair, shape(1)))
    assert started(state) == {2: "a"}
    assert plan(state, Policy(), NOW).outlook.blockers == {pair.key: Blocker("unavailable")}


def test_nice_counts_only_where_the_policy_says():
    state = state_of([node("a")], JobWaiting(1, shape(4), nice=5), JobWaiting(2, shape(4)))
    assert (started(state), started(state, FIFO)) == ({2: "a"}, {1: "a"})


def test_a_job_that_may_not_start_yet_keeps_nothing_and_says_when_to_wake():
    state = state_of([node("a")], JobWaiting(1, shape(4), not_before=2000), JobWaiting(2, shape(4)))
    assert (started(state), plan(state, Policy(), NOW).wake_at) == ({2: "a"}, 2000)
    assert (started(state, now=2000), plan(state, Policy(), 2000).wake_at) == ({1: "a"}, None)


def test_a_throttle_counts_running_tasks_and_lets_other_jobs_by():
    tasks = [JobWaiting(job_id, shape(), throttle=Throttle(1, 2)) for job_id in (2, 3)]
    first = JobRunning(1, (Allocation("a", 1, 1000, 2000),), array_id=1)
    assert started(state_of([node("a")], first, *tasks, JobWaiting(4, shape()))) == {2: "a", 4: "a"}


def test_a_job_starts_in_the_first_of_its_partitions_that_allows_its_time_and_has_room():
    nodes = [node("a"), node("b", partitions=frozenset({"side"}))]
    either = shape(4, partitions=("side", "main"), time_limit_s=120)
    state = state_of(nodes, *queue(either, either))
    assert started(state) == {1: "b", 2: "a"}
    state.apply(PartitionSet(Partition("side", max_time_s=60)))
    assert started(state) == {1: "a"}


@st.composite
def waiting_jobs(draw):
    kinds = draw(st.lists(cases.shapes(), min_size=1, max_size=4))
    throttle = Throttle(1, draw(st.integers(1, 2)))
    return [
        JobWaiting(
            job_id,
            draw(st.sampled_from(kinds)),
            nice=draw(st.sampled_from([0, 0, 1])),
            not_before=draw(st.sampled_from([None, None, None, NOW, NOW + 1])),
            throttle=draw(st.sampled_from([None, None, throttle])),
        )
        for job_id in range(1, draw(st.integers(2, 10)))
    ]


@repeatable
@given(cases.pools(), waiting_jobs())
def test_a_plan_changes_nothing_gives_nothing_twice_and_lets_no_job_overtake(nodes, jobs):
    state = state_of(nodes, *jobs)
    before = deepcopy(state)
    planned = plan(state, Policy(), NOW)
    assert state == before
    assert plan(state, Policy(), NOW) == planned

    starts = {start.job_id: start for start in planned.starts}
    assert len(starts) == len(planned.starts)
    free, claimed, running = dict(state.free), set(), Counter()
    for job in sorted(jobs, key=lambda job: (job.nice, job.job_id)):
        suited = [host for host in nodes if host.gpus or not job.shape.wants_gpus]
        throttled = job.throttle and running[job.throttle] == job.throttle.limit
        if throttled or (job.not_before or NOW) > NOW:
            assert job.job_id not in starts
        elif job.job_id in starts:
            running[job.throttle] += 1
            for each in starts[job.job_id].allocations:
                assert each.node not in claimed
                assert free[each.node].holds(each)
                free[each.node] = free[each.node].less(each)
        else:
            kept = _kept_for_those_ahead(job, jobs, nodes)
            unkept = [host for host in suited if host.name not in kept]
            assert place(job.shape, unkept, lambda host: free[host.name]) is None
            assert job.shape.key in planned.outlook.blockers
            claimed |= _could_run_on(job.shape, suited)


def _could_run_on(asked, nodes):
    """The nodes that the job would get on an idle cluster, whichever it looked at first."""
    turns = [nodes[first:] + nodes[:first] for first in range(len(nodes))]
    return {each.node for pool in turns for each in place(asked, pool, Free.all_of) or ()}


def _kept_for_those_ahead(job, jobs, nodes):
    ahead = [each for each in jobs if (each.nice, each.job_id) < (job.nice, job.job_id)]
    return plan(state_of(nodes, *ahead), Policy(), NOW).outlook.kept_nodes


@repeatable
@given(cases.pools(), waiting_jobs(), st.data())
def test_a_state_that_followed_every_change_equals_one_rebuilt_from_the_last(nodes, jobs, data):
    state = state_of(nodes, *jobs)
    node_levels = {host.name: NodeSet(host) for host in nodes}
    job_levels = {job.job_id: job for job in jobs}
    for _ in range(6):
        for start in plan(state, Policy(), NOW).starts:
            throttle = job_levels[start.job_id].throttle
            job_levels[start.job_id] = as_running(start, throttle and throttle.array_id)
            state.apply(job_levels[start.job_id])
        host, job = data.draw(st.sampled_from(nodes)), data.draw(st.sampled_from(jobs))
        resized = NodeSet(replace(host, millicpus=2000, gpus=1))
        node_levels[host.name] = data.draw(
            st.sampled_from([NodeSet(host), NodeSet(host, False), resized, NodeRemoved(host.name)])
        )
        job_levels[job.job_id] = data.draw(
            st.sampled_from([JobRemoved(job.job_id), job, job_levels[job.job_id]])
        )
        state.apply(node_levels[host.name])
        state.apply(job_levels[job.job_id])

    rebuilt = state_of(
        [], *data.draw(st.permutations([*node_levels.values(), *job_levels.values()]))
    )
    assert rebuilt == state
    assert plan(rebuilt, Policy(), NOW) == plan(state, Policy(), NOW)
