"""The live scheduler: reads changes, plans outside any transaction, then commits."""

import logging
import math
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select

from app.engine.changes import GrantsSet
from app.engine.model import Grant
from app.engine.outlook import Outlook
from app.engine.passes import Start
from app.engine.planning import Plan, plan
from app.engine.state import LARGE_STATE, State
from app.identity import standing
from app.inventory import catalog
from app.inventory.nodes import QUEUE_LOCK
from app.jobs import dependencies, states
from app.jobs.models import jobs, last_pass
from app.jobs.states import Move
from app.platform import outbox
from app.platform.database import Database, Tx, chunks
from app.platform.isolation import isolating
from app.platform.wakeups import SCHEDULE
from app.policy import grants, versions
from app.scheduling import applier, estimates, feed, notices
from app.switching import plans

STARTS_PER_COMMIT = 1000
_OUTLOOK_COSTS = 15
_DEAREST_OUTLOOK_S = 1.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Pass:
    number: int
    began: datetime
    changed: outbox.Changed
    planned: Plan
    faulty: list[int]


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
        self.changes_seen = 0
        """By the latest pass."""
        self._outlook_at = -math.inf
        self._outlook_cost_s = 0.0
        self._had_switches = True
        """Whether there may be some that a plan could drop."""

    @property
    def outlook_age_s(self) -> float:
        return abs(self._database.clock().timestamp() - self._outlook_at)

    @property
    def outlook_due_at(self) -> float:
        """On a large site. Making one sooner would keep freed room waiting too much of the time."""
        is_large = self.state.size > LARGE_STATE
        return self._outlook_at + _OUTLOOK_COSTS * self._outlook_cost_s if is_large else -math.inf

    def run_pass(self, *, with_outlook: bool = True) -> float | None:
        """Returns the time at which to run again even if nothing changes."""
        with self._one_at_a_time:
            known, self._number = self._number, None  # so that any failure leads to a rebuild
            with self._database.read() as tx:
                number = _pass_number(tx)
                changed = outbox.peek(tx)
                self.changes_seen = len(changed.row_ids)
                unreadable = self._catch_up(tx, changed, rebuild=number != known)
                policy = versions.rules_in_force(tx)
            # Such a change makes the last outlook wrong, and not just late.
            is_due = tx.now.timestamp() >= self.outlook_due_at
            with_outlook |= bool(changed.subjects["site"] or (changed.subjects["node"] and is_due))
            began = time.thread_time()
            planned = plan(self.state, policy, tx.now.timestamp(), with_outlook=with_outlook)
            if with_outlook:
                self._outlook_cost_s = min(time.thread_time() - began, _DEAREST_OUTLOOK_S)
            for job_id, error in planned.faults.items():
                log.error("Cannot place job %d", job_id, exc_info=error)
            work = _Pass(number, tx.now, changed, planned, [*unreadable, *planned.faults])
            if self._commit(work):
                self._number = number + 1
                self._outlook_at = tx.now.timestamp() if with_outlook else self._outlook_at
            return planned.wake_at

    def _catch_up(self, tx: Tx, changed: outbox.Changed, *, rebuild: bool) -> list[int]:
        """Returns the jobs that could not be read."""
        if rebuild or (changed.subjects["site"] and not self._keeps_its_jobs(tx, changed)):
            self.state, self._had_switches = State(), True
            changes = feed.everything(tx)
        elif changed.subjects["site"]:
            changes = feed.site_with(tx, changed.subjects["job"])
        else:
            changes = feed.changed(tx, changed.subjects["node"], changed.subjects["job"])
            if changed.subjects["scores"]:
                self.state.apply(feed.scores(tx))
            if self.state.grants:  # nothing is written when one ends
                self.state.apply(GrantsSet(grants.ahead(tx)))
        unreadable = []
        for change in changes:
            self.state.apply(change)
            if isinstance(change, feed.Unreadable):
                unreadable.append(change.job_id)
        return unreadable

    def _keeps_its_jobs(self, tx: Tx, changed: outbox.Changed) -> bool:
        """Through a change to the site. Reading a large one's again would stop it for seconds."""
        return (
            self.state.size > LARGE_STATE
            and not changed.damaged_ids
            # No change takes one of these away.
            and list(self.state.partitions) == list(catalog.load(tx).partitions)
            and self.state.accounts.keys() <= standing.load(tx).keys()
        )

    def _commit(self, work: _Pass) -> bool:
        """Whether the state may be kept. Its own starts reach it as changes, like any other's."""
        first, *rest = list(chunks(work.planned.starts, STARTS_PER_COMMIT)) or [[]]
        with self._database.write() as tx:
            tx.lock(QUEUE_LOCK)
            if _pass_number(tx) != work.number:
                tx.wake(SCHEDULE)  # for the changes that the other scheduler did not see
                return False
            published: dict[str, object] = {
                "id": 1,
                "number": work.number + 1,
                "at": tx.now,
                "duration_s": (tx.now - work.began).total_seconds(),
            }
            if outlook := work.planned.outlook:
                published |= {"outlook_number": work.number + 1, "outlook": outlook.to_json()}
            elif not work.number:
                published |= {"outlook": Outlook().to_json()}
            tx.put(last_pass, "id", published)
            outbox.consume(tx, work.changed.row_ids)
            # A start is refused when something has changed since the pass read the tables. If
            # nothing has, the state is wrong.
            up_to_date = bool(first) and outbox.is_empty(tx)
            sound = _apply(tx, first, work.planned.urgent) or not up_to_date
            _note_waits(tx, work.planned)
            if work.planned.switches or self._had_switches:
                plans.follow(tx, work.planned.switches)
            _set_aside(tx, work.faulty)
            dependencies.settle(tx, work.changed.subjects["job"])
        for starts in rest:
            with self._database.write() as tx:
                tx.lock(QUEUE_LOCK)
                if _pass_number(tx) != work.number + 1:
                    return False  # another scheduler has counted the limits without these
                _apply(tx, starts, work.planned.urgent)
        self._had_switches = bool(work.planned.switches)
        return sound


