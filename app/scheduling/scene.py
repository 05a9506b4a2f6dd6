"""The engine's state as an API process sees it, for questions that only a pass can answer."""

import threading
import time
from typing import Any, NamedTuple

from sqlalchemy import func, select

from app.engine.changes import JobWaiting
from app.engine.model import Throttle
from app.engine.prospect import Prospect
from app.engine.state import LARGE_STATE, State
from app.jobs import reasons
from app.jobs.admission import Admitted
from app.jobs.models import last_pass
from app.platform import counters
from app.platform.database import Tx
from app.platform.outbox import changes
from app.policy import versions
from app.scheduling import feed

_LARGE = 5000
_COSTS_KEPT = 10
_VERSION = select(
    select(last_pass.c.number).scalar_subquery(), func.count(), func.max(changes.c.id)
).select_from(changes)
_reading = threading.Lock()


class _Kept(NamedTuple):
    state: State
    basis: list[int]
    version: tuple[Any, ...]
    good_until: float


def state(tx: Tx) -> State:
    """Shared between requests: never change it."""
    return tx.once("scene", lambda: _shared(tx))


def is_slow(tx: Tx) -> bool:
    """Whether a page should run a pass only when its reader asks for one."""
    return reasons.load_outlook(tx).state_size > LARGE_STATE


def prospect(tx: Tx, job: JobWaiting) -> Prospect:
    return Prospect(state(tx), versions.rules_in_force(tx), tx.now.timestamp(), job)


def as_waiting(admitted: Admitted, job_id: int, since: float) -> JobWaiting:
    job = admitted.resolved
    begin = job.begin.timestamp() if job.begin else None
    return JobWaiting(
        job_id,
        admitted.shape,
        job.nice,
        begin,
        Throttle(job_id, job.array_throttle) if job.array_throttle else None,
        admitted.owner,
        max(since, begin or 0),
        job.deadline.timestamp() if job.deadline else None,
    )


def read(tx: Tx) -> State:
    """Up to date, and the caller's own to change."""
    fresh = State()
    for change in feed.everything(tx):
        fresh.apply(change)
    return fresh


def _shared(tx: Tx) -> State:
    """It holds until the queue or the site changes. A large one outlasts changes to the queue for
    ten times as long as it took to read, so that reading takes a tenth of a process at most."""
    basis, version = counters.rule_revisions(tx), tuple(tx.run(_VERSION).one())

    def usable() -> State | None:
        kept: _Kept | None = tx.memo.get(__name__)
        holds = kept and (kept.version == version or time.monotonic() < kept.good_until)
        return kept.state if kept and holds and kept.basis == basis else None

    if tx.snapshot_reads is None:  # a write may yet roll back, and must not wait for a reader
        return usable() or read(tx)
    with _reading:  # or each of several requests would fill the memory with its own
        if found := usable():
            return found
        tx.memo.pop(__name__, None)
        began = time.monotonic()
        fresh, now = read(tx), time.monotonic()
        good_until = now + (now - began) * _COSTS_KEPT if fresh.size > _LARGE else 0
        tx.memo[__name__] = _Kept(fresh, basis, version, good_until)
    return fresh
