"""The site's tie to a Slurm: what Fairgate may do there, and what it last heard."""

import os
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import select

from app.identity import audit
from app.identity.caller import Caller
from app.inventory.models import slurm_facts, slurm_link
from app.inventory.schemas import Allowance, SlurmSpec
from app.platform import counters, outbox
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Forbidden
from app.platform.wakeups import MIRROR

SLURM = "slurm"
"""A partition's manager, a job's source, and the name of a lock and a counter."""
SILENT = "Slurm does not answer"
Fact = Literal["config", "partitions", "reservations", "terms", "followed", "shares", "findings"]
"""`terms` are Slurm's accounts and policy, and `followed` those that were last merged."""

_LINK = select(slurm_link)
_DEEDS: dict[Allowance, str] = {
    "jobs": "act on jobs",
    "policy": "change the policy",
    "nodes": "borrow nodes",
}


def find(tx: Tx) -> Record | None:
    return tx.run(_LINK).first()


def attached(tx: Tx) -> Record:
    if link := find(tx):
        return link
    raise Conflict("No Slurm is attached to this site.")


def attach(tx: Tx) -> None:
    """Read-only at first."""
    row = {"id": 1, "attached_at": tx.now, "allow": [], "discover": False, "boosts": []}
    row |= {"is_behind": False}
    tx.run(tx.upsert(slurm_link).values(row).on_conflict_do_nothing())
    counters.outdate(tx, "inventory")
    tx.wake(MIRROR)


def spec_of(link: Record) -> SlurmSpec:
    return SlurmSpec(allow=link.allow, discover=link.discover)


def configure(tx: Tx, caller: Caller, spec: SlurmSpec) -> None:
    """Attaches, if need be. Fields that are left out stay as they are."""
    caller.require_admin("say what Fairgate may do in Slurm")
    given = spec.model_dump(exclude_unset=True)
    attach(tx)
    note(tx, **given, settings_at=None, next_cycle_at=tx.now)
    audit.record(tx, caller, "slurm.configure", SLURM, **given)
    outbox.post(tx, "site")


def note(tx: Tx, **values: Any) -> None:
    tx.run(slurm_link.update().values(values))


def allows(tx: Tx, what: Allowance) -> bool:
    link = find(tx)
    return link is not None and what in link.allow


def require(tx: Tx, what: Allowance) -> None:
    """For the web process, before it asks the worker for anything."""
    if not allows(tx, what):
        raise Forbidden(
            f"Fairgate may not {_DEEDS[what]} in this site's Slurm. An admin can allow that on "
            f"the Slurm page, or with `fairgate slurm allow {what}`."
        )
    if is_root():
        raise Conflict(
            "Fairgate's web process runs as root, so it only reads from Slurm. An admin must run "
            "it as an ordinary user. `fairgate slurm check` says what that user needs."
        )


def is_root() -> bool:
    return os.geteuid() == 0


def attached_at(tx: Tx) -> datetime | None:
    at: datetime | None = tx.run(select(slurm_link.c.attached_at)).scalar()
    return at


def fact(tx: Tx, name: Fact) -> Any:
    """None until Slurm has been asked. It is shared, so never change it."""
    return counters.cached(tx, SLURM, _read_facts).get(name)


def record_fact(tx: Tx, name: Fact, body: Any) -> None:
    """The caller holds the lock."""
    if fact(tx, name) != body:
        tx.put(slurm_facts, "name", {"name": name, "body": body})
        counters.outdate(tx, SLURM)


def _read_facts(tx: Tx) -> dict[str, Any]:
    return {row.name: row.body for row in tx.run(select(slurm_facts))}
