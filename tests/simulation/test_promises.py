"""SIMULATION_SEEDS=17 repeats one run, and SIMULATION_SEEDS=100-600 tries many."""

import os

import pytest


def _seeds():
    first, _, last = os.environ.get("SIMULATION_SEEDS", "1-3").partition("-")
    return range(int(first), int(last or first) + 1)


@pytest.mark.parametrize("seed", _seeds())
def test_the_promises_hold(simulate, backend, seed):
    simulate(seed, backend)


def test_a_seed_always_gives_the_same_run(simulate):
    first, second = (simulate(0, storm_s=100).timeline.story for _ in range(2))
    assert first == second
