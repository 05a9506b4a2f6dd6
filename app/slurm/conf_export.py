"""The part of the policy that only slurm.conf can hold, and the part that Slurm cannot at all."""

import re
from collections.abc import Iterator, Mapping

from app.formats import units
from app.identity import standing
from app.inventory import catalog
from app.inventory.models import Partition
from app.inventory.slurm_link import SLURM
from app.platform.database import Tx
from app.policy import presets
from app.policy.schemas import PartitionRule, Policy
from app.slurm import asking

_TOP_FACTOR = 1000
_ALGORITHMS = ("NO_FAIR_TREE", "DEPTH_OBLIVIOUS")
"""The PriorityFlags that the policy decides. Slurm keeps its others."""
_WEIGHED_GPUS = re.compile(r"(gres/gpu[^=]*)=")


def lines(tx: Tx, ours: Policy, theirs: Policy, config: asking.Row) -> list[str]:
    """Only what differs. A partition's line has the keys to change in the one that is there."""
    # slurmctld will not start with a weight on what it does not track, and only slurmdbd tracks.
    found = list(_differing(tx, ours, theirs, config))
    tracked, weighed = asking.tracked(config), _WEIGHED_GPUS.findall(" ".join(found).lower())
    if missing := sorted({*weighed} - {*tracked}):
        found.insert(0, f"AccountingStorageTRES={','.join([*tracked, *missing])}")
    return found


def _differing(tx: Tx, ours: Policy, theirs: Policy, config: asking.Row) -> Iterator[str]:
    there, with_gpus = _cluster(theirs, config), asking.has_accounting(config)
    yield from (f"{k}={v}" for k, v in _cluster(ours, config).items() if there.get(k) != v)
    for each in catalog.load(tx).partitions_of(SLURM):
        here, there = (_rule(policy, each.name, with_gpus) for policy in (ours, theirs))
        keys = {k: v for k, v in here.items() if there.get(k) != v}
        if keys := _wishes(each) | keys:
            yield " ".join([f"PartitionName={each.name}", *(f"{k}={v}" for k, v in keys.items())])


def beyond_slurm(tx: Tx, policy: Policy, config: Mapping[str, str]) -> Iterator[str]:
    names = {each.name for each in catalog.load(tx).partitions_of(SLURM)}
    partitions = [each for name, each in policy.partitions.items() if name in names]
    services = [*policy.qos.values(), *partitions]
    listed = {n for each in partitions for n in (*(each.allow_accounts or ()), *each.deny_accounts)}
    is_barred = any(e.suspended or e.expires_at for e in standing.load(tx).values())
    enforced = config.get("accountingstorageenforce", "")
    for applies, sentence in (
        (
            not asking.has_accounting(dict(config)),
            "This Slurm has no accounting, so it holds no shares, limits or QOS.",
        ),
        (
            policy.limits and "limits" not in enforced,
            "This Slurm enforces no limit until slurm.conf has AccountingStorageEnforce=limits.",
        ),
        (
            asking.release(config) < (23, 2)
            and any(listed.intersection(each.above) for each in standing.load(tx).values()),
            "Before Slurm 23.02, AllowAccounts and DenyAccounts leave out the accounts below "
            "those named. Name each one.",
        ),
        (
            "MAX_TRES" in config.get("priorityflags", ""),
            "Under MAX_TRES or MAX_TRES_GRES, Slurm's scores count a job's largest weighted "
            "resource, where usage here is their sum.",
        ),
        (policy.preset == "launchpad", "Slurm has no idle queue, so launchpad's is not applied."),
        (
            any(each.preemptible for each in services)
            or any(q.preempts for q in policy.qos.values()),
            "Preemption is not applied. Set PreemptType and PreemptMode in slurm.conf yourself.",
        ),
        (
            any(each.allow_accounts or each.deny_accounts for each in policy.qos.values()),
            "Who may use a QOS is set only when the QOS is first made. Later, use sacctmgr.",
        ),
        (
            standing.budgets_by_account(tx) or is_barred,
            "Budgets, suspensions and expiry stop only the jobs that are submitted from here.",
        ),
        (standing.member_limits(tx), "The caps that PIs put on members do not hold in Slurm."),
        (any(each for _, each in policy.gpu_reserve), "Slurm keeps no CPUs back for idle GPUs."),
        (policy.licenses, "Slurm counts only the licences in its own slurm.conf."),
    ):
        if applies:
            yield sentence


def _cluster(policy: Policy, config: asking.Row) -> dict[str, object]:
    rules = presets.rules_of(policy)
    weights, fairshare = rules.weights, policy.fairshare
    found: dict[str, object] = {
        "SchedulerType": "sched/backfill" if rules.backfill_depth else "sched/builtin"
    }
    if policy.preset in ("fcfs", "easy"):
        return found | {"PriorityType": "priority/basic"}
    flags = [f for f in config.get("priorityflags", "").split(",") if f not in _ALGORITHMS]
    flags += ["NO_FAIR_TREE"] * (fairshare.algorithm == "classic")
    return found | {
        "PriorityType": "priority/multifactor",
        "PriorityWeightFairshare": round(weights.fairshare),
        "PriorityWeightAge": round(weights.age),
        "PriorityWeightPartition": round(weights.partition),
        "PriorityWeightQOS": round(weights.qos),
        "PriorityMaxAge": units.format_duration(int(weights.max_age_s)),
        "PriorityDecayHalfLife": units.format_duration(fairshare.half_life_s),
        "PriorityFlags": ",".join(filter(None, flags)),
        "FairShareDampeningFactor": max(round(fairshare.dampening), 1),
    }


def _rule(policy: Policy, name: str, with_gpus: bool) -> dict[str, object]:
    rule = policy.partitions.get(name, PartitionRule())
    weights = rule.weights.over(policy.weights) if rule.weights else policy.weights
    parts = {"CPU": weights.cpu, "Mem": weights.memory_gb, "GRES/gpu": weights.gpu}
    # Slurm adds a type's weight to that of any GPU.
    parts |= {f"GRES/gpu:{kind}": max(w - weights.gpu, 0) for kind, w in weights.gpu_types.items()}
    written = [
        f"{key}={weight * rule.charge_factor:g}{'G' * (key == 'Mem')}"
        for key, weight in parts.items()
        if key == "CPU" or (weight and (with_gpus or key == "Mem"))
    ]
    found: dict[str, object] = {"TRESBillingWeights": f'"{",".join(written)}"'}
    if rule.deny_accounts and rule.allow_accounts is None:
        found["DenyAccounts"] = ",".join(sorted(rule.deny_accounts))
    else:
        found["AllowAccounts"] = ",".join(sorted(rule.allow_accounts or ["ALL"]))
    if rule.priority is not None:
        found["PriorityJobFactor"] = round(rule.priority * _TOP_FACTOR)
    return found


def _wishes(partition: Partition) -> dict[str, object]:
    wanted, found = partition.wanted or {}, dict[str, object]()
    if "nodes" in wanted:
        found["Nodes"] = wanted["nodes"] or '""'
    for name, key in ("max_time_s", "MaxTime"), ("default_time_s", "DefaultTime"):
        if name in wanted:
            found[key] = units.format_duration(wanted[name]) if wanted[name] else "UNLIMITED"
    if "default_memory_per_cpu_mb" in wanted:
        found["DefMemPerCPU"] = wanted["default_memory_per_cpu_mb"] or 0
    return found
