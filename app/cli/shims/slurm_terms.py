"""A job in Slurm's words and notations."""

import math
import os
import time
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import groupby

from app.cli.shims.server import WAITING
from app.client.connection import Body
from app.client.errors import Failure
from app.formats import hostlist
from app.formats.arrays import ArraySpec
from app.formats.patterns import expand_pattern
from app.formats.units import format_duration, format_memory

CLUSTER = "fairgate"
NULL = "(null)"
KEPT_S = 300
"""How long squeue and scontrol go on listing a job that has ended: Slurm's MinJobAge."""

# `starting` is not CONFIGURING, because some tools take any state that they do not know for an end.
_STATES = {
    "pending": ("PENDING", "PD"),
    "held": ("PENDING", "PD"),
    "starting": ("RUNNING", "R"),
    "running": ("RUNNING", "R"),
    "completed": ("COMPLETED", "CD"),
    "failed": ("FAILED", "F"),
    "cancelled": ("CANCELLED", "CA"),
    "timeout": ("TIMEOUT", "TO"),
    "out_of_memory": ("OUT_OF_MEMORY", "OOM"),
    "node_failed": ("NODE_FAIL", "NF"),
}
_STATES_NEVER_SEEN = (
    *("SUSPENDED", "S", "COMPLETING", "CG", "CONFIGURING", "CF", "PREEMPTED", "PR", "STOPPED"),
    *("ST", "BOOT_FAIL", "BF", "DEADLINE", "DL", "REQUEUED", "RQ", "RESIZING", "RS", "REVOKED"),
    *("RV", "SPECIAL_EXIT", "SE", "REQUEUE_HOLD", "RH", "REQUEUE_FED", "RF", "SIGNALING", "SI"),
    *("STAGE_OUT", "SO", "RESV_DEL_HOLD", "RD"),
)
_END_REASONS = {
    "failed": "NonZeroExitCode",
    "timeout": "TimeLimit",
    "out_of_memory": "OutOfMemory",
    "node_failed": "NodeDown",
}
# A listed job has its reason only as a sentence. The first of these that is in it decides.
_WAIT_REASONS = {
    "its dependency": "Dependency",
    "next pass": "None",
    "may not start before": "BeginTime",
    "its % limit": "JobArrayTaskLimit",
    "licences": "Licenses",
    "Its reservation": "Reservation",
    "more time than QOS": "QOSMaxWallDurationPerJobLimit",
    "more time than the limit": "PartitionTimeLimit",
    "no longer has QOS": "InvalidQOS",
    "the limit of": "AssociationResourceLimit",
    "idle queue": "AssociationJobLimit",
    "spent its budget": "AssocGrpBillingMinutes",
    "may not use": "AccountNotAllowed",
    "Account ": "InvalidAccount",
    "maintenance window": "ReqNodeNotAvail",
    "are kept for": "ReqNodeNotAvail",
    "Too few nodes": "ReqNodeNotAvail",
    "ahead of": "Priority",
    "waits behind": "Priority",
}
_FEWEST_FOR_A_STEP = 6
_SIGNALLED = 128


def state(job: Body) -> str:
    return _STATES[job["state"]][0]


def state_code(job: Body) -> str:
    return _STATES[job["state"]][1]


def states_named(names: Iterable[str]) -> set[str]:
    """Fairgate's states for some of Slurm's, which may be codes."""
    found: set[str] = set()
    for name in names:
        word = name.upper()
        ours = {each for each, theirs in _STATES.items() if word in (*theirs, "ALL")}
        if not ours and word not in _STATES_NEVER_SEEN:
            raise Failure(f"Invalid job state specified: {name}")
        found |= ours
    return found


def reason(job: Body) -> str:
    sentence = job["reason"] or ""
    if job["state"] == "held":
        by_another = sentence.startswith("Held by ") and sentence != f"Held by {job['user']}."
        return "JobHeldAdmin" if by_another else "JobHeldUser"
    if job["state"] != "pending":
        return _END_REASONS.get(job["state"], "None")
    return next((code for words, code in _WAIT_REASONS.items() if words in sentence), "Resources")


def folded(jobs: Iterable[Body]) -> list[Body]:
    """An array's waiting tasks become one job, labelled like `15_[2-9%4]`, with `indexes`."""

    def bundle(job: Body) -> tuple[int, str]:
        if job["array_id"] and job["state"] in WAITING:
            return job["array_id"], job["state"]
        return job["id"], ""

    found = []
    for (_, waiting), group in groupby(sorted(jobs, key=bundle), bundle):
        tasks = sorted(group, key=lambda task: task["id"])
        first = tasks[0]
        if waiting and len(tasks) > 1:
            indexes = _ranges([task["array_index"] for task in tasks], first["array_throttle"])
            label = f"{first['label'].partition('_')[0]}_[{indexes}]"
            first = first | {"id": first["array_id"], "label": label, "indexes": indexes}
        found.append(first)
    return found


