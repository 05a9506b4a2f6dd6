"""The one table of legal transitions, and the functions that change a job's state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, get_args

from sqlalchemy import Executable, select

from app.jobs.models import dependents, job_events, jobs
from app.platform import outbox
from app.platform.bulk import among
from app.platform.database import Tx

State = Literal[
    "pending",
    "held",
    "starting",
    "running",
    "completed",
    "failed",
    "cancelled",
    "timeout",
    "out_of_memory",
    "node_failed",
]

STATES: tuple[State, ...] = get_args(State)
WAITING: tuple[State, ...] = ("pending", "held")
ON_NODES: tuple[State, ...] = ("starting", "running")
ACTIVE = WAITING + ON_NODES
ENDED = tuple(state for state in STATES if state not in ACTIVE)
FAILED: tuple[State, ...] = ("failed", "timeout", "out_of_memory", "node_failed")
"""The ends from which a job can be retried."""

REACHED_FROM: Mapping[State, tuple[State, ...]] = {
    "pending": ("held", *ON_NODES, *FAILED),
    "held": ("pending",),
    "starting": ("pending",),
    "running": ("starting",),
    "completed": ("running",),
    "failed": ON_NODES,
    "cancelled": ACTIVE,
    "timeout": ("running",),
    "out_of_memory": ("running",),
    "node_failed": ON_NODES,
}

_A_DEPENDENT = select(dependents.c.subject).limit(1)


@dataclass(frozen=True, slots=True)
class Move:
    job_id: int
    message: str | None = None
    """For the job's event."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """Other columns of the job, set only if it moves."""


def transition(
    tx: Tx, moves: Sequence[Move], to: State, *, only_from: tuple[State, ...] = STATES
) -> set[int]:
    """Moves each job that may legally reach `to`, by compare-and-set. Returns those that moved."""
    if not moves:
        return set()
    movable = _lock_movable(to, only_from)
    moved = set(tx.run_among(movable, [move.job_id for move in moves]).scalars().all())
    made = [move for move in moves if move.job_id in moved]
    # One update for the state and the rest: each one writes the row anew, with all its indexes.
    tx.update_all(jobs, {move.job_id: {**move.values, "state": to} for move in made})
    note(tx, [(move.job_id, to, move.message) for move in made])
    # The engine has counted a job as running since it was placed. Only a dependency can care.
    if to != "running" or any_dependents(tx):
        outbox.post(tx, "job", moved)
    return moved


def follow(tx: Tx, moves: Sequence[tuple[State, Move]]) -> None:
    """For Slurm's jobs, which may be seen in any state after any other."""
    tx.update_all(jobs, {move.job_id: {**move.values, "state": to} for to, move in moves})
    note(tx, [(move.job_id, to, move.message) for to, move in moves])
    if moves and any_dependents(tx):
        outbox.post(tx, "job", [move.job_id for _, move in moves])


def any_dependents(tx: Tx) -> bool:
    return tx.run(_A_DEPENDENT).first() is not None


def note(tx: Tx, events: Sequence[tuple[int, str, str | None]]) -> None:
    """Appends (job id, its state, message) to the jobs' histories."""
    rows = [
        {"job_id": job_id, "at": tx.now, "state": state, "message": message}
        for job_id, state, message in events
    ]
    tx.insert_all(job_events, rows)


@cache
def _lock_movable(to: State, only_from: tuple[State, ...]) -> Executable:
    # The `+ ""` keeps the planner off the index on state, through which it would read the queue.
    legal = (jobs.c.state + "").in_([state for state in REACHED_FROM[to] if state in only_from])
    return select(jobs.c.id).where(among(jobs.c.id), legal).with_for_update(key_share=True)
