import json
from dataclasses import replace

import pytest

from app.engine.blockers import Blocker, sentence
from app.engine.changes import JobRunning, JobWaiting
from app.engine.model import Allocation, Owner
from app.engine.outlook import FORECAST_DEPTH, Outlook
from app.engine.planning import plan
from app.engine.prospect import Prospect
from app.engine.rules import Limit
from tests.engine.cases import (
    EASY,
    FAIRSHARE,
    FCFS,
    NOW,
    busy,
    node,
    queue,
    reason,
    shape,
    state_of,
)

WHOLE, SMALL = shape(4, time_limit_s=3600), shape(1, time_limit_s=36000)


def crowded(*shapes):
    return state_of([node("a")], busy(8, "a", 1, 8000), busy(9, "a", 2, 500), *queue(*shapes))


def test_each_job_is_told_which_jobs_it_waits_for():
    state = crowded(WHOLE, WHOLE, SMALL)
    assert [reason(state, job_id) for job_id in (1, 2, 3)] == [
        "Waiting for jobs 8 and 9 to free enough CPUs in main.",
        "Job 1 is ahead of it for the same nodes in main.",
        "There is room for it, but starting now would delay job 1, which is ahead of it and has "
        "those nodes reserved.",
    ]


def test_a_sentence_calls_jobs_by_their_labels():
    said = sentence(Blocker("ahead", jobs=(1, 2)), WHOLE, {1: "1_7"}, str)
    assert said == "Jobs 1_7 and 2 are ahead of it for the same nodes in main."


@pytest.mark.parametrize(("policy", "reserved"), [(FCFS, 0), (EASY, 1), (FAIRSHARE, 3)])
def test_jobs_get_estimates_whether_or_not_they_are_reserved(policy, reserved):
    turns = plan(crowded(WHOLE, WHOLE, WHOLE), policy, NOW).outlook.turns
    assert [each.start - NOW for each in turns.values()] == [8000, 11600, 15200]
    assert sum(each.reserved for each in turns.values()) == reserved


def test_there_is_no_estimate_behind_a_job_without_a_time_limit():
    state = state_of([node("a")], busy(9, "a", 4), *queue(WHOLE))
    assert plan(state, FAIRSHARE, NOW).outlook.turns[1].start is None


def test_jobs_beyond_the_forecast_still_get_a_reason_and_on_request_an_estimate():
    count = 1200
    jobs = [JobWaiting(job_id, WHOLE) for job_id in range(10, 10 + count)]
    capped = JobWaiting(5000, SMALL, owner=Owner("bob"))
    state = state_of([node("a")], busy(9, "a", 4, 100), *jobs, capped)
    policy = replace(EASY, limits=(Limit((0, None, None, None), user="bob"),))
    outlook = plan(state, policy, NOW).outlook
    assert len(outlook.turns) == FORECAST_DEPTH
    assert outlook.turn_of(jobs[-1]).blocker.kind == "queue"
    assert outlook.turn_of(capped).blocker.kind == "over_limit"
    assert outlook.turn_of(JobWaiting(5001, WHOLE)).blocker.kind == "next_pass"
    prospect = Prospect(state, policy, NOW, jobs[-1])
    assert (prospect.place, prospect.turn(jobs[-1]).start) == (count, NOW + 100 + 1199 * 3600)


def test_an_outlook_survives_being_stored():
    policy = replace(FAIRSHARE, limits=(Limit((2, None, None, None)),))
    outlook = plan(crowded(WHOLE, SMALL), policy, NOW).outlook
    assert outlook.blockers
    assert Outlook.from_json(json.loads(json.dumps(outlook.to_json()))) == outlook


def test_a_job_is_told_the_longest_round_time_with_which_it_would_start_now():
    state = crowded(WHOLE, SMALL)
    assert Prospect(state, EASY, NOW, state.waiting[2]).longest_now_s() == 7200
    assert Prospect(state, EASY, NOW, state.waiting[1]).longest_now_s() is None
    assert Prospect(state, FCFS, NOW, state.waiting[2]).longest_now_s() is None


def test_a_job_that_is_not_yet_submitted_has_prospects_too():
    state, new = crowded(WHOLE), JobWaiting(50, WHOLE, since=NOW)
    prospect = Prospect(state, FAIRSHARE, NOW, new)
    assert (prospect.place, prospect.turn(new).start) == (2, NOW + 11600)
    assert prospect.starts_now(replace(new, shape=shape(time_limit_s=60)))


def test_a_job_is_told_which_resource_is_short():
    host = node("a", gpus=2)
    running = JobRunning(9, (Allocation("a", 1, 1000, 6000, (0,)),), ends_at=1e6)
    for asked, short in (
        (shape(1, memory_mb=3000), "memory"),
        (shape(1, gpus_per_node=2), "GPUs"),
        (shape(4, gpus_per_node=2), "CPUs, memory and GPUs"),
    ):
        state = state_of([host], running, *queue(asked))
        assert reason(state, 1) == f"Waiting for job 9 to free enough {short} in main."
