from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from app.engine.changes import JobRemoved, JobRunning, NodeRemoved, NodeSet
from app.engine.planning import plan
from tests.engine import cases
from tests.engine.cases import FAIRSHARE, NOW, queue, repeatable, state_of


@settings(repeatable, max_examples=60)
@given(cases.pools(), st.lists(cases.shapes(), min_size=2, max_size=6), st.data())
def test_a_state_whose_nodes_came_went_and_changed_equals_one_rebuilt(nodes, shapes, data):
    jobs = queue(*(replace(each, time_limit_s=60) for each in shapes))
    state = state_of(nodes, *jobs)
    node_levels = {host.name: NodeSet(host) for host in nodes}
    job_levels = {job.job_id: job for job in jobs}
    for turn in range(6):
        planned = plan(state, FAIRSHARE, NOW)
        assert planned.faults == {}
        for start in planned.starts:
            job_levels[start.job_id] = JobRunning(
                start.job_id, start.allocations, ends_at=NOW + turn
            )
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

    levels = data.draw(st.permutations([*node_levels.values(), *job_levels.values()]))
    rebuilt = state_of([], *levels)
    assert rebuilt == state
    assert plan(rebuilt, FAIRSHARE, NOW) == plan(state, FAIRSHARE, NOW)
