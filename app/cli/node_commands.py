"""`nodes`, `partitions` and `node`."""

from typing import Annotated

import typer

from app.cli import display, inputs
from app.cli.client import Body, connect, given, path
from app.cli.display import SIMULATED, Json, number
from app.cli.node_history import history
from app.cli.several import for_each
from app.client.errors import Failure
from app.formats import hostlist
from app.formats.units import (
    human_duration,
    human_memory,
    parse_duration,
    parse_memory_mb,
    plural,
)

Nodes = Annotated[
    list[str], typer.Argument(metavar="NODES", help="Names or host lists, such as n[01-16].")
]
Reason = Annotated[str, typer.Option(help="Why, for whoever looks at the node next.")]


def register(cli: typer.Typer) -> None:
    cli.command()(nodes)
    cli.command()(partitions)
    node = typer.Typer(help="Show, add, drain, switch and retire nodes.", no_args_is_help=True)
    for command in (show, history, add, drain, resume, retire, switch, pin, unpin):
        node.command()(command)
    cli.add_typer(node, name="node")


def nodes(
    partition: Annotated[str | None, typer.Option("--partition", "-p")] = None,
    state: Annotated[str | None, typer.Option("--state", "-t", help="Such as idle.")] = None,
    os: Annotated[str | None, typer.Option(help="The one that is running.")] = None,
    name: Annotated[str | None, typer.Option("--name", "-n", help="Any part of it.")] = None,
    as_json: Json = False,
) -> None:
    """List the nodes, with what is allocated of each."""
    page = connect().listing("/nodes", partition=partition, state=state, os=os, name=name)
    if as_json:
        return display.print_json(page)
    rows = [
        {
            "NODE": node["name"],
            "STATE": node["state"],
            "OS": _os(node),
            "CPUS": f"{number(node['allocated_cpus'])}/{node['cpus']}",
            "MEM GB": f"{_gb(node['allocated_memory_mb'])}/{_gb(node['memory_mb'])}",
            "GPUS": _gpus(node),
            "NOTE": "; ".join(filter(None, [node["mock"] and SIMULATED, node["reason"]])),
        }
        for node in page["items"]
    ]
    return display.table(rows, empty="No nodes match.", right={"CPUS", "MEM GB"}, elastic={"NOTE"})


def partitions(as_json: Json = False) -> None:
    """List the partitions, with what is free in each."""
    page = connect().listing("/partitions")
    if as_json:
        return display.print_json(page)
    rows = [
        {
            "PARTITION": each["name"],
            "NODES": each["node_count"],
            "FREE CPUS": f"{number(each['free_cpus'])}/{each['cpus']:,}",
            "FREE GPUS": _free_gpus(each),
            "WAITING": each["jobs_waiting"],
            "MAX TIME": human_duration(each["max_time_s"]) if each["max_time_s"] else "none",
            "NOTE": _marks(each),
        }
        for each in page["items"]
    ]
    return display.table(
        rows,
        empty="There are no partitions. Add some with `fairgate site apply FILE`.",
        right={"NODES", "FREE CPUS", "FREE GPUS", "WAITING"},
        elastic={"NOTE"},
    )


def show(names: Nodes, as_json: Json = False) -> None:
    """Show nodes in full, with their jobs."""
    client, chosen = connect(), _expanded(names)

    def print_one(name: str, node: Body) -> None:
        if name != chosen[0]:
            display.say()
        _print_node(node)

    for_each(chosen, lambda name: client.get(path("nodes", name)), print_one, as_json=as_json)


def add(
    names: Nodes,
    cpus: Annotated[int, typer.Option(help="On each node.")],
    memory: Annotated[str, typer.Option("--memory", "--mem", help="On each, such as 64G.")],
    gpus: Annotated[int | None, typer.Option(help="On each node.")] = None,
    gpu_type: Annotated[str | None, typer.Option(help="Such as a100.")] = None,
    os: Annotated[list[str] | None, typer.Option(help="What they can boot, in order.")] = None,
    reboot_time: Annotated[str | None, typer.Option(help="Such as 5m.")] = None,
    image: str | None = None,
    feature: Annotated[list[str] | None, typer.Option(help="For --constraint.")] = None,
    partition: Annotated[list[str] | None, typer.Option(help="Partitions to join.")] = None,
    note: str | None = None,
    mock: Annotated[bool, typer.Option("--mock", help="Simulated: no script runs.")] = False,
    as_json: Json = False,
) -> None:
    """Add nodes that are alike."""
    chosen = _expanded(names)
    new = given(
        names=hostlist.fold(chosen),
        cpus=cpus,
        memory_mb=inputs.parsed("--memory", memory, parse_memory_mb),
        gpus=gpus,
        gpu_type=gpu_type,
        bootable=inputs.listed(os) or None,
        reboot_time_s=inputs.parsed("--reboot-time", reboot_time, parse_duration),
        image=image,
        features=inputs.listed(feature),
        partitions=inputs.listed(partition),
        note=note,
        mock=mock,
    )
    page = connect().post("/nodes", new)
    count = plural(len(chosen), f"{SIMULATED} node" if mock else "node")
    display.answer(page, f"Added {count}: {new['names']}.", as_json=as_json)


