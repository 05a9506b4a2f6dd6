"""What admins do to dual-boot nodes."""

from sqlalchemy import select

from app.identity import audit
from app.identity.caller import Caller
from app.inventory import nodes, slurm_link
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Invalid, NotFound
from app.switching import records
from app.switching.models import switches
from app.switching.schemas import NewSwitch


def switch(tx: Tx, caller: Caller, name: str, asked: NewSwitch) -> None:
    """The node finishes its jobs, takes no more, and reboots. Asking again changes nothing."""
    caller.require_admin("switch nodes")
    node, os = _dual_boot(tx, name), asked.os.title()
    if asked.os not in node.bootable:
        raise Invalid(f"{name} cannot boot {os}.", field="os")
    if row := records.live(tx, [name]).get(name):
        if row.began_at and row.to_os != asked.os:
            raise Conflict(
                f"{name} is rebooting into {row.to_os.title()}. Ask again once it is up."
            )
        if row.to_os != asked.os or not (row.began_at or row.requested_by):
            records.end(tx, row, "dropped", problem=f"{caller.name} asked for {os}.")
            row = None
    if row is None and node.os != asked.os:
        _check_can_reboot(node)
        if node.slurm_state and node.loan != "lent":
            slurm_link.require(tx, "nodes")
        cause = f"Asked for by {caller.name}" + (f": {asked.reason}" if asked.reason else ".")
        records.add(tx, node, asked.os, requested_by=caller.name, cause=cause, due=True)
        nodes.set_fields(tx, {node.id: {"held_as": "draining"}})
    if asked.pin:
        nodes.set_fields(tx, {node.id: {"pinned": True}})
    audit.record(tx, caller, "node.switch", name, **asked.model_dump())


def set_pin(tx: Tx, caller: Caller, name: str, *, pinned: bool) -> None:
    """The queue never switches a pinned node. A switch that has begun still ends."""
    action = "pin" if pinned else "unpin"
    caller.require_admin(f"{action} nodes")
    node, row = _dual_boot(tx, name), records.live(tx, [name]).get(name)
    if pinned and row and not (row.began_at or row.requested_by):
        records.end(tx, row, "dropped", problem=f"{caller.name} pinned the node.")
    nodes.set_fields(tx, {node.id: {"pinned": pinned}})
    audit.record(tx, caller, f"node.{action}", name)


def cancel(tx: Tx, caller: Caller, switch_id: int) -> None:
    caller.require_admin("cancel switches")
    tx.lock(nodes.QUEUE_LOCK)
    row = tx.run(select(switches).where(switches.c.id == switch_id)).first()
    if row is None:
        raise NotFound(f"There is no switch {switch_id}.")
    if row.began_at or not row.live:
        raise Conflict(f"That switch has {'begun' if row.live else 'ended'}, so it is too late.")
    if not row.requested_by:
        raise Conflict("The queue asked for that switch, and would again. Pin the node instead.")
    records.end(tx, row, "dropped", problem=f"Cancelled by {caller.name}.")
    audit.record(tx, caller, "switch.cancel", str(switch_id))


def _dual_boot(tx: Tx, name: str) -> Record:
    tx.lock(nodes.QUEUE_LOCK)
    node = nodes.require(tx, name)
    if node.service == "retired":
        raise Conflict(f"{name} is retired. Resume it first.")
    if len(node.bootable) < 2:
        raise Conflict(f"{name} boots only {node.bootable[0].title()}.")
    return node


def _check_can_reboot(node: Record) -> None:
    if not node.online:
        raise Conflict(f"The agent of {node.name} is not reporting, so it cannot reboot the node.")
    if not node.may_reboot:
        raise Conflict(f"The agent of {node.name} may not reboot it. Start it with --boot-config.")
