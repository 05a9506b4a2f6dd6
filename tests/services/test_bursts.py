"""Requests that arrive together, and share a transaction and much of its work."""

import asyncio
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta

import pytest

from app.api.express import ExpressLane
from app.jobs.schemas import JobRequest
from app.platform.wakeups import agent_topic
from app.protocol import REPORT_PATH, WATCH_PATH, Watch
from app.web.batching import Batcher
from app.web.context import Unverified
from tests.support.cluster import Agent
from tests.support.in_process import client_of


def burst(cluster, *requests):
    batch = [Unverified(user.token, JobRequest(**fields), None) for user, fields in requests]
    return cluster.app.state.context._submit(batch)


def test_each_gets_its_own_job_and_an_answer_that_matches_it(cluster, owner):
    kinds = [{}, {"name": "named"}, {"array": "3-4"}, {"hold": True}, {"comment": "private"}]
    users = [owner, cluster.as_user("outsider")] * 2
    asked = [(user, kind) for user in users for kind in kinds]
    requests = [(user, {"script": f"echo {n}", **kind}) for n, (user, kind) in enumerate(asked)]
    for _ in range(2):
        for (user, fields), job in zip(requests, burst(cluster, *requests), strict=True):
            assert job.model_dump(mode="json") == user.job(job.id)
            assert user.get(f"/jobs/{job.id}/script").endswith(fields["script"])


def test_a_change_of_members_holds_from_the_next_batch(cluster, owner, admin):
    twice = [(owner, {"script": "true", "account": "lab"})] * 2
    assert [job.state for job in burst(cluster, *twice)] == ["pending"] * 2
    admin.patch("/accounts/lab", members=["admin"])
    assert [refusal.status for refusal in burst(cluster, *twice)] == [403] * 2


def test_a_dependency_is_looked_up_afresh(cluster, owner):
    both = [(owner, {"script": "true"}), (owner, {"script": "true", "dependency": "afterok:1"})]
    warnings = [burst(cluster, *both)[1].warnings for _ in range(2)]
    assert ["no job 1" in str(each) for each in warnings] == [True, False]


def test_an_account_expires_in_the_middle_of_one(cluster, owner, admin):
    expiry = cluster.clock.now + timedelta(seconds=1)
    admin.patch("/accounts/lab", expires_at=expiry.isoformat())
    twice = [(owner, {"script": "true"})] * 2
    assert [job.state for job in burst(cluster, *twice)] == ["pending"] * 2
    cluster.clock.now = expiry
    assert [refusal.status for refusal in burst(cluster, *twice)] == [403] * 2


def test_agents_that_watch_together_each_get_their_own_orders(cluster, admin):
    for partition in ("cpu", "local", "gpu"):
        admin.submit(partition=partition, time_limit_s=60)
    cluster.schedule()
    context, agents = cluster.app.state.context, (cluster.mock, cluster.local)
    secrets = [each.headers["Authorization"].split()[1] for each in agents]
    mock, stranger, local = context._find_agents([secrets[0], "unknown", secrets[1]])
    alone = [each.watch() for each in agents]
    assert (stranger, [len(each.orders) for each in alone]) == (None, [2, 1])
    behind, level = Watch(alone[0].epoch), Watch(alone[0].epoch, alone[0].revision)
    asked = [(mock, Watch()), (local, Watch()), (mock, behind), (mock, level)]
    without = replace(alone[0], census=None)
    assert context._answer_watches(asked) == [*alone, without, replace(without, orders=[])]


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        (WATCH_PATH, {"wait_s": 0}, 200),
        (WATCH_PATH, {"wait_s": 0, "revision": 2**60}, 422),
        (WATCH_PATH, {"wait_s": "soon"}, 422),
        (REPORT_PATH, {"boot_id": "a"}, 204),
        (REPORT_PATH, {"boot_id": "a\n"}, 422),
        (REPORT_PATH, {"boot_id": "a", "boots": [0] * 2001}, 413),
    ],
)
def test_an_agent_gets_the_same_answer_by_the_short_cut(cluster, owner, path, body, status):
    owner.submit(time_limit_s=60)
    cluster.schedule()
    for headers in (cluster.mock.headers, {"Authorization": "Bearer unknown"}):
        quick, slow = (cluster.http.post(path + q, json=body, headers=headers) for q in ("", "?a"))
        assert quick.status_code == (status if headers is cluster.mock.headers else 401)
        assert (quick.status_code, quick.content) == (slow.status_code, slow.content)


def test_an_agents_sound_requests_need_no_framework(cluster):
    http = client_of(ExpressLane(None, lambda: cluster.app.state.context))
    agent = Agent(http, cluster.mock.headers["Authorization"].split()[1], cluster.clock)
    assert agent.turn()


def test_callers_gather_while_a_batcher_rests():
    batches = []

    async def call():
        batcher = Batcher(lambda batch: batches.append(batch) or batch, rest_s=lambda: 0.05)

        async def later(turns):
            for _ in range(turns):
                await asyncio.sleep(0)
            await batcher(turns)

        await batcher(0)
        await asyncio.gather(*map(later, (1, 4, 7)))

    asyncio.run(call())
    assert batches == [[0], [1, 4, 7]]


def test_only_a_crowd_of_agents_is_given_rests(cluster):
    context, rests_s = cluster.app.state.context, {}
    with ExitStack() as listening:
        for count in range(1, 1001):
            listening.enter_context(context.listeners.listen(agent_topic(count)))
            rests_s[count] = context._agents_rest_s()
    assert [rests_s[count] for count in (99, 200, 1000)] == [0, 0.02, 0.05]


def test_a_batcher_that_is_behind_takes_no_rest():
    async def call():
        batcher = Batcher(list, rest_s=lambda: 3600)
        return await asyncio.gather(*map(batcher, range(300)))

    assert asyncio.run(call()) == [*range(300)]


def test_a_batch_goes_without_the_callers_that_do_not_come_back():
    batches = []

    async def call():
        batcher = Batcher(lambda batch: batches.append(batch) or batch, linger_s=0.001)
        return [await asyncio.gather(*map(batcher, each)) for each in ([1, 2, 3], [4])]

    assert asyncio.run(call()) == batches == [[1, 2, 3], [4]]
