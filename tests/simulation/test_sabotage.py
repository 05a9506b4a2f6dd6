"""The simulation can fail: each of these breaks the product, and some early seed must notice."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from app.accounting import charging
from app.jobs import attempts, submitting
from app.scheduling import silence
from workers.agent.booting import MachineBoots
from workers.agent.core import Core

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]


def ignore_idempotency_keys(patch):
    row = submitting._submission_row
    patch(submitting, "_submission_row", lambda *each: row(*each) | {"idempotency_key": None})


def start_what_was_just_acknowledged(patch):
    acknowledge = Core.acknowledge
    patch(
        Core, "acknowledge", lambda core, *rest: (acknowledge(core, *rest), core._settled.clear())
    )


def report_nodes_up_beside_stale_attempts(patch):
    take = Core._take_census
    patch(Core, "_take_census", lambda core, *rest: (take(core, *rest), core._evicted.clear()))


def end_before_the_output_is_in(patch):
    patch(Core, "_fact", lambda core, attempt_id, now: core._attempts[attempt_id].seen.fact)


def count_downtime_as_silence(patch):
    patch(silence, "_MISSED_PULSES", 10**6)


def requeue_against_the_job_s_wish(patch):
    verdict = attempts._verdict

    def willing(end):
        return replace(end, attempt=SimpleNamespace(**end.attempt._asdict() | {"requeue": True}))

    patch(attempts, "_verdict", lambda tx, end, again: verdict(tx, willing(end), again))


def charge_until_the_report_arrives(patch):
    end = attempts._end
    patch(attempts, "_end", lambda tx, ends, *r: end(tx, [replace(e, at=tx.now) for e in ends], *r))


def charge_twice(patch):
    entries_for = charging.entries_for

    def doubled(*arguments):
        return [each | {"seconds": 2 * each["seconds"]} for each in entries_for(*arguments)]

    patch(charging, "entries_for", doubled)


def obey_an_order_meant_for_another_boot(patch):
    obey = MachineBoots.obey

    def heedless(boots, order, *rest):
        return obey(boots, replace(order, boot_id=boots._runner.boot_id), *rest)

    patch(MachineBoots, "obey", heedless)


SABOTAGE = {
    ignore_idempotency_keys: "made twice",
    start_what_was_just_acknowledged: "starts twice",
    report_nodes_up_beside_stale_attempts: "beside stale|overfull|used twice|reboots under a job",
    end_before_the_output_is_in: "wrong output",
    count_downtime_as_silence: "given up early",
    requeue_against_the_job_s_wish: "requeued too often",
    charge_until_the_report_arrives: "overcharged",
    charge_twice: "Obtained|approx",
    obey_an_order_meant_for_another_boot: "reboots twice",
}
LIKELY_SEEDS = {
    report_nodes_up_beside_stale_attempts: 4,
    count_downtime_as_silence: 7,
    requeue_against_the_job_s_wish: 5,
}
"""Tried first, to save time, where few seeds meet the race."""


@pytest.mark.parametrize("sabotage", SABOTAGE, ids=lambda each: each.__name__)
def test_the_simulation_notices(simulate, monkeypatch, sabotage):
    def try_seeds():
        for seed in sorted(range(1, 41), key=lambda seed: seed != LIKELY_SEEDS.get(sabotage)):
            simulate(seed)

    sabotage(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=SABOTAGE[sabotage]) as caught:
        try_seeds()
    print(caught.value.__notes__[-1])
