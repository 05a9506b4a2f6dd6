"""Applies to Slurm the changes that an admin was shown, and chose."""

from sqlalchemy import select

from app.identity import audit
from app.identity.caller import Caller
from app.inventory import slurm_link
from app.jobs import slurm_orders as order_service
from app.jobs.slurm_models import slurm_orders
from app.platform.database import Database, Record, Tx
from app.platform.errors import Conflict
from app.slurm import differences, settings_sync
from app.slurm.commands import Commands, Outage, SlurmError
from app.slurm.schemas import Applied, Chosen, Outcome

_DONE_ALREADY = (
    *("Nothing new added", "Nothing modified", "Already existing", "already exists"),
    "Request didn't affect anything",
)


def ask(tx: Tx, caller: Caller, chosen: Chosen) -> int:
    """Returns the order."""
    caller.require_admin("apply the policy to Slurm")
    slurm_link.require(tx, "policy")
    tx.lock(slurm_link.SLURM)
    changes = [e for e in differences.difference(tx, caller).changes if e.key in chosen.keys]
    if len(changes) != len(set(chosen.keys)):
        raise Conflict(
            "The difference is no longer what was shown. Look at it again.", field="keys"
        )
    shown = [each.model_dump() for each in changes]
    audit.record(tx, caller, "slurm.apply", slurm_link.SLURM, changes=shown)
    return order_service.add(tx, "policy", None, {"changes": shown})


def outcome(tx: Tx, order_id: int) -> Applied:
    order = tx.run(select(slurm_orders).where(slurm_orders.c.id == order_id)).one()
    items = [Outcome(**{"error": order.error} | each) for each in order.body["changes"]]
    return Applied(done=not order.open, items=items)


def carry_out(database: Database, commands: Commands, order: Record) -> None:
    """One change that Slurm refuses does not stop the others. Any can be made twice."""
    with database.read() as tx:
        if not slurm_link.allows(tx, "policy"):
            raise SlurmError("Fairgate may no longer change the policy in Slurm.")
    changes = [
        each | {"error": _apply(commands, each["commands"])} for each in order.body["changes"]
    ]
    settings_sync.from_controller(database, commands)
    settings_sync.from_accounting(database, commands)
    with database.write() as tx:
        tx.lock(slurm_link.SLURM)
        boosts = {*slurm_link.attached(tx).boosts, *(each["emergency_id"] for each in changes)}
        slurm_link.note(tx, boosts=sorted(boosts - {None}))
        order_service.close(tx, order.id, body={"changes": changes})


def _apply(commands: Commands, some: list[list[str]]) -> str | None:
    for command in some:
        try:
            commands.run(*command)
        except Outage:
            raise
        except SlurmError as error:
            if not any(each in str(error) for each in _DONE_ALREADY):
                return str(error)
    return None
