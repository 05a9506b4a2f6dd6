"""Submissions that arrive together, which share their admission and much of their answer."""

import asyncio
from datetime import timedelta

from app.jobs.schemas import JobRequest
from app.web.batching import Batcher
from app.web.context import Unverified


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


def test_a_batch_goes_without_the_callers_that_do_not_come_back():
    batches = []

    async def call():
        batcher = Batcher(lambda batch: batches.append(batch) or batch, linger_s=0.001)
        return [await asyncio.gather(*map(batcher, each)) for each in ([1, 2, 3], [4])]

    assert asyncio.run(call()) == batches == [[1, 2, 3], [4]]