def _apply(tx: Tx, starts: Sequence[Start], urgent: Mapping[int, Grant]) -> bool:
    """Whether every start held."""
    outdated = outbox.outdated(tx, [start.job_id for start in starts])
    current = [start for start in starts if start.job_id not in outdated]
    granted, faulty = isolating(
        lambda some: applier.apply_starts(tx, some, urgent), current, undo=tx
    )
    _set_aside(tx, [start.job_id for start in faulty])
    return len(granted) == len(starts)


def _note_waits(tx: Tx, planned: Plan) -> None:
    """Carries out what a plan holds for jobs that go on waiting."""
    turns = planned.outlook.turns if planned.outlook else {}
    parties = {job_id for each in planned.preemptions for job_id in each}
    outdated = outbox.outdated(tx, {*parties, *planned.entries, *turns})
    if preemptions := [each for each in planned.preemptions if outdated.isdisjoint(each)]:
        isolating(
            lambda some: applier.apply_preemptions(tx, some, planned.urgent), preemptions, undo=tx
        )
    entered = [job_id for job_id in planned.entries if job_id not in outdated]
    tx.update_all(jobs, {job_id: {"entered_at": tx.now} for job_id in entered})
    outbox.post(tx, "job", entered)
    estimates.record(tx, {i: turn for i, turn in turns.items() if i not in outdated})
    if planned.outlook:
        notices.delayed(tx, turns, outdated)


def _set_aside(tx: Tx, job_ids: Sequence[int]) -> None:
    reason = "Held because the scheduler cannot handle it. An admin can find the cause in the log."
    states.transition(tx, [Move(job_id, reason, {"reason": reason}) for job_id in job_ids], "held")


def _pass_number(tx: Tx) -> int:
    return tx.run(select(last_pass.c.number)).scalar() or 0
