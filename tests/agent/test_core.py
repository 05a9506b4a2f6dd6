"""The core's decisions under lost, late and repeated messages."""

import math
import random
from collections import Counter
from dataclasses import replace
from typing import Any

import pytest

from app.protocol import (
    MAX_FACTS,
    AttemptFact,
    Census,
    GpuReading,
    NodeFact,
    Order,
    Orders,
    OutputReceipt,
    Reading,
)
from tests.agent.stand_in import launch
from workers.agent.core import CHUNK_BYTES, Core
from workers.agent.mock import MockRunner
from workers.agent.runner import Observation


class Puppet(MockRunner):
    """Like a real runner, it cannot resume. Its attempts do only what a test tells them to."""

    def __init__(self) -> None:
        super().__init__()
        self.started: list[int] = []
        self.stopped: list[int] = []
        self.forgotten: list[int] = []
        self.output: dict[int, bytes] = {}

    def start(self, order: Order, now: float) -> None:
        self.started.append(order.attempt_id)

    def resume(self, order: Order, now: float) -> bool:
        return False

    def stop(self, attempt_id: int, now: float) -> None:
        self.stopped.append(attempt_id)

    def forget(self, attempt_id: int) -> None:
        self.forgotten.append(attempt_id)

    def read_output(self, attempt_id: int, offset: int, limit_bytes: int) -> bytes:
        return self.output.get(attempt_id, b"")[offset : offset + limit_bytes]

    def show(self, fact: AttemptFact, output: bytes = b"") -> None:
        self.output[fact.attempt_id] = output
        self._news.append(Observation(fact, 0, len(output)))


@pytest.fixture
def runner() -> Puppet:
    return Puppet()


@pytest.fixture
def core(runner: Puppet) -> Core:
    return Core(runner, 0)


def order(attempt_id: int, requested_time_s: int | None = None, **fields: Any) -> Order:
    return replace(Order(attempt_id, launch(requested_time_s=requested_time_s), None), **fields)


def deliver(core: Core, *orders: Order, census: Census | None = None, epoch: int = 1) -> None:
    core.accept_orders(core.next_watch(), Orders(epoch, 1, list(orders), census), 0)


def flush(core: Core, now: float = 0) -> list[AttemptFact]:
    core.poll(now)
    facts = []
    while ticket := core.next_report(now):
        facts += ticket.request.attempts
        core.acknowledge(ticket, now)
    return facts


def read(core, runner, at, gpus=(), **fields):
    """Whether a reading that is made then is reported."""
    fact = AttemptFact(1, at, reading=Reading(at, at, 1, [*gpus]), **fields)
    runner._news.append(Observation(fact, at))
    return [each.reading for each in flush(core, at)] == [fact.reading]


@pytest.mark.parametrize(("reading_s", "reported"), [(0, [2, 12, 22, 32, 42]), (25, [2, 32])])
def test_readings_are_as_far_apart_as_the_server_wants(core, runner, reading_s, reported):
    core.accept_orders(core.next_watch(), Orders(1, 1, [order(1)], reading_s=reading_s), 0)
    runner.show(AttemptFact(1, 0))
    assert len(flush(core)) == 1
    assert [at for at in range(2, 50, 10) if read(core, runner, at)] == reported


def test_no_reading_of_a_gpu_is_held_back(core, runner):
    core.accept_orders(core.next_watch(), Orders(1, 1, [order(1)], reading_s=200), 0)
    assert all(read(core, runner, at, [GpuReading(0, 50, 1)]) for at in (2, 12, 22))


def test_a_reading_goes_at_once_if_it_is_asked_for_or_comes_with_other_news(core, runner):
    slowly = Orders(1, 1, [order(1)], reading_s=200)
    core.accept_orders(core.next_watch(), slowly, 0)
    assert [read(core, runner, at) for at in (2, 12)] == [True, False]
    core.accept_orders(core.next_watch(), slowly, 13)
    assert [read(core, runner, at) for at in (13, 23)] == [True, False]
    assert [read(core, runner, at, checkpoint_s=30) for at in (33, 43)] == [True, False]
    assert read(core, runner, 44, checkpoint_s=30, outcome="exited")


def test_a_repeated_order_starts_nothing_new(core, runner):
    deliver(core, order(1))
    deliver(core, order(1))
    assert runner.started == [1]


def test_an_answer_that_predates_the_acknowledged_end_does_not_start_it_again(core, runner):
    deliver(core, order(1))
    slow, slower = core.next_watch(), core.next_watch()
    runner.show(AttemptFact(1, 1.0, "exited"))
    flush(core)
    for ticket in (slow, slower, slow):
        core.accept_orders(ticket, Orders(1, 2, [order(1)]), 0)
    assert runner.started == runner.forgotten == [1]


