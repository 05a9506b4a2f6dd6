"""The inventory as the engine and admission see it, cached until an admin changes it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from sqlalchemy import select

from app.engine import model
from app.engine.changes import NodeRemoved, NodeSet
from app.inventory.models import Partition, Site, nodes, partition_nodes, partitions
from app.platform import counters
from app.platform.database import Record, Tx, chunks
from app.platform.isolation import isolating


@dataclass(frozen=True)
class Catalog:
    """What the site owns. A node's present state and OS change too often to be cached here."""

    revision: int
    zone: ZoneInfo
    demo: bool
    partitions: dict[str, Partition]
    """The default first, then in the order that they were made."""
    nodes: dict[str, model.Node]
    memo: dict[Any, Any] = field(default_factory=dict, compare=False)
    """For answers that hold as long as this catalog does."""


def slug(text: str) -> str:
    """`Ubuntu 18.04` as a job would type it: `ubuntu-18.04`."""
    return re.sub(r"[\s_]+", "-", text.strip().lower())


def changed(tx: Tx) -> None:
    counters.take(tx, "inventory")
    tx.memo.pop("catalog", None)
    tx.info["inventory changed"] = True


def load(tx: Tx) -> Catalog:
    return tx.once("catalog", lambda: _load(tx))


def _load(tx: Tx) -> Catalog:
    revision = counters.current(tx, "inventory")
    cached: Catalog | None = tx.memo.get("catalog")
    if cached and cached.revision == revision:
        return cached
    site = tx.get(Site, 1)
    query = select(partitions).order_by(partitions.c.default.desc(), partitions.c.id)
    catalog = Catalog(
        revision=revision,
        zone=ZoneInfo(site.timezone if site else "UTC"),
        demo=bool(site and site.demo),
        partitions={row.name: Partition(**row._mapping) for row in tx.run(query)},
        nodes={each.node.name: each.node for each in node_changes(tx) if isinstance(each, NodeSet)},
    )
    if "inventory changed" not in tx.info:  # it may yet roll back, and the revision be reused
        tx.memo["catalog"] = catalog
    return catalog


def node_changes(tx: Tx, node_ids: Iterable[int] | None = None) -> list[NodeSet | NodeRemoved]:
    """The present state of some nodes, or of all, for the engine."""
    found: list[NodeSet | NodeRemoved] = []
    for some in [None] if node_ids is None else chunks(node_ids):
        rows = select(nodes)
        joins = select(partition_nodes.c.node_id, partitions.c.name).join(partitions)
        if some is not None:
            rows = rows.where(nodes.c.id.in_(some))
            joins = joins.where(partition_nodes.c.node_id.in_(some))
        member_of: dict[int, set[str]] = {}
        for node_id, name in tx.run(joins):
            member_of.setdefault(node_id, set()).add(name)
        listed = tx.run(rows).all()
        changes, unreadable = isolating(partial(_node_changes, member_of), listed)
        found += [*changes, *(NodeRemoved(row.name) for row in unreadable)]
    return found


def _node_changes(
    member_of: Mapping[int, set[str]], rows: Sequence[Record]
) -> list[NodeSet | NodeRemoved]:
    found: list[NodeSet | NodeRemoved] = []
    for row in rows:
        if row.service == "retired":
            found.append(NodeRemoved(row.name))
            continue
        image = slug(row.image) if row.image else None
        node = model.Node(
            name=row.name,
            millicpus=int(row.cpus) * 1000,
            memory_mb=int(row.memory_mb),
            gpus=int(row.gpus),
            gpu_type=row.gpu_type,
            os=row.os,
            bootable=tuple(row.bootable),
            image=image,
            features=frozenset(filter(None, [*row.features, image, row.gpu_type])),
            partitions=frozenset(member_of.get(row.id, ())),
            mock=row.mock,
            local=row.local,
            rank=row.sort_key,
        )
        found.append(NodeSet(node, usable=row.online and row.service == "active"))
    return found
