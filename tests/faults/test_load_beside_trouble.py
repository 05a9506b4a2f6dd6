"""Real processes under load, beside a node that goes silent and rows that are damaged."""

import signal
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import select, update

from app.jobs.models import jobs, shapes
from app.platform.outbox import changes
from tests.faults.load import SITE, Load
from tests.faults.stack import PATIENCE_S, Stack
from tests.support.waiting import until

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

SILENCE_S, GRACE_S = 6, 15


def damage_rows(stack, job):
    with stack.database.write() as tx:
        key = select(jobs.c.shape_key).where(jobs.c.id == job["id"]).scalar_subquery()
        tx.run(update(shapes).where(shapes.c.key == key).values(body={"tasks": "many"}))
        tx.insert_all(changes, [{"kind": "nonsense", "subject_id": -1}])


def test_the_rest_of_the_queue_runs_on_and_the_silent_node_s_jobs_are_requeued(stack):
    admin, mock = stack.admin, stack.services["mock"].process
    # The scheduler has not read a held job's shape, so it meets the damage on release.
    damaged = admin.submit(hold=True, memory_mb=123)
    victim, firm = (admin.submit(time_limit_s=3000, requeue=again) for again in (True, False))
    for job in (victim, firm):
        assert admin.wait(job, "running", timeout_s=PATIENCE_S)["state"] == "running"

    with Load(admin, stack.database, stack.folder) as load:
        load.wait_for_jobs()
        damage_rows(stack, damaged)
        admin.post(f"/jobs/{damaged['id']}/release")
        assert "cannot handle" in admin.wait(damaged, "held", timeout_s=PATIENCE_S)["reason"]

        mock.send_signal(signal.SIGSTOP)
        try:
            assert admin.wait(firm, timeout_s=PATIENCE_S)["state"] == "node_failed"
            given_up_by = datetime.now(UTC)
            assert admin.job(victim)["state"] == "pending"
            (heard,) = [a["last_seen_at"] for a in admin.items("/agents") if a["name"] == "mock"]
            assert given_up_by - datetime.fromisoformat(heard) >= timedelta(seconds=GRACE_S)
        finally:
            mock.send_signal(signal.SIGCONT)
        until(lambda: admin.job(victim)["attempt_count"] == 2, "a second attempt", PATIENCE_S)
        admin.post(f"/jobs/{victim['id']}/cancel")
    load.check()


@pytest.fixture
def stack(tmp_path):
    with Stack() as stack:
        site = SITE.format(local="false")
        settings = {"node_silence_s": SILENCE_S, "node_grace_s": GRACE_S, "api_processes": 1}
        stack.start("sqlite", tmp_path, site, **settings)
        stack.site.add_agent("mock", "m[1-4]", "--mock")
        stack.add_real_agent("real", "r1")
        stack.wait_for_nodes()
        yield stack
