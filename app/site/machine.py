"""A site file as the simulator takes it, with no database in between."""

from collections.abc import Collection, Sequence
from typing import Any

from app.engine.model import Account, Node, Partition
from app.engine.replay import Machine, Queue
from app.formats import hostlist
from app.inventory.catalog import slug
from app.platform.errors import Invalid, suggest
from app.policy.references import named_in
from app.policy.schemas import Policy
from app.site.document import MAX_ENTRIES, NodeEntry, SiteFile


def machine_of(file: SiteFile) -> Machine:
    document = file.document
    _check_distinct(file, "partitions", document.partitions)
    _check_distinct(file, "accounts", document.accounts)
    default_accounts = {
        user: spec.name
        for spec in sorted(document.accounts, key=lambda spec: spec.name, reverse=True)
        for user in (*spec.members, *spec.pis)
    }
    default_accounts |= {u.name: u.default_account for u in document.users if u.default_account}
    shares = {spec.name: 0 if spec.closed else spec.shares for spec in document.accounts}
    return Machine(_nodes(file), _queues(file), _accounts(file), default_accounts, shares=shares)


def check_names(policy: Policy, machine: Machine, accounts: Collection[str]) -> None:
    """Refuses a rule about something that is not there. `accounts` are those of the trace."""
    known = {
        "partition": set(machine.queues),
        "account": {*accounts, *(each.name for each in machine.accounts)},
    }
    for place, kind, name in named_in(policy):
        if kind in known and name not in known[kind]:
            raise Invalid(f"{place}: there is no {kind} {name}.{suggest(name, known[kind])}")


def _check_distinct(file: SiteFile, table: str, entries: Sequence[Any]) -> None:
    seen: set[str] = set()
    for index, entry in enumerate(entries):
        if entry.name in seen:
            message = f"{entry.name} is in an earlier entry too; list it once"
            raise file.refuse((table, index, "name"), message)
        seen.add(entry.name)


def _nodes(file: SiteFile) -> list[Node]:
    entries: dict[str, NodeEntry] = {}
    for index, entry in enumerate(file.document.nodes):
        names = hostlist.expand(entry.names)
        if twice := entries.keys() & names:
            message = f"{hostlist.fold(twice)[:200]} is in an earlier entry too; list it once"
            raise file.refuse(("nodes", index, "names"), message)
        entries |= dict.fromkeys(names, entry)
        if len(entries) > MAX_ENTRIES:
            message = f"a site may have at most {MAX_ENTRIES:,} nodes"
            raise file.refuse(("nodes", index, "names"), message)
    member_of: dict[str, set[str]] = {}
    for index, partition in enumerate(file.document.partitions):
        names = hostlist.expand(partition.nodes)
        if unknown := set(names) - entries.keys():
            message = f"there is no node {hostlist.fold(unknown)[:200]}"
            raise file.refuse(("partitions", index, "nodes"), message)
        for name in names:
            member_of.setdefault(name, set()).add(partition.name)
    if not member_of:
        raise Invalid("No partition has any nodes, so nothing could run. Add some to one.")
    dedicated = {each.name for each in file.document.partitions if each.dedicated}
    return [
        _node(name, entry, frozenset(member_of[name]), dedicated)
        for name, entry in entries.items()
        if name in member_of
    ]


def _node(name: str, entry: NodeEntry, partitions: frozenset[str], dedicated: set[str]) -> Node:
    image = slug(entry.image) if entry.image else None
    return Node(
        name=name,
        millicpus=entry.cpus * 1000,
        memory_mb=entry.memory,
        gpus=entry.gpus,
        gpu_type=entry.gpu_type,
        os=entry.os[0],
        bootable=tuple(entry.os),
        image=image,
        features=frozenset(filter(None, [*entry.features, image, entry.gpu_type])),
        partitions=partitions,
        mock=entry.mock,
        local=entry.local,
        rank=hostlist.natural_key(name),
        dedicated_to=partitions & dedicated,
    )


def _queues(file: SiteFile) -> dict[str, Queue]:
    entries = file.document.partitions
    for index in [index for index, entry in enumerate(entries) if entry.default][1:]:
        message = "only one partition can be the default; remove this line"
        raise file.refuse(("partitions", index, "default"), message)
    for index, each in enumerate(entries):
        if each.max_time and (each.default_time or 0) > each.max_time:
            raise file.refuse(("partitions", index, "default_time"), "is longer than max_time")
    return {
        each.name: Queue(
            Partition(each.name, each.max_time, each.overcommit_for_gpus),
            each.default_time,
            each.default_memory_per_cpu,
        )
        for each in sorted(entries, key=lambda each: not each.default)
    }


def _accounts(file: SiteFile) -> list[Account]:
    specs = {spec.name: spec for spec in file.document.accounts}
    accounts = []
    for index, spec in enumerate(specs.values()):
        line = {spec.name: spec}
        while (parent := spec.parent) is not None:
            if parent in line:
                message = f"the accounts form a loop: {' under '.join([*line, parent])[:300]}"
                raise file.refuse(("accounts", index, "parent"), message)
            if parent not in specs:
                message = f"there is no account {parent}.{suggest(parent, specs)}"
                raise file.refuse(("accounts", list(specs).index(spec.name), "parent"), message)
            spec = line[parent] = specs[parent]
        name, *above = line
        ends = [each.expires_at.timestamp() for each in line.values() if each.expires_at]
        suspended = any(each.suspended for each in line.values())
        closed = any(each.closed for each in line.values())
        accounts.append(Account(name, tuple(above), suspended, min(ends, default=None), closed))
    return accounts
