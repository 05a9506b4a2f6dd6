"""Preemption by requeue, from the order that an agent gets to the job's next start."""

import pytest

from app.protocol import AttemptFact
from tests.services.scenes import adopt, at, order_for, states

HOUR = 3600
NODE = {"cpus_per_task": 4, "time_limit_s": 10 * HOUR}


@pytest.fixture(autouse=True)
def policy(admin):
    levels = {"spare": {"preemptible": True}, "urgent": {"preempts": ["normal"]}}
    adopt(admin, qos=levels, preemption={"signal": "USR1", "grace_s": 60})


def test_the_job_that_loses_least_is_warned_requeued_after_its_grace_and_run_again(cluster, owner):
    older = owner.submit(qos="spare", **NODE)
    assert "it gets 1 min to stop and is requeued" in older["warnings"][0]
    cluster.advance(600)
    newer = owner.submit(qos="spare", **NODE)
    cluster.advance(600)
    job = owner.submit(cpus_per_task=4, time_limit_s=HOUR)
    order = order_for(cluster, newer)
    assert (order.stop, order.warning, order.grace_s) == (True, "USR1", 60)
    cluster.advance(59)
    assert states(owner, older, newer, job) == ["running", "running", "pending"]
    assert (
        owner.job(newer)["reason"]
        == "Preempted for job 3. It was sent USR1, and has 1 min to stop."
    )
    assert owner.job(job)["reason"] == "It starts once job 2 has stopped to make room for it."
    cluster.advance(1)
    assert states(owner, older, newer, job) == ["running", "pending", "running"]
    cluster.advance(HOUR)
    tries = owner.items("/jobs/2/attempts")
    assert [(each["outcome"], each["started_at"]) for each in tries] == [
        ("preempted", at(600)),
        (None, at(1260 + HOUR)),
    ]
    assert owner.get("/jobs/2/usage")["cpu_seconds"] == 4 * 660


@pytest.mark.parametrize("through", ["rest", "agent"])
def test_a_fresh_checkpoint_makes_a_job_the_cheaper_victim(cluster, owner, through):
    older = owner.submit(qos="spare", **NODE)
    cluster.advance(600)
    newer = owner.submit(qos="spare", **NODE)
    cluster.advance(600)
    if through == "rest":
        owner.post("/jobs/1/checkpoint")
    else:
        cluster.mock.report(AttemptFact(1, 1200, checkpoint_s=1200))
    assert owner.job(older)["checkpoint_at"] == at(1200)
    owner.submit(cpus_per_task=4, time_limit_s=HOUR)
    cluster.advance(60)
    assert states(owner, older, newer) == ["pending", "running"]
    assert "is not running" in owner.refused(409, "POST", "/jobs/1/checkpoint")["detail"]


def test_preemptions_never_use_up_a_jobs_requeues(cluster, owner):
    victim = owner.submit(qos="spare", nodes=2, **NODE)
    for _ in range(5):
        cluster.settle()
        owner.submit(time_limit_s=10)
        cluster.advance(70)
    assert (owner.job(victim)["state"], owner.job(victim)["attempt_count"]) == ("running", 6)


def test_a_job_that_refuses_requeue_is_put_out_only_where_it_chose_that(cluster, owner):
    ordinary, spare = (owner.submit(qos=q, requeue=False, **NODE) for q in ("normal", "spare"))
    cluster.settle()
    urgent = [owner.submit(qos="urgent", **NODE) for _ in range(2)]
    cluster.advance(60)
    assert states(owner, ordinary, spare, *urgent) == ["running", "cancelled", "running", "pending"]
    assert owner.job(spare)["reason"] == "Preempted for job 3. It asked not to be requeued."


def test_a_cancel_cuts_the_grace_short(cluster, owner):
    victim = owner.submit(nodes=2, **NODE)
    cluster.settle()
    urgent = owner.submit(qos="urgent", time_limit_s=60)
    cluster.advance(10)
    owner.post("/jobs/1/cancel")
    cluster.settle()
    assert states(owner, victim, urgent) == ["cancelled", "running"]
