"""Who goes first: the ways of taking turns, and a policy that somebody has edited."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from app.formats.units import plural
from app.policy.schemas import Policy, Preset, Priority
from app.trials import terms
from app.trials.machines import Setup
from app.trials.options import Bench, Option
from app.trials.schemas import Change
from app.trials.terms import Terms
from app.trials.wording import PRESETS


def fairness(bench: Bench) -> Iterator[Option]:
    presets: tuple[Preset, ...] = ("fcfs", "easy", "launchpad")
    for preset in presets:
        yield bench.option(PRESETS[preset], partial(_ordered, preset, {}))
    for days in bench.asked.sweep:
        label = f"Fairshare, with a half-life of {plural(days, 'day')}"
        yield bench.option(label, partial(_ordered, "fairshare", {"half_life_s": days * 86400}))
    by_rank = {"algorithm": "fair_tree", "dampening": 1}
    yield bench.option("Fairshare by rank (Fair Tree)", partial(_ordered, "fairshare", by_rank))
    bench.assumptions.append(
        "Under fairshare, a lab that has lately used less than its share goes first. "
        "The half-life is how long it takes for half of its past use to be forgotten."
    )


def edited(bench: Bench, changes: list[Change]) -> Iterator[Option]:
    label = f"{changes[0].setting}: {changes[0].becomes}"[:150]
    if len(changes) > 1:
        label += f", and {plural(len(changes) - 1, 'other change')}"
    # Where the baseline is Slurm's, a setting may not stand where it was edited from.
    policy = terms.changed(bench.site.terms, terms.overwriting(bench.site.terms, changes)).policy
    yield bench.option(label, lambda setup: setup.terms.model_copy(update={"policy": policy}))


def with_preset(policy: Policy, preset: Preset) -> Policy:
    """Without the settings that only its old preset has a use for."""
    if preset == policy.preset:
        return policy
    settings: dict[str, Any] = {"preset": preset, "priority": Priority()}
    settings |= {"backfill_depth": None, "idle_slots": None}
    if preset in ("fcfs", "easy"):
        for table in ("qos", "partitions"):
            settings[table] = {
                name: each.model_copy(update={"priority": None})
                for name, each in getattr(policy, table).items()
            }
    return policy.model_copy(update=settings)


def _ordered(preset: Preset, fairshare: dict[str, Any], setup: Setup) -> Terms:
    policy = with_preset(setup.terms.policy, preset)
    policy = policy.model_copy(update={"fairshare": policy.fairshare.model_copy(update=fairshare)})
    return setup.terms.model_copy(update={"policy": policy})