def test_a_stale_census_stops_nothing(core, runner):
    stale = core.next_watch()
    deliver(core, order(1), census=Census([], [1]))
    core.accept_orders(stale, Orders(1, 0, [], Census([], [])), 0)
    assert runner.stopped == []
    assert core.next_watch().request.revision == 1


def test_a_fact_is_resent_and_ages_until_it_is_acknowledged(core, runner):
    deliver(core, order(1))
    runner.show(AttemptFact(1, 2.0, "exited"))
    core.poll(0)
    core.next_report(1)
    assert flush(core, 30) == [AttemptFact(1, 2.0, "exited", age_s=30)]
    assert core.is_idle()


def test_acknowledging_the_start_does_not_swallow_the_end(core, runner):
    deliver(core, order(1))
    runner.show(AttemptFact(1, 0.0))
    core.poll(0)
    start = core.next_report(0)
    runner.show(AttemptFact(1, 1.0, "exited"))
    core.poll(0)
    core.acknowledge(start, 0)
    assert [fact.outcome for fact in flush(core)] == ["exited"]


def test_with_nothing_to_say_only_heartbeats_are_sent(core):
    flush(core)
    assert core.next_report(1) is None
    assert core.next_report(10).request.attempts == []


def test_unknown_attempts_are_lost_or_stopped_and_never_started(core, runner):
    deliver(core, order(1, elapsed_s=5.0), order(2, stop=True, elapsed_s=5.0))
    assert [(f.outcome, f.elapsed_s) for f in flush(core)] == [("lost", None), ("stopped", None)]
    assert runner.started == []


def test_nodes_come_up_in_batches_only_once_unlisted_attempts_are_dead(core, runner):
    deliver(core, order(1))
    nodes = [NodeFact(f"n{index}", "linux") for index in range(MAX_FACTS + 1)]
    deliver(core, census=Census(nodes, []), epoch=2)
    assert runner.stopped == [1]
    assert core.next_report(0).request.nodes == []

    runner.show(AttemptFact(1, 1.0, "stopped"))
    core.poll(0)
    first = core.next_report(0)
    core.acknowledge(first, 0)
    assert (first.request.epoch, first.request.attempts) == (2, [])
    assert first.request.nodes == nodes[:-1]
    assert core.next_report(0).request.nodes == nodes[-1:]
    assert runner.forgotten == [1]


def test_a_late_acknowledgement_does_not_answer_a_newer_census(core):
    census = Census([NodeFact("n1", "linux")], [])
    deliver(core, census=census)
    late = core.next_report(0)
    deliver(core, census=census, epoch=2)
    core.acknowledge(late, 0)
    assert core.next_report(0).request.nodes == census.nodes


def test_the_end_waits_for_output_and_follows_a_rewind(core, runner):
    deliver(core, order(1))
    runner.show(AttemptFact(1, 1.0), b"abc")
    core.poll(0)
    core.accept_receipt(core.next_upload(), OutputReceipt(3))
    runner.show(AttemptFact(1, 2.0, "exited", exit_code=0), b"abcdef")
    assert [fact.outcome for fact in flush(core)] == [None]

    core.accept_receipt(core.next_upload(), OutputReceipt(1))
    again = core.next_upload()
    assert (again.request.offset, again.request.data) == (1, b"bcdef")
    core.accept_receipt(again, OutputReceipt(6))
    assert [fact.outcome for fact in flush(core)] == ["exited"]


def test_output_that_is_closed_or_gone_does_not_hold_back_the_end(core, runner):
    deliver(core, order(1), order(2))
    runner.show(AttemptFact(1, 1.0, "exited"), b"refused")
    runner.show(AttemptFact(2, 1.0, "exited"), b"deleted")
    del runner.output[2]
    core.poll(0)
    core.accept_receipt(core.next_upload(), OutputReceipt(0, closed=True))
    assert core.next_upload() is None
    assert [fact.outcome for fact in flush(core)] == ["exited", "exited"]


def test_a_noisy_job_takes_turns_with_a_quiet_one(core, runner):
    deliver(core, order(1), order(2))
    runner.show(AttemptFact(1, 1.0), b"x" * 10 * CHUNK_BYTES)
    runner.show(AttemptFact(2, 1.0), b"hello")
    core.poll(0)
    assert [core.next_upload().request.attempt_id for _ in range(3)] == [1, 2, 1]


