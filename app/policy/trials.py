"""A policy's part in a simulation."""

from collections.abc import Sequence

from app.engine.fairshare.simulated import SimulatedScores
from app.engine.model import total
from app.engine.replay import Machine
from app.engine.simulation import Job, Run, Scoring
from app.policy.presets import fairshare_of, rules_of
from app.policy.schemas import Policy


def scoring_for(policy: Policy, machine: Machine, jobs: Sequence[Job]) -> Scoring | None:
    """Scores for a simulation, charged at the policy's weights. None if nothing would read them."""
    overcommits = any(each.partition.overcommit for each in machine.queues.values())
    if not (rules_of(policy).weights.fairshare or overcommits):
        return None
    gpu_types, fairshare = (
        {node.name: node.gpu_type for node in machine.nodes},
        fairshare_of(policy),
    )

    def units_per_s(run: Run) -> float:
        held = (*total(run.allocations), gpu_types[run.allocations[0].node])
        return policy.units_per_s(run.partition, run.job.owner.qos, *held)

    return SimulatedScores(machine.tree(jobs, fairshare), fairshare, units_per_s)