def drain(names: Nodes, reason: Reason, as_json: Json = False) -> None:
    """Let nodes finish their jobs, and give them no more."""
    _set_service(names, "drain", reason, as_json=as_json)


def resume(names: Nodes, reason: str | None = None, as_json: Json = False) -> None:
    """Put drained, retired or marked-down nodes back in service."""
    _set_service(names, "resume", reason, as_json=as_json)


def retire(names: Nodes, reason: Reason, as_json: Json = False) -> None:
    """Take empty nodes out of the inventory, keeping their history."""
    _set_service(names, "retire", reason, as_json=as_json)


def switch(
    names: Nodes,
    os: Annotated[str, typer.Option("--to", "--os", help="linux or windows.")],
    pin: Annotated[bool, typer.Option("--pin", help="Keep them there.")] = False,
    reason: str | None = None,
    as_json: Json = False,
) -> None:
    """Reboot dual-boot nodes into an OS, once their jobs have finished."""
    _set_os(names, "switch", given(os=os, pin=pin, reason=reason), as_json=as_json)


def pin(names: Nodes, as_json: Json = False) -> None:
    """Keep dual-boot nodes in their OS, whatever the queue needs."""
    _set_os(names, "pin", {}, as_json=as_json)


def unpin(names: Nodes, as_json: Json = False) -> None:
    """Let the queue switch nodes again."""
    _set_os(names, "unpin", {}, as_json=as_json)


def _set_os(names: list[str], action: str, body: Body, *, as_json: bool) -> None:
    client = connect()
    for_each(
        _expanded(names),
        lambda name: client.post(path("nodes", name, action), body),
        lambda name, node: display.say(f"{name}: {_os(node)}."),
        as_json=as_json,
    )


def _os(node: Body) -> str:
    to = f" to {node['switch']['to_os']}" if node["switch"] else ""
    return f"{node['os']}{to}{', pinned' if node['pinned'] else ''}"


def _set_service(names: list[str], action: str, reason: str | None, *, as_json: bool) -> None:
    client = connect()
    for_each(
        _expanded(names),
        lambda name: client.post(path("nodes", name, action), given(reason=reason)),
        lambda name, node: display.say(f"{name} is {node['state']}."),
        as_json=as_json,
    )


def _expanded(lists: list[str]) -> list[str]:
    if names := hostlist.expand(",".join(lists)):
        return list(dict.fromkeys(names))
    raise Failure("Name at least one node.")


def _print_node(node: Body) -> None:
    memory = f"{human_memory(node['allocated_memory_mb'])} of {human_memory(node['memory_mb'])}"
    display.details(
        {
            "Node": node["name"] + (f" ({SIMULATED})" if node["mock"] else ""),
            "State": node["state"],
            "Reason": node["reason"],
            "Partitions": ", ".join(node["partitions"]),
            "OS": _os(node),
            "Can boot": ", ".join(node["bootable"]) if node["bootable"][1:] else None,
            "Reboot time": node["usual_reboot_s"] and human_duration(round(node["usual_reboot_s"])),
            "Image": node["image"],
            "CPUs": f"{number(node['allocated_cpus'])} of {node['cpus']} allocated",
            "Memory": f"{memory} allocated",
            "GPUs": _gpus(node) and f"{_gpus(node).replace('/', ' of ', 1)} allocated",
            "Features": ", ".join(node["features"]),
            "Model": node["model"],
            "CPU model": node["cpu_model"],
            "Network": node["network"],
            "Note": node["note"],
            "Jobs": ", ".join(f"{job['label']} ({job['user']})" for job in node["jobs"]),
        }
    )


def _gb(mb: int) -> str:
    return number(round(mb / 1024, 1 if mb < 10 * 1024 else 0))


def _gpus(node: Body) -> str:
    text = f"{node['allocated_gpus']}/{node['gpus']} {node['gpu_type'] or ''}"
    return text.strip() if node["gpus"] else ""


def _free_gpus(partition: Body) -> str:
    total = sum(partition["gpus"].values())
    return f"{sum(partition['free_gpus'].values())}/{total}" if total else ""


def _marks(partition: Body) -> str:
    marks = {
        SIMULATED: partition["mock"],
        "default": partition["default"],
        "dedicated": partition["dedicated"],
        "preemptible": partition["preemptible"],
        "overcommits": partition["overcommit_for_gpus"],
        "not permitted": not partition["permitted"],
    }
    return ", ".join(mark for mark, applies in marks.items() if applies)
