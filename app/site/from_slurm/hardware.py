"""Nodes and partitions, from `slurm.conf`."""

from collections.abc import Iterator, Sequence
from math import prod

from app.formats import hostlist, units
from app.formats.counts import parse_count
from app.formats.errors import FormatError
from app.formats.messages import shown
from app.formats.slurm_cluster import gpus_in, tag
from app.formats.slurm_conf import Line
from app.inventory.schemas import MAX_CPUS, MAX_GPUS, MAX_MEMORY_MB
from app.site.document import NodeEntry, PartitionEntry
from app.site.from_slurm import rules
from app.site.from_slurm.draft import Draft, Entry

_NOT_CARRIED = (
    *("AllowGroups", "AllowQos", "DenyQos", "QOS", "MaxNodes", "MaxMemPerCPU", "MaxMemPerNode"),
    *("MaxCPUsPerNode", "DefMemPerNode", "DefMemPerGPU", "DefCpuPerGPU", "OverSubscribe", "Shared"),
    *("PriorityTier", "RootOnly", "ReqResv", "ExclusiveUser", "MinNodes"),
)


def add_nodes(draft: Draft, lines: Sequence[Line], *, mock: bool) -> None:
    for line in _with_defaults(lines, "nodename"):
        with draft.reading(line):
            if len(draft.named["nodes"]) + hostlist.count_names(line.name) > hostlist.MAX_NAMES:
                raise FormatError(f"That makes over {hostlist.MAX_NAMES:,} nodes.")
            names, settings = hostlist.expand(line.name), _node(draft, line)
            if twice := draft.named["nodes"].keys() & set(names):
                raise FormatError(f"Node {hostlist.fold(twice)[:200]} is on an earlier line too.")
            NodeEntry.model_validate({"names": line.name} | settings)
            for name in names:
                entry = (draft.entry("nodes", name) or ({"mock": True} if mock else {})) | settings
                draft.named["nodes"][name] = {k: v for k, v in entry.items() if v and k != "names"}


def add_partitions(draft: Draft, lines: Sequence[Line], cluster: Line) -> None:
    sets = {line.name: line.values for line in lines if line.kind == "nodeset"}
    for line in _with_defaults(lines, "partitionname"):
        with draft.reading(line):
            values = line.values
            inherited = None if "defmempernode" in values else cluster.values.get("defmempercpu")
            per_cpu_mb = units.parse_memory_mb(values.get("defmempercpu") or inherited or "0")
            longest_s, usual_s = (
                units.parse_duration(values.get(key, "0").upper().replace("NONE", "0"))
                for key in ("maxtime", "defaulttime")
            )
            settings = {
                "nodes": hostlist.fold(_members(draft, values.get("nodes", ""), sets)),
                "default": values.get("default", "").upper() in ("YES", "TRUE", "1") or None,
                "max_time": units.format_duration(longest_s) if longest_s else None,
                "default_time": units.format_duration(min(usual_s, longest_s or usual_s))
                if usual_s
                else None,
                "default_memory_per_cpu": units.format_memory(per_cpu_mb) if per_cpu_mb else None,
            }
            draft.put("partitions", PartitionEntry, line.name, settings)
            if settings["default"]:  # Slurm takes the last
                for name in draft.named["partitions"].keys() - {line.name}:
                    draft.named["partitions"][name].pop("default", None)
            if values.get("state", "UP").upper() != "UP":
                draft.note("Partitions that Slurm has closed are open here", line.name)
            draft.note_unused(line, _NOT_CARRIED)
            rules.add_partition_rule(draft, line)


def _with_defaults(lines: Sequence[Line], kind: str) -> Iterator[Line]:
    defaults: dict[str, str] = {}
    for line in lines:
        if line.kind == kind and line.name.upper() == "DEFAULT":
            defaults |= line.values
        elif line.kind == kind:
            yield line._replace(values=defaults | line.values)


def _node(draft: Draft, line: Line) -> Entry:
    values = line.values

    def count(*keys: str, most: int = MAX_CPUS) -> int | None:
        key = next((each for each in keys if each.lower() in values), None)
        return (key and parse_count(values[key.lower()], key, least=1, most=most)) or None

    sockets = count("Sockets") or (count("Boards") or 1) * (count("SocketsPerBoard") or 1)
    threads = prod(count(key) or 1 for key in ("CoresPerSocket", "ThreadsPerCore"))
    cpus, memory_mb = (
        count("CPUs", "Procs") or sockets * threads,
        count("RealMemory", most=MAX_MEMORY_MB),
    )
    if not memory_mb:
        draft.note("Nodes with no RealMemory are given 1 GB for each CPU", line.name)
    if values.get("state", "").upper() in ("DOWN", "DRAIN", "FAIL", "FUTURE"):
        draft.note("Nodes that Slurm has as down or future count as capacity here", line.name)
    gpus = [
        (kind, parse_count(count, "GPUs", least=0, most=MAX_GPUS))
        for kind, count in gpus_in(values.get("gres", ""))
    ]
    if len({kind for kind, _ in gpus}) > 1:
        draft.note("A node has one type of GPU here, so these have their commonest", line.name)
    features = values.get("features") or values.get("feature", "")
    return {
        "cpus": cpus,
        "memory": units.format_memory(memory_mb or 1024 * cpus),
        "gpus": sum(n for _, n in gpus),
        "gpu_type": max(gpus, key=lambda each: each[1])[0] or None if gpus else None,
        "features": [tag(each) for each in features.split(",") if each],
    }


def _members(draft: Draft, listed: str, sets: dict[str, dict[str, str]]) -> set[str]:
    known, found = draft.known("nodes"), set[str]()
    for name in hostlist.expand(listed):
        if name.upper() == "ALL":
            found |= draft.named["nodes"].keys() or known
        elif name in sets and name not in known:
            feature = sets[name].get("feature", "").lower()
            found |= {n for n in known if feature in draft.entry("nodes", n).get("features", ())}
            found |= _members(draft, sets[name].get("nodes", ""), {})
        elif name in known:
            found.add(name)
        else:
            raise FormatError(f"No NodeName line that could be used has the node {shown(name)}.")
    return found
