"""The sizes and times that people type into a job's forms, as the fields of a request."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from app.engine.model import DEFAULT_QOS
from app.formats import units
from app.formats.errors import FormatError
from app.formats.messages import shown
from app.pages.forms import Form
from app.platform.database import Tx
from app.policy import versions

_CPUS = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?|\.[0-9]{1,9}")
_GPUS = re.compile(r"(?:gpu:)?(?:([\w.-]+):)?([0-9]{1,9})")
_NODES = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


def _cpus(text: str) -> dict[str, Any]:
    if not _CPUS.fullmatch(text):
        raise FormatError(f"{shown(text)} is not a number of CPUs. Write one such as 4 or 0.5.")
    return {"cpus_per_task": float(text)}


def _gpus(text: str) -> dict[str, Any]:
    if not (match := _GPUS.fullmatch(text)):
        raise FormatError(f"{shown(text)} is not a number of GPUs. Write one such as 2 or a100:2.")
    return {"gpus": int(match[2]), "gpu_type": match[1]}


def _nodes(text: str) -> dict[str, Any]:
    if not (match := _NODES.fullmatch(text)):
        raise FormatError(f"{shown(text)} is not a number of nodes. Write one such as 2 or 2-4.")
    return {"nodes": int(match[1]), "max_nodes": match[2] and int(match[2])}


_READERS: Mapping[str, Callable[[str], dict[str, Any]]] = {
    "time": lambda text: {"time_limit_s": units.parse_duration(text)},
    "memory": lambda text: {"memory_mb": units.parse_memory_mb(text)},
    "cpus": _cpus,
    "gpus": _gpus,
    "nodes": _nodes,
}

PLAIN = ("name", "account", "partition", "qos", "os", "software", "nodes", "tasks", "array")
"""Fields of a form that have the request's own names."""

COVERS = {
    "time": ("time_limit_s",),
    "memory": ("memory_mb", "memory_per_cpu_mb", "memory_per_gpu_mb"),
    "cpus": ("cpus_per_task", "cpus_per_gpu"),
    "gpus": ("gpus", "gpus_per_job", "gpus_per_task", "gpu_type"),
}
"""The request's fields for each of the form's that has another name."""

SHOWN_AT = {field: name for name, fields in COVERS.items() for field in fields}


def read(form: Form, names: Iterable[str]) -> dict[str, Any]:
    """Of those that are not blank. One that cannot be read leaves its error in the form."""
    fields: dict[str, Any] = {}
    for name, text in form.filled(*names).items():
        try:
            fields |= _READERS[name](text) if name in _READERS else {name: text}
        except FormatError as error:
            form.refuse(name, str(error))
    return fields


def as_typed(options: Mapping[str, Any]) -> dict[str, str]:
    """The reverse of `read`, for those options that a form has a field for."""
    typed = {name: str(options[name]) for name in PLAIN if options.get(name)}
    if (seconds := options.get("time_limit_s")) is not None:
        typed["time"] = units.format_duration(seconds) if seconds else "unlimited"
    if (memory_mb := options.get("memory_mb")) is not None:
        typed["memory"] = units.format_memory(memory_mb) if memory_mb else "0"
    if cpus := options.get("cpus_per_task"):
        typed["cpus"] = f"{cpus:g}"
    if (gpus := options.get("gpus")) is not None:
        typed["gpus"] = f"{options.get('gpu_type') or ''}:{gpus}".removeprefix(":")
    if "nodes" in typed and options.get("max_nodes"):
        typed["nodes"] += f"-{options['max_nodes']}"
    return typed


def qos_names(tx: Tx) -> list[str]:
    """Empty where the site has no levels to choose from."""
    levels = versions.in_force(tx).policy.qos
    return sorted({DEFAULT_QOS, *levels}) if levels else []
