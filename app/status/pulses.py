"""Signs of life from beat and the workers."""

from datetime import datetime

from sqlalchemy import select

from app.platform.database import Tx
from app.status.models import pulses

BEAT = "beat"
EVERY_S = 25
"""A process writes each of its pulses no more often."""


def record(tx: Tx, name: str) -> None:
    row = tx.upsert(pulses).values(name=name, at=tx.now)
    tx.run(row.on_conflict_do_update(index_elements=["name"], set_={"at": tx.now}))


def latest(tx: Tx) -> dict[str, datetime]:
    return {row.name: row.at for row in tx.run(select(pulses))}
