"""The ledger, and usage read from it."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

from app.accounting.models import ledger
from app.protocol import AttemptFact
from tests.services.scenes import end, order_for
from tests.services.tables import rows

HOUR = 3600
DAY = 24 * HOUR


def used(user, figure="cpu_seconds", **period):
    return sum(item[figure] for item in user.items("/usage", **period))


def start_by_hand(cluster, job):
    cluster.mock.silent = True
    cluster.mock.report(AttemptFact(order_for(cluster, job).attempt_id, 0))


def test_a_job_is_counted_as_it_runs_and_charged_once(cluster, owner):
    owner.submit(nodes=2, cpus_per_task=1.5, gpus=1, memory_mb=2048, time_limit_s=100)
    cluster.advance(40)
    assert rows(cluster, ledger) == []
    assert (used(owner), owner.get("/jobs/1/usage")["cpu_seconds"]) == (120, 120)
    cluster.advance(100)
    for _ in range(3):
        cluster.charge()
    total = {"cpu_seconds": 300, "gpu_seconds": 200, "memory_gb_seconds": 400}
    total["billing_units"] = 300 + 200 * 100
    assert owner.get("/jobs/1/usage") == total
    assert {figure: used(owner, figure) for figure in total} == total
    assert len(rows(cluster, ledger)) == 1


def test_entries_are_cut_at_local_midnight_when_the_clocks_change_too(cluster, owner):
    cluster.clock.now = datetime(2026, 3, 7, 17, tzinfo=UTC)  # noon, the day before they go forward
    owner.submit(partition="gpu", time_limit_s=2 * DAY)
    cluster.advance(DAY)
    assert [row.seconds / HOUR for row in rows(cluster, ledger)] == [12]
    assert used(owner, start="2026-03-08") == 12 * HOUR
    cluster.advance(2 * DAY)
    assert [row.seconds / HOUR for row in rows(cluster, ledger)] == [12, 23, 13]
    assert used(owner, start="2026-03-08", end="2026-03-09") == 23 * HOUR


def test_periods_add_up_whether_or_not_the_ledger_has_caught_up(cluster, owner):
    owner.submit(partition="gpu", time_limit_s=3 * DAY)
    owner.submit(cpus_per_task=2, time_limit_s=HOUR)
    for seconds in (0, HOUR, DAY - HOUR):
        cluster.clock.now += timedelta(seconds=seconds)
        cluster.schedule()
        cluster.mock.turn()
    assert rows(cluster, ledger) == []
    edges = [None, "2026-03-02T10:15", "2026-03-02T10:45", "2026-03-03", "2026-03-03T06:00", None]
    hours = [0.25 * 3, 0.5 * 3, 13.25 + 0.5, 6, 4]
    for _ in ("before", "after"):
        periods = [{"start": start or "", "end": end or ""} for start, end in pairwise(edges)]
        assert [used(owner, **period) / HOUR for period in periods] == hours
        assert used(owner) == sum(hours) * HOUR
        cluster.charge()
    assert used(owner, start="2026-03-03T06:00", end="2026-03-03T06:00") == 0
    owner.refused(422, "GET", "/usage?start=2026-03-03&end=2026-03-02")


def test_new_weights_count_from_when_they_were_adopted(cluster, owner, admin):
    owner.submit(gpus=1, memory_mb=1024, time_limit_s=100)
    cluster.advance(30)
    admin.call("PUT", "/policy", json={"weights": {"cpu": 2, "memory_gb": 0.5, "gpu": 10}})
    cluster.advance(20)
    assert used(owner, "billing_units") == 30 * 101 + 20 * 12.5
    cluster.advance(100)
    entries = [(row.policy_version, row.seconds, row.units_per_s) for row in rows(cluster, ledger)]
    assert entries == [(1, 30, 101), (2, 70, 12.5)]


def test_a_late_report_of_an_early_end_takes_back_what_was_overcharged(cluster, owner):
    job = owner.submit(partition="gpu")
    start_by_hand(cluster, job)
    cluster.advance(2 * DAY)
    assert used(owner) == 2 * DAY
    written = rows(cluster, ledger)
    end(cluster, job, elapsed_s=HOUR, age_s=2 * DAY - HOUR)
    for _ in ("before", "after"):
        assert (used(owner), used(owner, start="2026-03-02T11:00")) == (HOUR, 0)
        assert owner.get("/jobs/1/usage")["cpu_seconds"] == HOUR
        cluster.charge()
    assert rows(cluster, ledger)[: len(written)] == written


def test_time_lost_with_a_node_is_recorded_but_not_charged(make_cluster):
    cluster = make_cluster(demo=True)
    owner = cluster.as_user("owner")
    job = owner.submit()
    start_by_hand(cluster, job)
    for outcome, exit_code, seconds in (("lost", None, 100), ("exited", 1, 30)):
        cluster.advance(seconds)
        end(cluster, job, outcome, exit_code, elapsed_s=seconds)
    cluster.charge()
    assert [
        (row.seconds, row.counts_for_fairshare, row.counts_for_billing)
        for row in rows(cluster, ledger)
    ] == [(100, False, False), (30, True, True)]
    assert used(owner) == owner.get("/jobs/1/usage")["cpu_seconds"] == 30


def test_days_already_charged_are_taken_back_when_the_attempt_is_lost(cluster, owner):
    job = owner.submit()
    start_by_hand(cluster, job)
    cluster.advance(86400)
    assert sum(row.seconds for row in rows(cluster, ledger)) == 14 * 3600  # up to midnight
    end(cluster, job, "lost", None, elapsed_s=86400)
    assert used(owner) == 0
    cluster.charge()
    assert used(owner) == owner.get("/jobs/1/usage")["cpu_seconds"] == 0
    assert sum(r.seconds for r in rows(cluster, ledger) if not r.counts_for_fairshare) == 86400


def test_simulated_use_is_not_billable_outside_the_demo(cluster, admin):
    for partition in ("cpu", "local"):
        admin.submit(partition=partition, time_limit_s=10)
    cluster.advance(10)
    billable = {row.partition: row.counts_for_billing for row in rows(cluster, ledger)}
    assert billable == {"cpu": False, "local": True}


def test_all_see_totals_but_use_by_user_is_for_the_user_a_pi_and_the_committee(cluster):
    for name in ("owner", "teammate", "student", "outsider"):
        cluster.as_user(name).submit(time_limit_s=10)
    everyone = {"owner", "teammate", "student", "outsider"}
    sees = {"owner": {"owner"}, "pi": everyone - {"outsider"}, "committee": everyone}
    for seconds in (5, 10):  # from running jobs, and then from the ledger
        cluster.advance(5)
        for name, visible in sees.items():
            user = cluster.as_user(name)
            items = user.items("/usage", group_by="account,user")
            assert {item["user"]: item["cpu_seconds"] for item in items} == dict.fromkeys(
                visible, seconds
            )
            totals = [(item["account"], item["cpu_seconds"]) for item in user.items("/usage")]
            assert totals == [("lab", 2 * seconds), ("other", seconds), ("project", seconds)]
