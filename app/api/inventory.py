from fastapi import APIRouter

from app.api.access import Cursor, Limit, Who
from app.formats import hostlist
from app.inventory import nodes, partitions
from app.inventory.schemas import (
    NewNodes,
    NodeChange,
    OptionalReason,
    PartitionChange,
    PartitionSpec,
    Reason,
)
from app.platform.schemas import DEFAULT_LIMIT, MAX_LIMIT, Line, Page, slice_page
from app.scheduling import occupancy
from app.scheduling import partitions as load
from app.scheduling.schemas import NodeFilter, NodeState, NodeView, PartitionView
from app.web.context import Db

router = APIRouter(tags=["inventory"])


@router.get("/nodes")
def list_nodes(
    db: Db,
    partition: str | None = None,
    state: NodeState | None = None,
    os: str | None = None,
    name: str | None = None,
    account: Line | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[NodeView]:
    """Each with the jobs that it runs. `name` is any part of one, and `account` keeps those that
    run a job of that account. Retired nodes are listed only when `state` asks for them."""
    chosen = NodeFilter(partition=partition, state=state, os=os, name=name, account=account)
    with db.read() as tx:
        return occupancy.list_nodes(tx, chosen, limit, cursor)


@router.post("/nodes", status_code=201)
def create_nodes(new: NewNodes, caller: Who, db: Db) -> Page[NodeView]:
    """`names` is a host list, such as `n[01-16]`. The answer lists the first 1,000."""
    names = hostlist.expand(new.names)
    with db.write() as tx:
        nodes.create_nodes(tx, caller, names, new)
        for partition in new.partitions:
            partitions.add_nodes(tx, caller, partition, names)
        return Page(items=occupancy.get_nodes(tx, names[:MAX_LIMIT]))


@router.get("/nodes/{name}")
def get_node(name: str, db: Db) -> NodeView:
    """Its hardware, state and jobs, and what its agent found there."""
    with db.read() as tx:
        return occupancy.get_node(tx, name)


@router.patch("/nodes/{name}")
def change_node(name: str, change: NodeChange, caller: Who, db: Db) -> NodeView:
    """Refused if it would take away what running jobs hold."""
    with db.write() as tx:
        occupancy.change_nodes(tx, caller, [name], change)
        return occupancy.get_node(tx, name)


@router.post("/nodes/{name}/drain")
def drain_node(name: str, why: Reason, caller: Who, db: Db) -> NodeView:
    """Its jobs finish, and it takes no more."""
    with db.write() as tx:
        nodes.set_service(tx, caller, name, "drained", why.reason)
        return occupancy.get_node(tx, name)


@router.post("/nodes/{name}/resume")
def resume_node(name: str, caller: Who, db: Db, why: OptionalReason | None = None) -> NodeView:
    """Puts a drained, retired or marked-down node back in service."""
    with db.write() as tx:
        nodes.set_service(tx, caller, name, "active", why.reason if why else None)
        return occupancy.get_node(tx, name)


@router.post("/nodes/{name}/retire")
def retire_node(name: str, why: Reason, caller: Who, db: Db) -> NodeView:
    """Takes an empty node out of the inventory, and keeps its history."""
    with db.write() as tx:
        occupancy.retire_node(tx, caller, name, why.reason)
        return occupancy.get_node(tx, name)


@router.get("/partitions")
def list_partitions(
    caller: Who, db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[PartitionView]:
    """With their limits, what is free and what waits."""
    with db.read() as tx:
        return slice_page(load.list_partitions(tx, caller), limit, cursor)


@router.post("/partitions", status_code=201)
def create_partition(spec: PartitionSpec, caller: Who, db: Db) -> PartitionView:
    """Its nodes must exist already."""
    with db.write() as tx:
        partitions.create_partition(tx, caller, spec)
        return load.get_partition(tx, caller, spec.name)


@router.get("/partitions/{name}")
def get_partition(name: str, caller: Who, db: Db) -> PartitionView:
    """Its limits, what is free and what waits."""
    with db.read() as tx:
        return load.get_partition(tx, caller, name)


@router.patch("/partitions/{name}")
def change_partition(name: str, change: PartitionChange, caller: Who, db: Db) -> PartitionView:
    """What is left out stays as it is. `nodes` replaces the whole list."""
    with db.write() as tx:
        partitions.change_partition(tx, caller, name, change)
        return load.get_partition(tx, caller, name)


@router.delete("/partitions/{name}", status_code=204)
def remove_partition(name: str, caller: Who, db: Db) -> None:
    """Refused while it has jobs, or the policy names it. Its nodes are kept."""
    with db.write() as tx:
        load.remove_partition(tx, caller, name)