def test_a_mock_job_takes_its_requested_time_whatever_the_limit():
    core = Core(MockRunner(), 0)
    deliver(core, order(1, 60), order(2, time_limit_s=3600))
    running, instant = flush(core)
    assert (running.outcome, running.pid, instant.outcome) == (None, None, "exited")
    deliver(core, order(1, 60, time_limit_s=5, elapsed_s=0.0))
    assert flush(core, 59) == []
    (end,) = flush(core, 60.25)
    assert (end.outcome, end.exit_code, end.elapsed_s) == ("exited", 0, 60)
    assert (end.usage.cpu_percent, end.usage.millicpus) == (100, 1000)
    assert end.usage.memory_mb == end.usage.virtual_memory_mb == 512


def test_a_mock_resumes_from_the_elapsed_time_and_obeys_a_stop():
    core = Core(MockRunner(), 0)
    deliver(core, order(1, 60, elapsed_s=50.0), order(2, 60, elapsed_s=20.0))
    deliver(core, order(2, 60, stop=True))
    assert [(f.outcome, f.elapsed_s) for f in flush(core)] == [(None, 50), ("stopped", 20)]
    assert [(f.outcome, f.elapsed_s) for f in flush(core, 10)] == [("exited", 60)]
    assert flush(core, 100) == []


def warned(attempt_id: int, requested_time_s: int, grace_s: float, **fields: Any) -> Order:
    return order(attempt_id, requested_time_s, stop=True, warning="USR1", grace_s=grace_s, **fields)


def test_a_warned_mock_runs_until_its_grace_ends_or_its_work_is_done():
    core = Core(runner := MockRunner(), 0)
    deliver(core, order(1, 600), order(2, 20), order(3, 20))
    flush(core)
    deliver(core, warned(1, 600, 10), warned(2, 20, 30), warned(3, 20, 15))
    deliver(core, warned(1, 600, 100))
    assert (flush(core, 9), runner.wake_at()) == ([], 10)
    assert [(f.attempt_id, f.outcome) for f in flush(core, 10)] == [(1, "stopped")]
    late = [(f.attempt_id, f.outcome, f.exit_code) for f in flush(core, 50)]
    assert late == [(3, "stopped", None), (2, "exited", 0)]
    assert runner.wake_at() == math.inf


def test_a_restarted_mock_gives_the_rest_of_the_grace_to_attempts_that_had_started():
    core = Core(MockRunner(), 0)
    deliver(core, warned(1, 600, 10, elapsed_s=50.0), warned(2, 600, 10))
    assert {f.attempt_id: f.outcome for f in flush(core)} == {1: None, 2: "stopped"}
    assert [(f.outcome, f.elapsed_s) for f in flush(core, 10)] == [("stopped", 60)]


def test_a_warned_attempt_with_no_record_is_stopped(core, runner):
    deliver(core, warned(1, 600, 10, elapsed_s=5.0))
    assert ([f.outcome for f in flush(core)], runner.started) == (["stopped"], [])


def test_an_unknown_warning_leaves_a_plain_stop(core, runner):
    deliver(core, order(1))
    deliver(core, order(1, stop=True, warning="STOP", grace_s=60))
    assert runner.stopped == [1]


def test_a_mock_holds_a_hundred_thousand_attempts_in_silence():
    core = Core(MockRunner(), 0)
    job = launch(requested_time_s=3600)
    deliver(core, *(Order(number, job, None) for number in range(100_000)))
    assert len(flush(core)) == 100_000
    assert flush(core, 3599) == []


@pytest.mark.parametrize("seed", range(20))
def test_each_attempt_runs_once_however_messages_are_mangled(seed):
    starts = Counter()

    class Counting(MockRunner):
        def start(self, order: Order, now: float) -> None:
            starts[order.attempt_id] += 1
            super().start(order, now)

    chance = random.Random(seed)
    core = Core(Counting(), 0)
    live: dict[int, Order] = {}
    wire = []
    for now in range(3000):
        if now < 100:
            live[now] = order(now, chance.choice([None, 3, 20]))
        core.poll(now)
        wire += [("watch", core.next_watch(), None)] if chance.random() < 0.2 else []
        if chance.random() < 0.2 and (report := core.next_report(now)):
            wire.append(("report", report, None))
        if not wire:
            continue
        index, fate = chance.randrange(len(wire)), chance.random()
        kind, ticket, answer = wire[index] if fate < 0.3 else wire.pop(index)
        if fate > 0.8:
            continue
        if kind == "watch":
            wire.append(("orders", ticket, Orders(1, now, list(live.values()))))
        elif kind == "orders":
            core.accept_orders(ticket, answer, now)
        elif kind == "report":
            for fact in ticket.request.attempts:
                if fact.outcome:
                    live.pop(fact.attempt_id, None)
            wire.append(("acknowledgement", ticket, None))
        else:
            core.acknowledge(ticket, now)
    assert starts == Counter(range(100))
    assert not live
    assert core.is_idle()
