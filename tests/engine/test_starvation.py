"""A hard job arrives among small ones that keep coming, faster than the site can run them."""

from dataclasses import replace
from random import Random

import pytest

from app.engine.changes import JobWaiting
from app.engine.model import Owner, Partition
from app.engine.rules import Limit
from app.policy.presets import PRESETS
from tests.engine.cases import NOW, node, shape
from tests.engine.runs import Run
from tests.engine.worlds import Arrival, World

SMALL_S = 100
MATLAB = {"licenses": {"matlab": 4}}
CAPPED = {"limits": (Limit((None, 6000, None, None), account="cfd"),)}
EVERY_NODE = {"tasks": 3, "min_nodes": 3, "max_nodes": 3}
CASES = {
    "wide": ({}, shape(4, **EVERY_NODE), {}),
    "exclusive": ({}, shape(exclusive=True, **EVERY_NODE), {}),
    "all gpus": ({}, shape(gpus_per_node=2, **EVERY_NODE), {"gpus_per_node": 1}),
    "limit": (CAPPED, shape(2, **EVERY_NODE), {}),
    "licences": (MATLAB, shape(licenses=(("matlab", 4),)), {"licenses": (("matlab", 1),)}),
    "limit, licences and width": (
        CAPPED | MATLAB,
        shape(2, licenses=(("matlab", 4),), **EVERY_NODE),
        {"licenses": (("matlab", 1),)},
    ),
    "overcommit": ({"patience_s": SMALL_S}, shape(4, **EVERY_NODE), {"gpus_per_node": 1}),
}


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("case", CASES)
def test_a_hard_job_starts_in_bounded_time_under_an_endless_stream_of_small_ones(case, preset):
    rules, hard, rival = CASES[case]
    random, arrivals, hard_id = Random(1), [], 15
    for job_id in range(1, 150):
        asked = shape(random.choice([1, 2, 2]), memory_mb=100, **random.choice([{}, *[rival] * 4]))
        owner = random.choice([Owner("bob", "cfd"), Owner("cy", "cfd"), Owner("di", "bio")])
        if job_id == hard_id:
            asked, owner = replace(hard, memory_mb=100), Owner("ann", "cfd")
        asked = replace(asked, time_limit_s=random.randint(SMALL_S // 2, SMALL_S))
        job = JobWaiting(job_id, asked, owner=owner, since=NOW + 5 * job_id)
        arrivals.append(Arrival(job, asked.time_limit_s - random.choice([0, 20])))
    nodes = [node(name, gpus=2) for name in "abc"]
    partitions = [Partition("main", overcommit=case == "overcommit")]
    run = Run(World(replace(PRESETS[preset], **rules), nodes, partitions, arrivals))
    for _ in run.plans():
        if hard_id in run.started_at:
            break
        assert run.now < run.jobs[hard_id].since + 5 * SMALL_S
    assert run.started_at[hard_id] > run.jobs[hard_id].since
