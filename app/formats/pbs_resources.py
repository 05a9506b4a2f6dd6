"""The resources of `#PBS -l`, and how those that depend on each other are settled."""

import math
import re

from app.formats import values
from app.formats.constraints import parse_constraint
from app.formats.errors import FormatError
from app.formats.hostlist import count_names
from app.formats.messages import Warnings, closest, shown
from app.formats.pbs_chunks import cpu_count, read_nodes, read_select, size_mb
from app.formats.reading import Fields, Reader, Reading, Setting, Warn
from app.formats.units import MAX_VALUE_CHARS, human_duration, parse_duration

_CLOCK = re.compile(r"([0-9]+(?::[0-9]+){0,3})(?:\.[0-9]+)?")
_ARRANGEMENTS = ("free", "pack", "scatter", "vscatter")
_MEMORY_BY_PRECEDENCE = ("memory_mb", "memory_per_cpu_mb", "_mem", "_pmem", "_vmem", "_pvmem")


def read_resources(text: str, line: int | None, reading: Reading) -> None:
    for item in filter(None, text.split(",")):
        name, _, value = item.partition("=")
        if reader := _RESOURCES.get(name.lower()):
            reading.read(f"-l {name.lower()}", value, line, reader)
        else:
            guess = closest(name.lower(), _RESOURCES) if reading.warnings.has_room else None
            reading.warnings.add(
                line,
                f"The resource {shown(item)} has no effect here."
                + (f" Did you mean {guess}?" if guess else ""),
            )


def settle_resources(
    fields: Fields, sources: dict[str, Setting], reading: Reading, *, beside_sbatch: bool
) -> None:
    """Replace the provisional fields, whose keys begin with `_`, now that all are known."""
    select = reading.settings.get("-l select")
    arrangement = fields.pop("_arrangement", None)
    if arrangement in ("pack", "free") and fields.get("nodes", 1) > 1:
        if select and arrangement == "pack":
            _pack_chunks(fields, sources, select)
        elif select and _can_share_nodes(fields):
            _let_chunks_share_nodes(fields, sources, select)
        else:
            reading.warnings.add(
                sources["_arrangement"].line,
                f"place={arrangement} has no effect here; the job gets {fields['nodes']} nodes.",
            )
    ncpus = reading.settings.get("-l ncpus")
    if ncpus and not select and (tasks := sources.get("tasks_per_node") or sources.get("tasks")):
        del fields["cpus_per_task"]
        reading.warnings.add(
            ncpus.line, f"-l ncpus has no effect, because {tasks.place} counts the CPUs."
        )
    if beside_sbatch and not select and "tasks_per_node" in fields and "tasks" not in fields:
        # A script with #SBATCH lines is written for Slurm, which makes a total of ppn.
        fields["tasks"] = fields["nodes"] * fields.pop("tasks_per_node")
        sources["tasks"] = sources["tasks_per_node"]
    _settle_memory(fields, sources, reading.warnings)


def _pack_chunks(fields: Fields, sources: dict[str, Setting], select: Setting) -> None:
    chunks, fields["nodes"] = fields["nodes"], 1
    fields |= {key: fields[key] * chunks for key in ("memory_mb", "gpus") if key in select.fields}
    fields["tasks_per_node"] = fields.get("tasks_per_node", 1) * chunks
    sources["tasks_per_node"] = select


def _can_share_nodes(fields: Fields) -> bool:
    """Not when hosts are named, nor when a chunk's tasks must stay beside GPUs that they share."""
    return "node_list" not in fields and not fields.get("gpus", 0) % fields.get("tasks_per_node", 1)


def _let_chunks_share_nodes(fields: Fields, sources: dict[str, Setting], select: Setting) -> None:
    tasks = fields.pop("tasks_per_node", 1)
    shared: Fields = {"tasks": fields.pop("nodes") * tasks}
    if mb := fields.pop("memory_mb", 0):
        shared["memory_per_cpu_mb"] = math.ceil(mb / (tasks * fields.get("cpus_per_task", 1)))
    if gpus := fields.pop("gpus", 0):
        shared["gpus_per_task"] = gpus // tasks
    fields |= shared
    sources |= dict.fromkeys(shared, select)


