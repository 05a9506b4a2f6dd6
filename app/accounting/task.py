"""The accounting task. Each step is one transaction, and any can be cut short or run twice."""

from app.accounting import budgets, charging, rollups, scoring, standings
from app.platform.database import Database


def charge(database: Database) -> None:
    with database.read() as tx:
        due = charging.is_due(tx)
    while due:
        with database.write() as tx:
            due = charging.charge_batch(tx) >= charging.BATCH // 2  # a bad row does not count


def score(database: Database) -> None:
    """The long reading is done in a snapshot, which holds up no writer."""
    with database.read() as tx:
        refade = rollups.half_life_has_changed(tx)
    if refade:
        with database.write() as tx:
            rollups.follow_half_life(tx)
    with database.read() as tx:
        now, as_of, spent = standings.fresh(tx), tx.now, budgets.changes(tx)
        if not (spent or scoring.is_due(tx, now)):
            return
    with database.write() as tx:
        scoring.publish(tx, now, as_of)
        budgets.record(tx, spent)
