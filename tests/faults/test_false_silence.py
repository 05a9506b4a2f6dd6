"""Troubles of the server's own that look, in its tables, like a silent node."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import text

from app import protocol
from app.inventory.nodes import QUEUE_LOCK
from app.jobs import attempts
from app.scheduling import silence
from tests.support.waiting import until

HOUR = timedelta(hours=1)


@pytest.fixture
def job(cluster, owner):
    job = owner.submit(time_limit_s=86_400, requeue=False)
    cluster.settle()
    cluster.listen(cluster.settings.node_grace_s + 30)
    return job


def sweep(cluster):
    with cluster.database.write() as tx:
        silence.sweep(tx, cluster.settings)


def pulse(cluster, seconds):
    cluster.clock.now += timedelta(seconds=seconds)
    with cluster.database.write() as tx:
        silence.record_listening(tx, cluster.settings)
    sweep(cluster)


def test_an_outage_longer_than_the_grace_period_is_not_silence(cluster, owner, job):
    cluster.clock.now += HOUR
    sweep(cluster)
    pulse(cluster, 5)
    assert owner.job(job)["state"] == "running"


def test_a_report_just_after_the_clock_steps_back_is_not_an_old_one(cluster, owner, job):
    cluster.clock.now -= HOUR
    cluster.mock.report()
    sweep(cluster)
    cluster.clock.now += HOUR
    assert owner.job(job)["state"] == "running"


def test_a_clock_that_steps_back_does_not_hide_a_dead_node(cluster, owner, job):
    cluster.mock.silent = True
    cluster.clock.now -= HOUR
    cluster.listen(cluster.settings.node_grace_s + 30)
    assert owner.job(job)["state"] == "node_failed"


@pytest.mark.long
@pytest.mark.parametrize("backend", ["postgresql"])
def test_nobody_is_listening_while_a_frozen_process_keeps_reports_out(cluster):
    def listen():
        with cluster.database.write() as tx:
            silence.record_listening(tx, cluster.settings)

    with ThreadPoolExecutor() as pool, cluster.database.write() as frozen:
        frozen.lock(QUEUE_LOCK)
        pool.submit(listen)
        blocked = text("SELECT 1 FROM pg_locks WHERE NOT granted")
        until(lambda: frozen.run(blocked).first(), "the pulse to wait as a report would")


def test_an_agent_whose_facts_find_no_room_is_still_heard(cluster, owner, job, monkeypatch):
    def no_room(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(attempts, "record_facts", no_room)
    report = protocol.encode(protocol.Report("boot", attempts=[protocol.AttemptFact(1, 5.0)]))
    for _ in range(int(cluster.settings.node_grace_s / 10) + 3):
        answer = cluster.http.post(protocol.REPORT_PATH, json=report, headers=cluster.mock.headers)
        assert answer.status_code == 503
        pulse(cluster, 10)
    assert owner.job(job)["state"] == "running"
