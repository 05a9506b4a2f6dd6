"""The policy's part of Slurm's settings."""

import re

from app.engine.model import DEFAULT_QOS
from app.formats import units
from app.formats.counts import parse_count
from app.formats.errors import FormatError
from app.formats.messages import shown
from app.formats.slurm_conf import Line
from app.policy.schemas import Fairshare, License, PartitionRule, Priority, Qos
from app.site.from_slurm.draft import Draft, Entry

_WEIGHTS = ("fairshare", "age", "partition", "qos")
_NOT_CARRIED = (
    "PriorityWeightJobSize",
    "PriorityWeightTRES",
    "JobSubmitPlugins",
    "Prolog",
    "Epilog",
)
_WEIGHT = re.compile(r"([0-9]{1,9}\.?[0-9]{0,12}|\.[0-9]{1,12})([kmgtp]?)")
_USUAL_HALF_LIFE = _USUAL_MAX_AGE = "7-0"
_NO_DECAY_S = 3650 * 86400
_MOST_POINTS = 2**32


def add_cluster_rules(draft: Draft, cluster: Line) -> None:
    values = cluster.values
    draft.note_unused(cluster, _NOT_CARRIED)
    if values.get("preempttype", "preempt/none") != "preempt/none":
        draft.note("Preemption is not carried over. Mark a partition or a QOS preemptible")
    for each in filter(None, values.get("licenses", "").lower().split(",")):
        name, _, written = each.replace("*", ":").partition(":")
        count = parse_count(written or "1", "number of licences", least=0, most=10**8)
        draft.rules("licenses", name).update(License(count=count).model_dump(exclude_none=True))
    weights = {
        name: parse_count(values.get(f"priorityweight{name}", "0"), "weight", least=0, most=10**9)
        for name in _WEIGHTS
    }
    if not any(weights.values()) or values.get("prioritytype") == "priority/basic":
        if {"prioritytype", "schedulertype"} & values.keys():
            draft.note('Slurm ran jobs as they came. For that, set the policy\'s preset to "easy"')
        return
    half_life_s = units.parse_duration(values.get("prioritydecayhalflife", _USUAL_HALF_LIFE))
    max_age_s = units.parse_duration(values.get("prioritymaxage", _USUAL_MAX_AGE))
    flags = values.get("priorityflags", "").upper()
    if "MAX_TRES" in flags:
        draft.note("MAX_TRES is not carried over. A job's usage here sums its weighted resources")
    classic = "NO_FAIR_TREE" in flags or "DEPTH_OBLIVIOUS" in flags
    fairshare = {
        "algorithm": "classic" if classic else "fair_tree",
        "half_life_s": half_life_s or _NO_DECAY_S,
        "dampening": values.get("fairsharedampeningfactor", 1) if classic else 1,
    }
    checked = Fairshare.model_validate(fairshare).model_dump(include=set(fairshare))
    priority = Priority.model_validate(weights | {"max_age_s": max_age_s or None})
    draft.rules("fairshare").update(checked)
    draft.policy |= {"preset": "fairshare", "priority": priority.model_dump(exclude_none=True)}
    draft.policy.pop("idle_slots", None)


def add_partition_rule(draft: Draft, line: Line) -> None:
    rule: Entry = {}
    for key in ("allow", "deny"):
        names = line.values.get(f"{key}accounts", "all").lower().split(",")
        if names not in (["all"], [""], ["root"] * (key == "allow")):
            rule[f"{key}_accounts"] = [each for each in names if draft.has("accounts", each)]
            for name in set(names) - draft.known("accounts"):
                draft.note("Partitions name accounts that no dump gave, which are left out", name)
    if "allow_accounts" in rule:  # which Slurm prefers
        rule.pop("deny_accounts", None)
    if weights := _billing_weights(draft, line):
        rule["weights"] = weights
    if rule:
        PartitionRule.model_validate(rule)
        draft.rules("partitions", line.name).update(rule)


def add_qos(draft: Draft, line: Line) -> None:
    values = line.values
    rule: Entry = {"charge_factor": values.get("usagefactor", 1)}
    if longest_s := units.parse_duration(values.get("maxwalldurationperjob", "0")):
        rule["max_time_s"] = longest_s
    checked = Qos.model_validate(rule).model_dump(exclude_defaults=True)
    draft.rules("qos", line.name.lower()).update(checked)
    if line.name.lower() != DEFAULT_QOS and "allow_accounts" not in draft.rules(
        "qos", line.name.lower()
    ):
        draft.note("Anyone may use these QOS until you give each its allow_accounts", line.name)
    draft.note_unused(line, ["Preempt"])


def rank(draft: Draft, table: str, factors: dict[str, str]) -> None:
    """Slurm divides each one's priority by the highest."""
    points = {n: parse_count(f, "priority", least=0, most=_MOST_POINTS) for n, f in factors.items()}
    if len(set(points.values())) > 1 and draft.policy.get("preset") not in ("fcfs", "easy"):
        for name, each in points.items():
            draft.rules(table, name)["priority"] = round(each / max(points.values()), 6)


def _billing_weights(draft: Draft, line: Line) -> Entry:
    weights: Entry = {}
    for each in filter(None, line.values.get("tresbillingweights", "").lower().split(",")):
        name, _, written = each.strip().partition("=")
        if not (found := _WEIGHT.fullmatch(written)):
            raise FormatError(f"{shown(each)} is not a weight, such as CPU=1.0 or Mem=0.25G.")
        weights = weights or {"cpu": 0, "memory_gb": 0, "gpu": 0}
        weight = float(found[1])
        if name == "mem":  # for each MiB, unless it names another unit
            weights["memory_gb"] = weight * 1024.0 ** (2 - "kmgtp".index(found[2] or "m"))
        elif name in ("cpu", "gres/gpu"):
            weights[name.removeprefix("gres/")] = weight
        elif name.startswith("gres/gpu:"):
            weights.setdefault("gpu_types", {})[name.partition(":")[2]] = weight
        else:
            draft.note("Only CPUs, memory and GPUs have billing weights here", name)
    return weights