def _ranges(indexes: list[int], throttle: int | None) -> str:
    text = str(ArraySpec(tuple(indexes)))
    if ":" in text and len(indexes) < _FEWEST_FOR_A_STEP:
        text = ",".join(map(str, indexes))
    return f"{text}%{throttle}" if throttle else text


def array_task(job: Body) -> str:
    return "N/A" if job["array_index"] is None else str(job.get("indexes", job["array_index"]))


def now() -> datetime:
    return datetime.now().astimezone()


def recently() -> datetime:
    return now() - timedelta(seconds=KEPT_S)


def moment(at: str | datetime | None, absent: str) -> str:
    if at is None:
        return absent
    local = (datetime.fromisoformat(at) if isinstance(at, str) else at).astimezone()
    style = os.environ.get("SLURM_TIME_FORMAT", "")
    return time.strftime(style if "%" in style else "%Y-%m-%dT%H:%M:%S", local.timetuple())


def start(job: Body) -> str | None:
    """Real or expected, as is the end."""
    at: str | None = job["started_at"] or job["estimated_start"]
    return at or (job["begin"] if job["state"] == "pending" else None)


def end(job: Body) -> datetime | None:
    if job["ended_at"]:
        return datetime.fromisoformat(job["ended_at"])
    if (begun := start(job)) and job["time_limit_s"]:
        return datetime.fromisoformat(begun) + timedelta(seconds=job["time_limit_s"])
    return None


def elapsed_s(job: Body) -> int:
    return int(job["elapsed_s"] or 0)


def limit(seconds: int | None) -> str:
    return format_duration(seconds) if seconds else "UNLIMITED"


def brief_duration(seconds: int) -> str:
    """`[D-][H:]M:SS`, as squeue and sinfo write it."""
    text = format_duration(seconds)
    return text if "-" in text else text.removeprefix("00:").removeprefix("0")


def exit_code(job: Body) -> str:
    """`CODE:SIGNAL`. A script may exit with 137 itself, so only a stopped job shows a signal."""
    code = job["exit_code"] or int(job["state"] == "failed")  # such as one that could not start
    stopped = job["state"] != "failed" and code > _SIGNALLED
    return f"0:{code - _SIGNALLED}" if stopped else f"{code}:0"


def node_list(job: Body) -> str:
    return hostlist.fold(job["node_names"])


def nodes(job: Body) -> int:
    return int(job["nodes"] or job["min_nodes"])


def tasks(job: Body) -> int:
    return int(job["tasks"] or nodes(job) * (job["tasks_per_node"] or 1))


def cpus(job: Body) -> int:
    return math.ceil(float(job["cpus"] or tasks(job) * job["cpus_per_task"]))


def cpus_per_node(job: Body) -> int:
    """The fewest that a node must give it."""
    return math.ceil(float(job["cpus_per_task"] * (job["tasks_per_node"] or 1)))


def memory_mb(job: Body) -> int:
    """Over all its nodes."""
    return int((job["memory_mb"] or 0) * nodes(job) or (job["memory_per_cpu_mb"] or 0) * cpus(job))


def least_memory(job: Body) -> str:
    """For a CPU, if that is how it was asked for, or else for a node."""
    mb = job["memory_per_cpu_mb"] or job["memory_mb"]
    return format_memory(mb) if mb else "0"


def gpus(job: Body) -> int:
    per_node = (job["gpus"] or 0) * nodes(job)
    return int(per_node or job["gpus_per_job"] or (job["gpus_per_task"] or 0) * tasks(job))


def gres(count: int | None, kind: str | None) -> str:
    return ":".join(filter(None, ["gpu", kind, str(count)])) if count else ""


def job_gres(job: Body, field: str) -> str:
    return f"gres:{gres(job[field], job['gpu_type'])}" if job[field] else "N/A"


def tres(job: Body) -> list[str]:
    found = [f"cpu={cpus(job)}", f"mem={format_memory(memory_mb(job))}", f"node={nodes(job)}"]
    if count := gpus(job):
        found.append(f"gres/gpu={count}")
        found += [f"gres/gpu:{job['gpu_type']}={count}"] if job["gpu_type"] else []
    return found


def dependency(job: Body) -> str:
    return f"{job['dependency']}(unfulfilled)" if reason(job) == "Dependency" else NULL


def stream_path(job: Body, stream: str) -> str:
    pattern = job[stream] or job["output"]
    if not pattern:
        return NULL
    path = expand_pattern(
        pattern,
        job_id=job["id"],
        array_id=job["array_id"] or job["id"],
        array_index=job["array_index"],
        name=job["name"],
        user=job["user"],
        node=next(iter(job["node_names"]), "%N"),
        windows=job["os"] == "windows",
    )
    whole = path.startswith("/") or job["os"] == "windows" or not job["workdir"]
    return path if whole else f"{job['workdir'].rstrip('/')}/{path}"
