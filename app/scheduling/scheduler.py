"""The live scheduler: reads changes, plans outside any transaction, then commits."""

import threading
from collections.abc import Sequence

from sqlalchemy import select

from app.engine.planning import Plan, Start, plan
from app.engine.state import State
from app.inventory.nodes import QUEUE_LOCK
from app.jobs import dependencies
from app.jobs.models import last_pass
from app.platform import outbox
from app.platform.database import Database, Tx, chunks
from app.platform.wakeups import SCHEDULE
from app.policy import versions
from app.scheduling import applier, feed

STARTS_PER_COMMIT = 1000


class Scheduler:
    """Holds the engine's state between passes.

    Passes are numbered in the database. If the number is not the one that this scheduler left,
    another has consumed changes that this one never saw, so it rebuilds its state from the tables.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._one_at_a_time = threading.Lock()
        self._number: int | None = None
        self.state = State()

    def run_pass(self) -> float | None:
        """Returns the time at which to run again even if nothing changes."""
        with self._one_at_a_time:
            known, self._number = self._number, None  # so that any failure leads to a rebuild
            with self._database.read() as tx:
                number = _pass_number(tx)
                changed = outbox.peek(tx)
                if number != known or changed.subjects["site"]:
                    self.state = State()
                    changes = feed.everything(tx)
                else:
                    changes = feed.changed(tx, changed.subjects["node"], changed.subjects["job"])
                for change in changes:
                    self.state.apply(change)
                policy = versions.in_force(tx).policy.for_engine()
            planned = plan(self.state, policy, tx.now.timestamp())
            if self._commit(number, changed, planned):
                self._number = number + 1
            return planned.wake_at

    def _commit(self, number: int, changed: outbox.Changed, planned: Plan) -> bool:
        """Whether the state may be kept. Its own starts reach it as changes, like any other's."""
        first, *rest = list(chunks(planned.starts, STARTS_PER_COMMIT)) or [[]]
        with self._database.write() as tx:
            tx.lock(QUEUE_LOCK)
            if _pass_number(tx) != number:
                tx.wake(SCHEDULE)
                return False
            row = {"number": number + 1, "at": tx.now, "outlook": planned.outlook.to_json()}
            tx.put(last_pass, "id", {"id": 1, **row})
            outbox.consume(tx, changed.row_ids)
            sound = _apply(tx, first)
            dependencies.settle(tx, changed.subjects["job"])
        for starts in rest:
            with self._database.write() as tx:
                sound &= _apply(tx, starts)
        return sound


def _apply(tx: Tx, starts: Sequence[Start]) -> bool:
    """Whether every start still held. One that did not is a doubt, which a rebuild settles."""
    if applier.apply_starts(tx, starts) == len(starts):
        return True
    tx.wake(SCHEDULE)
    return False


def _pass_number(tx: Tx) -> int:
    return tx.run(select(last_pass.c.number)).scalar() or 0
