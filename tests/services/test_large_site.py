"""What changes once a site is large, shown on a small one that is taken for large."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import pytest

from app.platform import recent
from app.scheduling import scene, scheduler
from app.web.pacing import LONGEST_REST_S, SHARE, Pacer
from tests.billing import books
from tests.pages.visitors import Visitor, words
from tests.support.cluster import START
from tests.support.invariants import check_rebuilt_equals_incremental
from tests.support.waiting import until

HOUR = 3600


def rounded(plain):
    if isinstance(plain, dict):
        return {key: rounded(value) for key, value in plain.items()}
    if isinstance(plain, list):
        return [*map(rounded, plain)]
    return float(f"{plain:.8g}") if isinstance(plain, float) else plain


@pytest.mark.parametrize("past_midnight", [False, True])
def test_sql_sums_running_jobs_as_their_entries_would(cluster, monkeypatch, past_midnight):
    owner, pi = cluster.as_user("owner"), cluster.as_user("pi")
    owner.submit(partition="gpu", gpus=2, time_limit_s=20 * HOUR, array="1-2")
    cluster.advance(HOUR)
    cluster.as_user("outsider").submit(cpus_per_task=0.5, time_limit_s=23 * HOUR)
    cluster.as_user("student").submit(time_limit_s=HOUR)
    cluster.advance(14 * HOUR if past_midnight else 2 * HOUR)
    cluster.as_user("teammate").submit(nodes=2, time_limit_s=HOUR)
    cluster.settle()
    owner.post(f"/jobs/{owner.submit(time_limit_s=HOUR)['id']}/hold")
    cluster.clock.now += timedelta(minutes=20)
    now = cluster.clock.now
    moments = [
        START + timedelta(minutes=30),
        now - timedelta(minutes=30),
        now - timedelta(minutes=5),
    ]
    periods = [{}, *({bound: at.isoformat()} for at in moments for bound in ("start", "end"))]

    def figures():
        used = [pi.get("/usage", group_by="user,gpu_type", **period) for period in periods]
        return rounded([used, pi.get("/fairshare"), pi.get("/fairshare/lab/jobs")])

    one_by_one = figures()
    monkeypatch.setattr(recent, "LARGE_SITE_JOBS", 0)
    monkeypatch.setattr(recent, "LEAST_COST_S", math.inf)
    assert figures() == one_by_one
    assert {each["user"] for each in one_by_one[0][0]["items"]} == {"owner", "teammate", "student"}


class TestRecentTotals:
    @pytest.fixture
    def totals(self, cluster, monkeypatch):
        """Each working out takes `cost_s`, and gives its own number."""
        made = SimpleNamespace(now=0.0, cost_s=1.0, count=0, go=threading.Event())
        made.go.set()
        monkeypatch.setattr(recent, "LARGE_SITE_JOBS", 0)
        monkeypatch.setattr(recent, "time", SimpleNamespace(monotonic=lambda: made.now))

        def build(_):
            assert made.go.wait(30)
            made.now, made.count = made.now + made.cost_s, made.count + 1
            return made.count

        def ask(transaction=cluster.database.read):
            with transaction() as tx:
                return recent.recent(tx, "total", build)

        made.ask = ask
        return made

    def test_an_aging_one_is_served_while_it_is_renewed(self, totals):
        assert [totals.ask(), totals.ask()] == [1, 1]
        totals.now = recent.OLDEST_S - 2
        totals.go.clear()
        assert totals.ask() == 1
        totals.go.set()
        until(lambda: totals.ask() == 2, "the renewal")

    def test_none_is_served_past_its_age(self, totals):
        totals.ask()
        totals.now = recent.OLDEST_S
        assert totals.ask() == 2

    def test_a_very_slow_one_serves_those_that_waited_for_it(self, totals):
        totals.cost_s = recent.OLDEST_S + 5
        totals.ask()
        totals.go.clear()
        assert totals.ask() == 1
        totals.go.set()

    def test_a_cheap_one_is_always_fresh(self, totals):
        totals.cost_s = recent.LEAST_COST_S / 2
        assert [totals.ask(), totals.ask()] == [1, 2]

    def test_a_write_and_a_changed_site_get_their_own(self, totals, cluster):
        assert [totals.ask(), totals.ask(cluster.database.write), totals.ask()] == [1, 2, 1]
        cluster.as_user("admin").post("/accounts", name="new")
        assert totals.ask() == 3

    def test_routine_work_leaves_it_standing(self, totals, cluster):
        job = cluster.as_user("owner").submit(hold=True)
        totals.ask()
        cluster.as_user("admin").post(f"/jobs/{job['id']}/cancel")
        assert totals.ask() == 1

    def test_a_renewal_that_was_asked_for_before_a_change_is_not_kept(self, totals, cluster):
        totals.ask()
        with cluster.database.read() as tx:
            renewer = tx.memo[recent.__name__].renewer
        renewer.submit((turn := threading.Event()).wait, 30)
        totals.now = recent.OLDEST_S - 2
        assert totals.ask() == 1
        cluster.as_user("admin").post("/accounts", name="new")
        turn.set()
        renewer.submit(int).result()
        assert (totals.count, totals.ask()) == (2, 3)


def test_pages_say_how_old_their_totals_may_be(cluster, monkeypatch):
    visitor, note = Visitor(cluster, "owner"), "Totals may be up to 15 s old."
    assert note not in visitor.get("/jobs").text
    monkeypatch.setattr(recent, "LARGE_SITE_JOBS", 0)
    assert note in visitor.get("/jobs").text


@pytest.fixture
def every_total_is_kept(monkeypatch):
    monkeypatch.setattr(recent, "LARGE_SITE_JOBS", 0)
    monkeypatch.setattr(recent, "LEAST_COST_S", 0)
    monkeypatch.setattr(recent, "_COSTS_BEFORE_RENEWAL", math.inf)


def test_an_admin_sees_a_change_in_the_totals_at_once(cluster, every_total_is_kept):
    admin = cluster.as_user("admin")

    def totals():
        return (
            books.preview(cluster, "2026-03")["total"],
            admin.get("/fairshare/lab")["recent_billing_units"],
            admin.get("/partitions/cpu")["usable_node_count"],
        )

    books.add_tier(cluster, price="5.00")
    assert totals() == ("0.00", 0, 2)
    books.allocate(cluster, 2, "2026-03-01")
    assert totals() == ("10.00", 0, 2)
    admin.post("/storage/tiers/vast/prices", price_per_tb_month="7.00", starts_on="2026-03-01")
    assert totals() == ("14.00", 0, 2)
    admin.post("/ledger/corrections", account="lab", billing_units=10**6, reason="Missed")
    assert totals() == ("14.00", pytest.approx(10**6, rel=0.001), 2)
    admin.post("/nodes/c1/drain", reason="A fan")
    assert totals()[2] == 1


def test_a_remembered_search_still_finds_new_and_renamed_jobs(cluster, every_total_is_kept):
    owner, found = cluster.as_user("owner"), []
    for name in ("rare-1", "other", "rare-2"):
        owner.submit(name=name, hold=name == "rare-2")
        found.append([job["name"] for job in owner.items("/jobs", name="rare")])
    assert found == [["rare-1"], ["rare-1"], ["rare-2", "rare-1"]]
    assert [*owner.items("/jobs", name="renamed")] == []
    owner.patch("/jobs/2", name="renamed")
    assert [job["id"] for job in owner.items("/jobs", name="renamed")] == [2]
    assert [job["name"] for job in owner.items("/jobs", name="rare", state="held")] == ["rare-2"]


def test_pages_run_a_pass_only_when_asked(cluster, monkeypatch):
    monkeypatch.setattr(scene, "LARGE_STATE", 0)
    owner, visitor = cluster.as_user("owner"), Visitor(cluster, "owner")
    whole = {"nodes": 2, "cpus_per_task": 4, "time_limit_s": HOUR}
    _, waiting = owner.submit(**whole), owner.submit(**whole)
    cluster.settle()
    passes = []
    monkeypatch.setattr(scene, "state", lambda tx: passes.append(tx) or scene.read(tx))

    page = visitor.read(f"/jobs/{waiting['id']}")
    assert owner.job(waiting)["reason"] in page
    assert "Estimated start" in page
    assert "It can be submitted" in visitor.read("/jobs/new")
    assert not passes
    asked = visitor.get(f"/jobs/{waiting['id']}", why=1)
    assert "Place in line 1" in words(asked)
    assert "data-refresh-ms" not in asked.text  # or it would call itself live
    assert "It would wait its turn" in words(
        visitor.post("/jobs/new", script="true", partition="cpu", preview="timed")
    )


def test_requests_that_come_together_read_the_queue_once(cluster, monkeypatch):
    arrived, read, reads = threading.Barrier(3), scene.read, []

    class Turn:
        lock = threading.Lock()

        def __enter__(self):
            arrived.wait(30)
            self.lock.acquire()

        def __exit__(self, *_):
            self.lock.release()

    def ask(_):
        with cluster.database.read() as tx:
            return scene.state(tx)

    monkeypatch.setattr(scene, "_reading", Turn())
    monkeypatch.setattr(scene, "read", lambda tx: reads.append(read(tx)) or reads[-1])
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(ask, range(3)))
    assert [*map(id, found)] == [*map(id, reads)] * 3


def test_a_price_does_not_make_the_api_read_the_queue_again(cluster):
    def state():
        with cluster.database.read() as tx:
            return scene.state(tx)

    before = state()
    books.add_tier(cluster, "5")
    assert state() is before
    cluster.as_user("admin").post("/accounts", name="new")
    assert "new" in state().accounts


def test_a_change_to_the_site_does_not_read_the_jobs_again(cluster, monkeypatch):
    monkeypatch.setattr(scheduler, "LARGE_STATE", 0)
    admin = cluster.as_user("admin")
    admin.submit(array="1-12", time_limit_s=HOUR)
    cluster.settle()
    state = cluster.scheduler.state
    admin.post("/accounts", name="new")
    admin.post(
        "/reservations", name="later", maintenance=True, starts_at="now+2hours", duration_s=9
    )
    admin.patch("/partitions/cpu", nodes="c[1-2],g1")
    admin.submit(time_limit_s=HOUR)
    cluster.settle()
    assert cluster.scheduler.state is state
    assert (len(state.running), len(state.waiting)) == (13, 0)
    check_rebuilt_equals_incremental(cluster.database, cluster.scheduler)
    admin.call("DELETE", "/partitions/local")
    cluster.settle()
    check_rebuilt_equals_incremental(cluster.database, cluster.scheduler)


def test_a_costly_outlook_waits_for_its_turn(cluster, monkeypatch):
    cluster.scheduler.run_pass()
    assert cluster.scheduler.outlook_due_at == -math.inf
    monkeypatch.setattr(scheduler, "LARGE_STATE", 0)
    monkeypatch.setattr(scheduler, "time", SimpleNamespace(thread_time=iter([0, 0.5]).__next__))
    cluster.scheduler.run_pass()
    assert cluster.scheduler.outlook_due_at == cluster.clock.now.timestamp() + 7.5


@pytest.mark.parametrize(("pages", "rest_s"), [(1, 2), (10, 2), (200, 16), (1000, LONGEST_REST_S)])
def test_open_pages_come_to_take_turns(pages, rest_s):
    now, cost_s = 0.0, SHARE * 0.08
    pacer, due = Pacer(lambda: now), [0.0] * pages
    for _ in range(10 * pages):
        now = max(now, (first := min(due)))
        with pacer.counting():
            told_s = max(pacer.rest_ms / 1000, 2)
            now += cost_s
        due[due.index(first)] = now + told_s
    assert told_s == pytest.approx(rest_s, rel=0.02)


def test_only_refreshes_slow_other_pages_down(cluster):
    ticks = iter(range(1000))
    cluster.app.state.context.pacer = Pacer(lambda: next(ticks))
    visitor = Visitor(cluster, "owner")
    assert 'data-refresh-ms="2000"' in visitor.get("/partitions").text
    visitor.http.get("/partitions", headers={"X-Refresh": "1"})
    # It took two ticks, of which one counts, and one more has passed since.
    assert 'data-refresh-ms="3000"' in visitor.get("/partitions").text