def _settle_memory(fields: Fields, sources: dict[str, Setting], warnings: Warnings) -> None:
    asked = [key for key in _MEMORY_BY_PRECEDENCE if key in fields]
    if not asked:
        return
    used, source = asked[0], sources[asked[0]]
    for key in asked[1:]:
        del fields[key]
        warnings.add(
            sources[key].line,
            f"{sources[key].option} has no effect, because {source.place} sets the memory.",
        )
    if used in ("_vmem", "_pvmem"):
        warnings.add(source.line, f"{source.option} is read as real memory, not virtual.")
    if used in ("_pmem", "_pvmem"):
        key, parts = "memory_per_cpu_mb", 1
    elif used in ("_mem", "_vmem") and "tasks" in fields and "nodes" not in fields:
        key, parts = "memory_per_cpu_mb", fields["tasks"]
    elif used in ("_mem", "_vmem"):
        key, parts = "memory_mb", fields.get("nodes", 1)
    else:
        return
    fields[key], sources[key] = math.ceil(fields.pop(used) / parts), source


def _walltime(key: str) -> Reader:
    def read(text: str, warn: Warn) -> Fields:
        clock = _CLOCK.fullmatch(text) if len(text) <= MAX_VALUE_CHARS else None
        if clock is None:
            try:
                return {key: parse_duration(text)}
            except FormatError:
                raise FormatError(
                    f"{shown(text)} is not a length of time. Write hours:minutes:seconds (1:30:00)."
                ) from None
        parts = clock[1].split(":")
        scaled = zip(reversed(parts), (1, 60, 3_600, 86_400), strict=False)
        seconds = parse_duration(f"{sum(int(part) * scale for part, scale in scaled)}s")
        if seconds and (len(parts) == 2 or (len(parts) == 1 and seconds < 300)):
            warn(
                f"{shown(text)} means {human_duration(seconds)} in PBS. "
                "Write hours:minutes:seconds in full."
            )
        return {key: seconds}

    return read


def _size(key: str) -> Reader:
    return lambda text, warn: {key: size_mb(text, warn)}


def _read_place(text: str, warn: Warn) -> Fields:
    fields: Fields = {}
    for part in text.lower().split(":"):
        if part in _ARRANGEMENTS:
            fields["_arrangement"] = part
        elif part in ("excl", "exclhost", "shared"):
            fields["exclusive"] = part != "shared"
        else:
            warn(f"{shown(part)} in place= has no effect here.")
    return fields


def _read_access_policy(text: str, warn: Warn) -> Fields:
    if text.lower() in ("singlejob", "shared"):
        return {"exclusive": text.lower() == "singlejob"}
    warn(f"{shown('naccesspolicy=' + text)} has no effect here.")
    return {}


def _read_feature(text: str, warn: Warn) -> Fields:
    return values.checked("constraint", parse_constraint)(text.replace(":", "&"), warn)


def _read_cpus(text: str, warn: Warn) -> Fields:
    return {"cpus_per_task": float(cpu_count(text, "ncpus"))}


_read_gpus = values.count("gpus", "number of GPUs", values.MAX_GPUS, least=0)

_RESOURCES: dict[str, Reader] = {
    "feature": _read_feature,
    "file": _size("tmp_mb"),
    "gpus": _read_gpus,
    "host": values.checked("node_list", count_names),
    "image": values.identifier("image"),
    "max_walltime": _walltime("time_limit_s"),
    "mem": _size("_mem"),
    "min_walltime": _walltime("time_min_s"),
    "naccesspolicy": _read_access_policy,
    "ncpus": _read_cpus,
    "ngpus": _read_gpus,
    "nodes": read_nodes,
    "os": lambda text, warn: {"os": values.bounded(text).lower()},
    "place": _read_place,
    "pmem": _size("_pmem"),
    "procs": values.count("tasks", "number of processors", values.MAX_TASKS),
    "pvmem": _size("_pvmem"),
    "qos": values.identifier("qos"),
    "select": read_select,
    "vmem": _size("_vmem"),
    "walltime": _walltime("time_limit_s"),
}
