"""Why Slurm keeps a job waiting, in plain words."""

import re
from functools import lru_cache
from typing import NamedTuple


class Reason(NamedTuple):
    blocker: str
    """As for a job that Fairgate schedules."""
    sentence: str


_NODES_OUT = Reason("resources", "Nodes that it needs are down, drained or reserved.")
_KNOWN = {
    "None": Reason("next_pass", "Slurm has not yet looked for room for it."),
    "Resources": Reason("resources", "It is first in line, and waits for room to come free."),
    "Priority": Reason("priority", "Jobs with a higher priority are ahead of it."),
    "Dependency": Reason("dependency", "It waits for a job that it depends on."),
    "DependencyNeverSatisfied": Reason(
        "dependency", "A job that it depends on ended the wrong way, so it will never start."
    ),
    "BeginTime": Reason("begin", "Its earliest start has not come yet."),
    "JobArrayTaskLimit": Reason("throttle", "Its array has as many tasks running as it allows."),
    "JobHeldUser": Reason("held", "It is on hold. Release it to let it run."),
    "JobHeldAdmin": Reason("held", "An admin of Slurm has held it, and only one can release it."),
    "JobHoldMaxRequeue": Reason("held", "It was requeued too many times, so Slurm holds it."),
    "Licenses": Reason("license", "It waits for a licence."),
    "Reservation": Reason("reservation", "It waits for its reservation."),
    "ReservationDeleted": Reason("held", "Its reservation has gone, so Slurm holds it."),
    "ReqNodeNotAvail": _NODES_OUT,
    "Nodes": _NODES_OUT,
    "NodeDown": _NODES_OUT,
    "Constraints": Reason("resources", "No node that meets its constraints is free."),
    "BadConstraints": Reason("never", "No node meets its constraints."),
    "PartitionDown": Reason("partition", "Its partition is down."),
    "PartitionInactive": Reason("partition", "Its partition is closed."),
    "PartitionTimeLimit": Reason("never", "It asks for more time than its partition allows."),
    "PartitionNodeLimit": Reason("never", "Its partition cannot give it that number of nodes."),
    "PartitionConfig": Reason("never", "It asks for more than its partition has or allows."),
    "MaxMemPerLimit": Reason("never", "It asks for more memory than its partition allows."),
    "InvalidAccount": Reason("account", "Slurm does not let its owner use its account."),
    "InvalidQOS": Reason("qos", "Slurm does not let its owner use its QOS."),
    "AccountNotAllowed": Reason("account", "Its account may not use its partition."),
    "QOSNotAllowed": Reason("qos", "Its QOS may not be used in its partition."),
    "QOSUsageThreshold": Reason("qos", "Its lab has used too much lately for its QOS."),
    "AccountingPolicy": Reason("limit", "A limit in Slurm's accounting holds it back."),
    "Cleaning": Reason("next_pass", "Slurm is still clearing up after its last run."),
    "Prolog": Reason("next_pass", "Slurm is preparing its nodes."),
    "SchedDefer": Reason("next_pass", "Slurm has put off looking for room for it."),
}
_LIMIT = re.compile(r"(Assoc(?:iation)?|QOS)?(Grp|Max|Min)?(\w+?)(Limit)?")
_WHOSE = {"PerUser": "for each user", "PerAccount": "for each account", "PerJob": "for one job"}
_WHOSE |= {"PerNode": "for one node"}
_MEASURES = {
    "submit": "queued jobs",
    "job": "running jobs",
    "cpu": "CPUs",
    "mem": "memory",
    "node": "nodes",
    "gres": "GPUs or other devices",
    "wall": "run time",
    "time": "run time",
    "billing": "billing units",
    "license": "licences",
}


@lru_cache(maxsize=1024)
def reason_of(code: str) -> Reason:
    """A code that is not known is passed on as it came."""
    word = re.split(r"[ ,_]", code)[0]
    if word in _KNOWN:
        return _KNOWN[word]
    if re.search("requeued.in.held", code, re.IGNORECASE):
        return Reason("held", "It was requeued on hold. Release it to let it run.")
    if re.search("requeued.held", code, re.IGNORECASE):
        return Reason("held", f"It could not be started, so Slurm holds it ({code}).")
    if (limit := _LIMIT.fullmatch(code)) and (limit[1] or limit[2]):
        return Reason("limit", f"{_about_limit(limit[1] or 'QOS', limit[2], limit[3])} ({code}).")
    return Reason("other", f"Slurm gives the reason as {code}.")


def _about_limit(holder: str, kind: str | None, what: str) -> str:
    measure = next((v for k, v in _MEASURES.items() if what.lower().startswith(k)), "resources")
    measure = f"minutes of {measure}" if "Min" in what else measure
    whose = next((f" {words}" for key, words in _WHOSE.items() if key in what), "")
    subject = "its QOS" if holder == "QOS" else "its account"
    if kind == "Min":
        return f"It asks for fewer {measure} than {subject} requires"
    return f"It would pass the limit that {subject} has on {measure}{whose}"
