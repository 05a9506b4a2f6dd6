"""The inventory as the engine and admission see it, cached until an admin changes it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from sqlalchemy import select

from app.engine import model
from app.engine.changes import NodeRemoved, NodeSet
from app.engine.rules import GpuReserve
from app.formats import hostlist
from app.inventory import slurm_link
from app.inventory.boots import usual_reboot_s
from app.inventory.models import Partition, Site, nodes, partition_nodes, partitions, reservations
from app.inventory.schemas import NodeSpec
from app.platform import counters, outbox
from app.platform.database import Record, Tx, chunks
from app.platform.isolation import isolating, readable_rows


@dataclass(frozen=True)
class Reserved:
    window: model.Reservation
    users: frozenset[str]
    accounts: frozenset[str]

    def admits(self, user: str, account: model.Account) -> bool:
        return user in self.users or account.is_in(self.accounts)


@dataclass(frozen=True)
class Catalog:
    """What the site owns. A node's present state and OS change too often to be cached here."""

    zone: ZoneInfo
    demo: bool
    partitions: dict[str, Partition]
    """The default first, then in the order that they were made."""
    nodes: dict[str, model.Node]
    reservations: dict[str, Reserved]
    """All that have not ended, and perhaps some that have."""
    attached: bool = False
    """To a Slurm."""
    gpu_reserve: GpuReserve = GpuReserve()
    memo: dict[Any, Any] = field(default_factory=dict, compare=False)
    """For answers that hold as long as this catalog does."""

    def keeping_back(self, reserve: GpuReserve) -> "Catalog":
        if any(reserve) and reserve not in self.memo:
            self.memo[reserve] = replace(self, gpu_reserve=reserve, memo={})
        found: Catalog = self.memo.get(reserve, self)
        return found

    def partitions_of(self, manager: str) -> list[Partition]:
        return [each for each in self.partitions.values() if each.manager == manager]

    def moment(self, timestamp: float) -> str:
        return f"{datetime.fromtimestamp(timestamp, self.zone):%Y-%m-%d %H:%M %Z}"


def slug(text: str) -> str:
    """`Ubuntu 18.04` as a job would type it: `ubuntu-18.04`."""
    return re.sub(r"[\s_]+", "-", text.strip().lower())


def changed(tx: Tx) -> None:
    counters.outdate(tx, "inventory")


def replan(tx: Tx) -> None:
    """For a change of partitions or reservations, which the scheduler must read again too."""
    changed(tx)
    outbox.post(tx, "site")


def load(tx: Tx) -> Catalog:
    return counters.cached(tx, "inventory", _read)


def partition_of(row: Partition) -> model.Partition:
    return model.Partition(row.name, row.max_time_s, row.overcommit_for_gpus)


def _read(tx: Tx) -> Catalog:
    site = tx.get(Site, 1)
    query = select(partitions).order_by(partitions.c.default.desc(), partitions.c.id)
    ahead = select(reservations).where(reservations.c.ends_at > tx.now)
    booked, _ = isolating(
        lambda rows: [*map(_reserved, rows)], readable_rows(tx, ahead, reservations.c.id)
    )
    return Catalog(
        zone=ZoneInfo(site.timezone if site else "UTC"),
        demo=bool(site and site.demo),
        partitions={row.name: Partition(**row._mapping) for row in tx.run(query)},
        nodes={each.node.name: each.node for each in node_changes(tx) if isinstance(each, NodeSet)},
        reservations={each.window.name: each for each in booked},
        attached=slurm_link.find(tx) is not None,
    )


def _reserved(row: Record) -> Reserved:
    span = (row.starts_at.timestamp(), row.ends_at.timestamp())
    window = model.Reservation(
        row.name, *span, frozenset(hostlist.expand(row.nodes)), row.maintenance
    )
    return Reserved(window, frozenset(row.users), frozenset(row.accounts))


def node_changes(tx: Tx, node_ids: Iterable[int] | None = None) -> list[NodeSet | NodeRemoved]:
    """The present state of some nodes, or of all, for the engine."""
    found: list[NodeSet | NodeRemoved] = []
    for some in [None] if node_ids is None else chunks(node_ids):
        rows = select(nodes)
        joins = select(partition_nodes.c.node_id, *partitions.c["name", "dedicated"]).join(
            partitions
        )
        if some is not None:
            rows = rows.where(nodes.c.id.in_(some))
            joins = joins.where(partition_nodes.c.node_id.in_(some))
        member_of: dict[int, dict[str, bool]] = {}
        for node_id, name, dedicated in tx.run(joins):
            member_of.setdefault(node_id, {})[name] = dedicated
        listed = tx.run(rows).all()
        may_borrow = any(row.slurm_state for row in listed) and slurm_link.allows(tx, "nodes")
        changes, unreadable = isolating(partial(_node_changes, member_of, may_borrow), listed)
        found += [*changes, *(NodeRemoved(row.name) for row in unreadable)]
    return found


def _node_changes(
    member_of: Mapping[int, Mapping[str, bool]], may_borrow: bool, rows: Sequence[Record]
) -> list[NodeSet | NodeRemoved]:
    found: list[NodeSet | NodeRemoved] = []
    for row in rows:
        if row.service == "retired":
            found.append(NodeRemoved(row.name))
            continue
        node = node_of(row.name, row, row.os, row.sort_key, member_of.get(row.id, {}))
        node, boot = replace(node, slurm=True) if row.slurm_state else node, None
        if len(node.bootable) > 1:
            since = row.os_since.timestamp() if row.os_since else 0
            pinned = row.pinned or not row.may_reboot or (node.slurm and not may_borrow)
            boot = model.Boot(usual_reboot_s(row), since, pinned, for_job=row.booted_for_job_id)
        usable = row.service == "active" and (row.online or row.held_as == "rebooting")
        found.append(NodeSet(node, usable and (not node.slurm or _is_within_reach(row)), boot))
    return found


def _is_within_reach(row: Record) -> bool:
    """A plan may ask for a node that Slurm holds. Its switch then waits until it is lent."""
    at_home = row.os == model.DEFAULT_OS and (row.loan == "granted" or row.slurm_state == "up")
    return bool(row.loan == "lent" or at_home)


def node_of(
    name: str, spec: NodeSpec | Record, os: str, rank: str, dedicated: Mapping[str, bool]
) -> model.Node:
    """`dedicated` has each partition that lists it."""
    image = slug(spec.image) if spec.image else None
    return model.Node(
        name=name,
        millicpus=int(spec.cpus) * 1000,
        memory_mb=int(spec.memory_mb),
        gpus=int(spec.gpus),
        gpu_type=spec.gpu_type,
        os=os,
        bootable=tuple(spec.bootable),
        image=image,
        features=frozenset(filter(None, [*spec.features, image, spec.gpu_type])),
        partitions=frozenset(dedicated),
        dedicated_to=frozenset(partition for partition, is_ in dedicated.items() if is_),
        mock=spec.mock,
        local=spec.local,
        rank=rank,
    )
