"""Waits and the event stream, in process. A request that waits does so on a thread of the test."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from unittest.mock import Mock

import pytest
from sqlalchemy import exc

from app.api import waiting
from app.cli import following
from app.jobs import news, states
from app.protocol import AttemptFact
from app.web import feed
from tests.services.test_slurm_cycles import StandIn, T, ran, running
from tests.support.in_process import deliver_wakeups
from tests.support.rest import Rest
from tests.support.waiting import until


class Waits:
    def __init__(self, cluster, pool):
        self.context, self._pool = cluster.app.state.context, pool
        self.feed = feed.feed_of(self.context)

    def open(self, user, path, /, count=1, **query):
        """The future responses, once the requests are all waiting."""
        wanted = len(self.feed._watchers) + count
        sent = [self._pool.submit(user.send, "GET", path, params=query) for _ in range(count)]
        until(lambda: len(self.feed._watchers) == wanted and self.feed.position is not None)
        return sent if count > 1 else sent[0]

    def looks(self, count=3):
        """Returns once the reader has looked that many more times."""
        seen, look = [], self.feed._look
        self.feed._look = lambda *given: seen.append(1) or look(*given)
        until(lambda: len(seen) >= count)
        del self.feed._look


@pytest.fixture
def waits(cluster, monkeypatch):
    monkeypatch.setattr(feed, "LOOK_EVERY_S", 0.01)
    monkeypatch.setattr(feed, "CHECK_TOKENS_EVERY_S", 0.02)
    with ThreadPoolExecutor(120) as pool:
        yield (made := Waits(cluster, pool))
        made.context.listeners.closed = True
    until(lambda: made.feed._reader is None or made.feed._reader.done())


def blocks_of(text):
    return [dict(line.split(": ", 1) for line in b.split("\n")) for b in text.split("\n\n")[:-1]]


def events_of(text):
    return [json.loads(block["data"]) for block in blocks_of(text) if "data" in block]


def past(user, /, after=0, **query):
    return events_of(user.get("/events", after=after, timeout_s=0, **query))


def test_a_wait_ends_when_the_job_starts_and_when_it_ends(cluster, owner, waits):
    owner.submit(time_limit_s=3600)
    started = waits.open(owner, "/jobs/1/wait", until="started")
    ended = waits.open(owner, "/jobs/1/wait")
    cluster.schedule()
    waits.looks()
    assert not started.done()  # placed is not yet started
    cluster.settle()
    answer = started.result(5).json()
    assert (answer["reached"], answer["exit_status"], answer["job"]["state"]) == (
        *(True, None, "running"),
    )
    assert not ended.done()
    cluster.mock.report(AttemptFact(1, 1.0, "exited", exit_code=7))
    assert ended.result(5).json()["exit_status"] == 7


def test_a_request_for_output_waits_for_more_of_it_or_for_the_end(
    cluster, owner, waits, monkeypatch
):
    monkeypatch.setattr(waiting, "_RECHECK_S", 100)
    deliver_wakeups(cluster.database.waker, waits.context.listeners)
    owner.submit(time_limit_s=3600)
    first = waits.open(owner, "/jobs/1/output", timeout_s=60)
    cluster.settle()
    waits.looks()
    assert not first.done()
    cluster.mock.upload(1, 0, b"one\n")
    assert first.result(5).text == "one\n"
    assert owner.get("/jobs/1/output", offset=1, timeout_s=60) == "ne\n"
    assert owner.get("/jobs/1/output", offset=4, timeout_s=0.01) == ""
    cluster.as_user("outsider").refused(403, "GET", "/jobs/1/output?offset=4&timeout_s=60")
    last = waits.open(owner, "/jobs/1/output", offset=4, timeout_s=60)
    cluster.mock.report(AttemptFact(1, 1.0, "exited", exit_code=0))
    assert last.result(5).headers["X-Output-Complete"] == "true"


def test_following_output_asks_once_for_each_piece(cluster, owner, waits):
    def send(method, route, *, query, retry_for_s):
        asked.append(query["offset"])
        return owner.send(method, route, params=query)

    asked = []
    deliver_wakeups(cluster.database.waker, waits.context.listeners)
    owner.submit(time_limit_s=3600)
    cluster.settle()
    with ThreadPoolExecutor(1) as pool:
        pieces = pool.submit(list, following.read_output(Mock(send=send), "1", 0, follow=True))
        until(lambda: waits.feed._watchers)
        cluster.mock.upload(1, 0, b"one\n")
        until(lambda: len(asked) == 2 and waits.feed._watchers)
        waits.looks(20)
        cluster.mock.report(AttemptFact(1, 1.0, "exited", exit_code=0))
        assert ([each.data for each in pieces.result(5)], asked) == ([b"one\n", b""], [0, 4])


@pytest.mark.parametrize(("code", "status"), [(0, 0), (137, 137), (3221225477, 1)])
def test_the_exit_status_fits_a_shell(cluster, owner, code, status):
    owner.submit(time_limit_s=3600)
    cluster.settle()
    cluster.mock.report(AttemptFact(1, 1.0, "exited", exit_code=code))
    assert owner.get("/jobs/1/wait")["exit_status"] == status


def test_an_array_ends_with_its_last_task_in_any_order(owner, waits):
    owner.submit(array="1-3", hold=True)
    whole, first = waits.open(owner, "/jobs/1/wait"), waits.open(owner, "/jobs/1_1/wait")
    owner.post("/jobs/1_3/cancel")
    owner.post("/jobs/1_1/cancel")
    assert first.result(5).json()["job"]["label"] == "1_1"
    waits.looks()
    assert not whole.done()
    owner.post("/jobs/1_2/cancel")
    answer = whole.result(5).json()
    assert (answer["exit_status"], answer["job"]["array_states"]) == (1, {"cancelled": 3})


def test_a_job_of_slurms_arrives_when_the_mirror_sees_it(make_cluster, monkeypatch):
    slurm = StandIn(make_cluster("[slurm]\ndiscover = true"), monkeypatch)
    slurm.queue = [running(T)]
    slurm.catch_up()
    [job] = slurm.admin.items("/jobs")
    with ThreadPoolExecutor(1) as pool:
        wait = Waits(slurm.cluster, pool).open(slurm.admin, f"/jobs/{job['label']}/wait")
        slurm.queue, slurm.records = [], [ran(T, 5, State="FAILED", ExitCode="9:0")]
        slurm.cycle(timedelta(seconds=10))
        assert wait.result(5).json()["exit_status"] == 9
    assert past(slurm.admin, job=job["label"])[-1]["state"] == "failed"


def test_a_wait_that_runs_out_says_so_and_bad_ones_are_refused(owner):
    owner.submit(hold=True)
    answer = owner.get("/jobs/1/wait", timeout_s=0.05)
    assert (answer["reached"], answer["exit_status"]) == (False, None)
    owner.refused(404, "GET", "/jobs/9/wait")
    for query in ({"until": "done"}, {"timeout_s": 101}, {"timeout_s": "nan"}):
        assert owner.refused(422, "GET", "/jobs/1/wait", params=query)["field"] in query
    for query in ({"user": "ownr"}, {"account": "labb"}, {"job": 9}):
        owner.refused(404, "GET", "/events", params=query)
    owner.refused(422, "GET", "/events", headers={"Last-Event-ID": "x"})


def test_many_waits_share_one_reader_which_stops_with_the_last(cluster, owner, waits, monkeypatch):
    owner.submit(hold=True)
    many = waits.open(owner, "/jobs/1/wait", count=100)  # more than there are threads
    until(lambda: all(each.job_id for each in list(waits.feed._watchers)))
    waits.looks(10)
    reads, read = [], cluster.database.read
    monkeypatch.setattr(cluster.database, "read", lambda: reads.append(1) or read())
    owner.submit(hold=True)  # news of another job wakes none of them
    waits.looks(5)
    assert len(reads) < 50
    assert cluster.database.engine.pool.checkedout() <= 1
    owner.post("/jobs/1/cancel")
    assert all(each.result(20).json()["reached"] for each in many)
    until(waits.feed._reader.done, "the reader to stop")


def test_past_the_limit_a_wait_only_looks_and_a_stream_is_refused(owner, admin, waits, monkeypatch):
    monkeypatch.setattr(feed, "MAX_WATCHERS", 4)
    owner.submit(hold=True)
    waits.open(owner, "/jobs/1/wait", count=2)
    assert owner.get("/jobs/1/wait", timeout_s=100)["reached"] is False
    owner.refused(429, "GET", "/events")
    waits.open(admin, "/events")


@pytest.mark.parametrize("loss", ["revoked", "expired", "disabled"])
def test_losing_access_ends_a_wait_and_a_stream(cluster, owner, admin, waits, loss):
    owner.submit(hold=True)
    issued = owner.post("/tokens", expires_in_s=3600)
    user = Rest(cluster.http, issued["token"])
    wait, stream = waits.open(user, "/jobs/1/wait"), waits.open(user, "/events")
    another = waits.open(admin, "/jobs/1/wait")
    if loss == "revoked":
        owner.call("DELETE", f"/tokens/{issued['id']}")
    elif loss == "expired":
        cluster.clock.now += timedelta(hours=2)
    else:
        admin.patch("/users/owner", disabled=True)
    assert wait.result(5).status_code == 401
    assert stream.result(5).status_code == 200
    assert not another.done()


def test_an_outage_ends_the_waits_and_the_next_one_works(owner, waits, monkeypatch):
    def fail(*_):
        raise exc.TimeoutError

    owner.submit(hold=True)
    wait = waits.open(owner, "/jobs/1/wait")
    with monkeypatch.context() as patch:
        patch.setattr(news.Horizon, "advance", fail)
        assert wait.result(5).status_code == 503
    wait = waits.open(owner, "/jobs/1/wait")
    owner.post("/jobs/1/cancel")
    assert wait.result(5).json()["reached"]


def test_a_stream_is_filtered_alike_live_and_replayed(cluster, owner, waits):
    owner.submit(array="1-2", hold=True)
    choices = [{}, {"job": 1}, {"job": "1_2"}, {"user": "outsider"}, {"account": "lab"}]
    choices.append({"state": "ended"})
    streams = [waits.open(owner, "/events", **query) for query in choices]
    before = waits.feed.position
    owner.post("/jobs/1/cancel")
    cluster.as_user("outsider").submit(hold=True, name="caf\u00e9")
    replayed = [past(owner, before, **query) for query in choices]
    waits.looks()
    waits.context.listeners.closed = True  # as at a shutdown
    live = [events_of(each.result(5).text) for each in streams]
    assert live == replayed
    array = ["1_1", "1_2"]
    labels = [sorted(event["label"] for event in events) for events in live]
    assert labels == [[*array, "3"], array, ["1_2"], ["3"], array, array]
    assert live[3][0]["name"] == "caf\u00e9"
    until(waits.feed._reader.done)
    waits.context.listeners.closed = False
    assert [past(owner, before, **query) for query in choices] == live  # now from the database


def test_a_stream_resumes_from_any_event_in_pieces(owner, waits, monkeypatch):
    monkeypatch.setattr(waiting, "_IDS_A_READ", 3)
    owner.submit(array="1-8", hold=True)
    every = past(owner)
    assert [event["label"] for event in every] == [f"1_{index}" for index in range(1, 9)]
    headers = {"Last-Event-ID": str(every[4]["id"])}
    response = owner.send("GET", "/events", params={"after": 0, "timeout_s": 0}, headers=headers)
    assert response.headers["content-type"].startswith("text/event-stream")
    assert events_of(response.text) == every[5:]
    ahead = blocks_of(owner.get("/events", after=10**9, timeout_s=0))
    assert ahead[-1] == {"id": str(every[-1]["id"])}


def test_a_burst_beyond_what_memory_keeps_reaches_a_stream_whole(owner, waits, monkeypatch):
    monkeypatch.setattr(feed, "_EVENTS_KEPT", 2)
    stream = waits.open(owner, "/events", timeout_s=1)
    owner.submit(array="1-9", hold=True)
    assert [event["job_id"] for event in events_of(stream.result(5).text)] == [*range(1, 10)]


def test_a_silent_stream_is_kept_alive(owner, waits, monkeypatch):
    monkeypatch.setattr(waiting, "KEEP_ALIVE_S", 0.01)
    blocks = blocks_of(owner.get("/events", timeout_s=0.3))
    assert len(blocks) > 3
    assert all(block == {"id": "0"} for block in blocks)


@pytest.mark.parametrize("backend", [pytest.param("postgresql", marks=pytest.mark.long)])
@pytest.mark.parametrize("commits", [True, False])
@pytest.mark.parametrize("listening", [True, False])
def test_an_event_that_commits_late_is_not_missed(cluster, owner, waits, commits, listening):
    owner.submit(hold=True)
    if listening:
        stream = waits.open(owner, "/events")
    with ExitStack() as stack:
        slow = stack.enter_context(cluster.database.write(rehearsal=not commits))
        states.note(slow, [(1, "held", "slow")])
        with cluster.database.write() as quick:
            states.note(quick, [(1, "held", "quick")])
        if not listening:
            stream = waits._pool.submit(owner.send, "GET", "/events", params={"after": 1})
        waits.looks(5)
        assert waits.feed.position in (None, 1)
    until(lambda: waits.feed.position == 3)
    waits.looks(10)
    waits.context.listeners.closed = True
    said = [event["message"] for event in events_of(stream.result(5).text)]
    assert said == ["slow", "quick"][not commits :]
