"""What a trial takes for today's rules: the site's or, for Slurm's jobs, Slurm's own."""

from collections import Counter
from dataclasses import replace

from app.inventory import catalog, partitions, slurm_link
from app.inventory.schemas import PartitionChange
from app.platform.database import Tx
from app.policy.schemas import PartitionRule, Policy
from app.trials import machines, terms
from app.trials.machines import Setup
from app.trials.terms import Terms

ASSUMPTION = (
    "Today's rules are Slurm's own weights, shares, limits and QOS, replayed by Fairgate's engine. "
    "Slurm's job size and association weights, and its preemption, are left out."
)
_SLURMS = ("preset", "priority", "fairshare", "backfill_depth", "idle_slots", "limits", "qos")
_OF_A_PARTITION = ("priority", "allow_accounts", "deny_accounts")


def is_slurms(tx: Tx, jobs_by_partition: Counter[str]) -> bool:
    """Whether most of the jobs ran in Slurm."""
    theirs = catalog.load(tx).partitions_of(slurm_link.SLURM)
    count = sum(jobs_by_partition[each.name] for each in theirs)
    return 2 * count > jobs_by_partition.total() and slurm_link.fact(tx, "terms") is not None


def setup(tx: Tx, *, in_slurm: bool) -> Setup:
    """What has been changed here, and not yet applied to Slurm, is no part of Slurm's."""
    own = terms.in_force(tx)
    if not in_slurm:
        return machines.of_site(tx, own)
    theirs = slurm_link.fact(tx, "terms")
    found = machines.of_site(tx, _as_in_slurm(tx, own, Policy.model_validate(theirs["policy"])))
    shares = {name: each["shares"] or 1 for name, each in theirs["accounts"].items()}
    return replace(found, shares={**found.shares, **shares})


def _as_in_slurm(tx: Tx, own: Terms, theirs: Policy) -> Terms:
    rules = {
        name: own.policy.partitions.get(name, PartitionRule()).model_copy(
            update={key: getattr(rule, key) for key in _OF_A_PARTITION}
        )
        for name in own.policy.partitions | theirs.partitions
        for rule in [theirs.partitions.get(name, PartitionRule())]
    }
    settings = {key: getattr(theirs, key) for key in (*_SLURMS, "default_qos")}
    present = {
        spec.name: PartitionChange(**spec.model_dump(exclude={"name"}))
        for spec in partitions.list_specs(tx, as_wanted=False)
    }
    return own.with_policy(**settings, partitions=rules).model_copy(update={"partitions": present})
