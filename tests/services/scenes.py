"""Short ways to ask what a cluster is doing, and to play its agent."""

from app.protocol import AttemptFact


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
