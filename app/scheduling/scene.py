"""The engine's state as an API process sees it, for questions that only a pass can answer."""

import time
from typing import NamedTuple

from sqlalchemy import func, select

from app.engine.changes import JobWaiting
from app.engine.model import Throttle
from app.engine.prospect import Prospect
from app.engine.state import State
from app.jobs.admission import Admitted
from app.jobs.models import last_pass
from app.platform.database import Tx
from app.platform.outbox import changes
from app.policy import versions
from app.scheduling import feed

_CHEAP_S = 0.25
_COSTS_KEPT = 10
"""A state that was not cheap to read serves for this many times as long as that took."""
_VERSION = select(
    select(last_pass.c.number).scalar_subquery(), func.count(), func.max(changes.c.id)
).select_from(changes)


class _Scene(NamedTuple):
    state: State
    version: tuple[int | None, ...]
    good_until: float


def state(tx: Tx) -> State:
    """Shared between requests: never change it."""
    return tx.once("scene", lambda: _load(tx))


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


def _load(tx: Tx) -> State:
    version, began = tuple(tx.run(_VERSION).one()), time.monotonic()
    known: _Scene | None = tx.memo.get("scene")
    if known and (known.version == version or began < known.good_until):
        return known.state
    fresh = State()
    for change in feed.everything(tx):
        fresh.apply(change)
    large = len(fresh.waiting) + len(fresh.running) + len(fresh.nodes) > 5000
    cost_s = time.monotonic() - began
    good_until = began + cost_s * (1 + _COSTS_KEPT) if large and cost_s > _CHEAP_S else 0
    if tx.snapshot_reads is not None:  # a write may yet roll back
        tx.memo["scene"] = _Scene(fresh, version, good_until)
    return fresh
