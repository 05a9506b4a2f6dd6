"""Adds nodes, changes them, and takes them in and out of service."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import literal, select, update

from app.formats import hostlist
from app.identity import audit
from app.identity.caller import Caller
from app.inventory import catalog
from app.inventory.models import agents, node_periods, nodes
from app.inventory.schemas import NodeChange, NodeSpec
from app.platform import outbox
from app.platform.bulk import among
from app.platform.database import Record, Tx, chunks
from app.platform.errors import Conflict, Invalid, NotFound
from app.platform.schemas import Name, invalid
from app.platform.wakeups import agent_topic

Service = Literal["active", "drained", "retired"]

MOCK_AGENT = "(mock)"
LOCAL_AGENT = "(local)"
QUEUE_LOCK = "queue"
"""Held by whatever changes a job's state or what a node can take."""

_BY_NAME = select(nodes).where(among(nodes.c.name))
_NAMES = TypeAdapter(list[Name])
DATED = ("cpus", "memory_mb", "gpus", "gpu_type", "os", "online", "service", "reason")


def find_all(tx: Tx, names: Collection[str]) -> dict[str, Record]:
    return {row.name: row for row in tx.run_among(_BY_NAME, names).all()}


def require(tx: Tx, name: str) -> Record:
    if row := find_all(tx, [name]).get(name):
        return row
    raise NotFound(f"There is no node {name}.")


def spec_of(row: Record) -> NodeSpec:
    return NodeSpec.model_construct(**{name: getattr(row, name) for name in NodeSpec.model_fields})


def check_names(names: Sequence[str]) -> None:
    if not names:
        raise Invalid("Give at least one name, such as n[01-16].", field="names")
    try:
        _NAMES.validate_python(names)
    except ValidationError as error:
        raise invalid([{**error.errors()[0], "loc": ("names",)}]) from None
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise Invalid(f"{hostlist.fold(twice)} is listed twice.", field="names")


def create_nodes(tx: Tx, caller: Caller, names: Sequence[str], spec: NodeSpec) -> None:
    caller.require_admin("add nodes")
    check_names(names)
    tx.lock(QUEUE_LOCK)
    if taken := find_all(tx, names):
        raise Conflict(f"There is already a node {hostlist.fold(taken)}.", field="names")
    _check_own_bmcs(spec.bmc, names)
    fields = spec.model_dump(include=set(NodeSpec.model_fields))
    agent_id = _built_in_agent(tx, spec)
    shared = fields | {"os": spec.bootable[0], "agent_id": agent_id}
    tx.insert_all(nodes, [shared | {"name": n, "sort_key": hostlist.natural_key(n)} for n in names])
    _touched(tx, [row.id for row in find_all(tx, names).values()])
    call_census(tx, [agent_id])
    audit.record(tx, caller, "node.create", hostlist.fold(names), **fields)
    catalog.changed(tx)


def change_nodes(tx: Tx, caller: Caller, names: Sequence[str], change: NodeChange) -> None:
    caller.require_admin("change nodes")
    tx.lock(QUEUE_LOCK)
    given = change.model_dump(exclude_unset=True)
    rows = find_all(tx, names)
    if missing := [name for name in names if name not in rows]:
        raise NotFound(f"There is no node {hostlist.fold(missing)}.")
    _check_own_bmcs(change.bmc, names)
    updates: dict[int, dict[str, Any]] = {}
    agent_ids: set[int | None] = set()
    for row in rows.values():
        try:
            spec = NodeSpec(**spec_of(row).model_dump() | given)
        except ValidationError as error:
            raise invalid(error.errors()) from None
        updates[row.id] = dict(given)
        if spec.reboot_time_s != row.reboot_time_s:
            updates[row.id]["learned_reboot_s"] = None
        if row.held_as and (spec.mock, spec.local, spec.bootable) != (
            row.mock,
            row.local,
            row.bootable,
        ):
            raise Conflict(f"{row.name} is switching its OS. Change that once the switch is over.")
        if (spec.mock, spec.local) != (row.mock, row.local):
            updates[row.id] |= {"agent_id": _built_in_agent(tx, spec), "online": False}
            agent_ids |= {row.agent_id, updates[row.id]["agent_id"]}
        if row.os not in spec.bootable:
            updates[row.id] |= {"os": spec.bootable[0], "online": False}
            agent_ids.add(row.agent_id)
    set_fields(tx, updates)
    call_census(tx, agent_ids)
    audit.record(tx, caller, "node.change", hostlist.fold(names), **given)
    catalog.changed(tx)


def set_service(tx: Tx, caller: Caller, name: str, service: Service, reason: str | None) -> None:
    """A drained node finishes its jobs and takes no more. A retired one keeps only its history."""
    action = {"active": "resume", "drained": "drain", "retired": "retire"}[service]
    caller.require_admin(f"{action} nodes")
    tx.lock(QUEUE_LOCK)
    row = require(tx, name)
    if row.slurm_state and row.agent_id is None:
        raise Conflict(
            f"{name} is Slurm's, so {action} it there, with `scontrol update NodeName={name}` "
            "or in slurm.conf."
        )
    if (row.service, service) == ("retired", "drained"):
        raise Conflict(f"{name} is retired. Resume it first.")
    fields: dict[str, Any] = {"service": service, "reason": None if service == "active" else reason}
    fields["drained_until_healthy"] = False
    if (row.service == "retired") != (service == "retired"):
        fields["online"] = False
        call_census(tx, [row.agent_id])
        catalog.changed(tx)
    set_fields(tx, {row.id: fields})
    audit.record(tx, caller, f"node.{action}", name, reason=reason)


def set_fields(tx: Tx, updates: Mapping[int, Mapping[str, Any]]) -> None:
    """The one way to change a node, so that its history and the scheduler both follow."""
    tx.update_all(nodes, updates)
    _touched(tx, updates)


def call_census(tx: Tx, agent_ids: Collection[int | None]) -> None:
    """Makes each agent's next watch start over."""
    if ids := [agent_id for agent_id in agent_ids if agent_id is not None]:
        for some in chunks(ids):
            tx.run(update(agents).where(agents.c.id.in_(some)).values(epoch=agents.c.epoch + 1))
        tx.wake(*map(agent_topic, ids))


def agent_named(tx: Tx, name: str) -> int:
    tx.run(tx.upsert(agents).values(name=name, epoch=1).on_conflict_do_nothing())
    agent_id: int = tx.run(select(agents.c.id).where(agents.c.name == name)).scalar_one()
    return agent_id


def _check_own_bmcs(address: str | None, names: Sequence[str]) -> None:
    if address and len(names) > 1 and "{name}" not in address:
        raise Invalid(
            "bmc: several nodes would share this address, and one's fault would cycle another's "
            "power. Put {name} in it, or give each node its own entry.",
            field="bmc",
        )


def _built_in_agent(tx: Tx, spec: NodeSpec) -> int | None:
    if spec.mock or spec.local:
        return agent_named(tx, MOCK_AGENT if spec.mock else LOCAL_AGENT)
    return None


def _touched(tx: Tx, node_ids: Collection[int]) -> None:
    since = literal(tx.now, node_periods.c.since.type)
    present = select(nodes.c.id, since, *(nodes.c[name] for name in DATED))
    for some in chunks(node_ids):
        rows = present.where(nodes.c.id.in_(some))
        tx.run(node_periods.insert().from_select(["node_id", "since", *DATED], rows))
    outbox.post(tx, "node", node_ids)
