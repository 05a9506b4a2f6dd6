"""Says in words what a change did to a job. Everyone signed in can read a job's history."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from app.formats import units
from app.inventory.catalog import Catalog
from app.jobs.schemas import PRIVATE_FIELDS, ResolvedJob

_MAX_VALUE_CHARS = 100
_WORDS = {
    "qos": "QOS",
    "os": "OS",
    "max_nodes": "most nodes",
    "cpus_per_task": "CPUs per task",
    "cpus_per_gpu": "CPUs per GPU",
    "memory_mb": "memory per node",
    "memory_per_cpu_mb": "memory per CPU",
    "memory_per_gpu_mb": "memory per GPU",
    "gpus": "GPUs per node",
    "gpus_per_job": "GPUs in all",
    "gpus_per_task": "GPUs per task",
    "gpu_type": "GPU type",
    "time_limit_s": "time limit",
    "begin": "begin time",
    "exclusive": "exclusive nodes",
    "exclude_nodes": "excluded nodes",
    "licenses": "licences",
    "array_throttle": "tasks at once",
}
_OF_THE_SUBMISSION = ("dependency", "array_throttle")


def of_change(by: str, changes: Mapping[str, Any], result: ResolvedJob, site: Catalog) -> str:
    """Gives the values that were granted, which are not always those that were asked for."""
    parts = []
    for name, asked in changes.items():
        words = _WORDS.get(name, name.replace("_", " "))
        value = None if name in _OF_THE_SUBMISSION else getattr(result, name)
        if name in PRIVATE_FIELDS:
            parts.append(f"its {words}")
        elif value is None and asked is None:
            parts.append(f"{words} cleared")
        else:
            parts.append(f"{words} to {_shown(name, asked if value is None else value, site)}")
    return f"Changed by {by}: {'; '.join(parts)}."


def _shown(name: str, value: Any, site: Catalog) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return site.moment(value.timestamp())
    if name in ("time_limit_s", "array_throttle") and not value:
        return "unlimited"
    if name == "time_limit_s":
        return units.human_duration(value)
    if name.endswith("_mb"):
        return units.human_memory(value) if value else "all of the node's"
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _MAX_VALUE_CHARS else f"{text[:_MAX_VALUE_CHARS]}…"
