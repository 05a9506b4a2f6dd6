"""Short ways to ask what a cluster is doing, and to play its agent."""

from datetime import timedelta

from app.protocol import AttemptFact
from tests.support.cluster import START


def at(seconds):
    """So long after a cluster's start, as REST writes it."""
    return f"{START + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"


def adopt(admin, **policy):
    return admin.call("PUT", "/policy", json=policy)


def refusal(user, status=422, **fields):
    return user.refused(status, "POST", "/jobs", json={"script": "true", **fields})["detail"]


def states(user, *jobs):
    return [user.job(job)["state"] for job in jobs]


def order_for(cluster, job):
    """What the mock agent is told of a job that has just been placed."""
    cluster.schedule()
    orders = cluster.mock.watch().orders
    (order,) = [order for order in orders if order.launch.label == job["label"]]
    return order


def end(cluster, job, outcome="exited", exit_code=0, elapsed_s=0, **more):
    """Reports the end of a job's attempt, as its agent would, and lets the scheduler react."""
    attempt_id = order_for(cluster, job).attempt_id
    cluster.mock.report(AttemptFact(attempt_id, elapsed_s, outcome, exit_code=exit_code, **more))
    cluster.schedule()
    return attempt_id
