from app.jobs import lookup
from app.protocol import AttemptFact


def end(cluster, user, job, outcome, exit_code=1):
    """Ends a job, or a task, as its node would report."""
    cluster.settle()
    label = job["label"] if isinstance(job, dict) else job
    with cluster.database.read() as tx:
        attempt_id = lookup.find(tx, label).attempt_id
    cluster.mock.report(AttemptFact(attempt_id, 0.0, outcome, exit_code=exit_code))
    cluster.settle()
    return user.job(label)
