"""An attempt's life: told to stop, heard from, ended. Callers hold the queue lock."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Literal

from sqlalchemy import Select, select, update

from app.formats import units
from app.inventory import catalog, machines, nodes
from app.jobs import holdings, launches, lookup, readings, sizing, states
from app.jobs.models import allocations, attempts, jobs
from app.jobs.models import launches as launch_rows
from app.jobs.states import Move, State
from app.platform import counters, outbox
from app.platform.bulk import among
from app.platform.database import Record, Tx, chunks
from app.platform.isolation import isolating
from app.platform.records import quick
from app.platform.wakeups import CHARGE, agent_topic
from app.protocol import AttemptFact, Outcome, printable

StopAs = Literal["cancelled", "lost", "requeued"]

MAX_REQUEUES = 3
STARTED = "Started."
_JITTER = timedelta(seconds=0.5)
_DAMAGED = "Its stored records are damaged. An admin can find the cause in the log."
_FAILURES = {
    "launch_failed": "It could not be started.",
    "write_failed": "Its output file could not be written, or its results sent.",
}

_LIVE = (
    select(attempts, *jobs.c["state", "submission_id", "amendment_id"])
    .add_columns(*jobs.c["time_limit_s", "requeue", "requeues"])
    .join(jobs, jobs.c.id == attempts.c.job_id)
    .where(among(attempts.c.id))
)
_STOPPABLE = _LIVE.with_only_columns(
    *attempts.c["id", "job_id", "agent_id", "live", "stop_as", "spread"], jobs.c.state
)
_FREE = update(allocations).where(among(allocations.c.attempt_id)).values(live=False)


@dataclass(frozen=True, slots=True)
class _End:
    attempt: Record
    outcome: Outcome
    at: datetime
    exit_code: int | None = None
    message: str | None = None
    position: int = 0
    """Of the node that the outcome is about."""

    @property
    def preempted(self) -> bool:
        return self.attempt.stop_as == "preempted" and self.outcome == "stopped"

    @property
    def requeued(self) -> bool:
        """However it then ended: a job that asks for this itself goes on to exit."""
        return self.attempt.stop_as == "requeued" and self.outcome != "lost"


def stop(tx: Tx, attempt_ids: Collection[int], stop_as: StopAs, reason: str) -> None:
    """Orders attempts to stop at once. That overrides a preemption, and a cancel any stop."""
    live = _live(tx, attempt_ids, _STOPPABLE)
    rows = [row for row in live if row.stop_as not in (stop_as, "cancelled")]
    values = {"stop_as": stop_as, "stop_by": tx.now, "warning": None}
    _order_stop(tx, [(row, reason) for row in rows], values, "Its processes are being stopped.")
    launches.stop(tx, launches.live_of(tx, [row.id for row in rows if row.spread]))


def preempt(tx: Tx, reasons: Mapping[int, str], warning: str, grace_s: int) -> None:
    """Warns attempts, by id, and has them stopped after the grace time."""
    rows = [row for row in _live(tx, reasons, _STOPPABLE) if row.stop_as is None]
    stop_by = tx.now + timedelta(seconds=grace_s)
    values = {"stop_as": "preempted", "stop_by": stop_by, "warning": warning}
    sequel = f"It was sent {warning}, and has {units.human_duration(grace_s)} to stop."
    _order_stop(tx, [(row, reasons[row.id]) for row in rows], values, sequel)
    launches.signal(tx, launches.live_of(tx, [row.id for row in rows if row.spread]), warning)


def drain_node_of(tx: Tx, attempt_id: int, position: int, fault: str) -> None:
    node = holdings.of_attempts(tx, [attempt_id])[attempt_id][position].node
    machines.drain(tx, [nodes.require(tx, node)], fault)


def finish_ending(tx: Tx, attempt_ids: Collection[int]) -> None:
    """Ends those whose script has ended, if nothing is left on their other nodes."""
    _end(tx, [_kept_end(row) for row in _live(tx, attempt_ids) if row.ending])


def reissue(tx: Tx, rows: Sequence[Record], values: Mapping[int, Mapping[str, Any]] = {}) -> None:
    """Sets attempts' values, and has their agents and the scheduler look at them again."""
    revisions = counters.take(tx, "order", len(rows))
    tx.update_all(
        attempts,
        {
            row.id: {**values.get(row.id, {}), "revision": revision}
            for row, revision in zip(rows, revisions, strict=True)
        },
    )
    outbox.post(tx, "job", [row.job_id for row in rows])
    tx.wake(*(agent_topic(row.agent_id) for row in rows))


def _order_stop(
    tx: Tx, stopped: Sequence[tuple[Record, str]], values: Mapping[str, Any], sequel: str
) -> None:
    if stopped:
        each = {row.id: {**values, "stop_reason": reason} for row, reason in stopped}
        reissue(tx, [row for row, _ in stopped], each)
        tx.update_all(jobs, {row.job_id: {"reason": f"{why} {sequel}"} for row, why in stopped})
        states.note(tx, [(row.job_id, row.state, f"{why} {sequel}") for row, why in stopped])


def give_up(tx: Tx, agent_id: int, last_heard: datetime, reason: str) -> None:
    """Ends the attempts of an agent that can no longer be asked."""

    def lose(attempt_ids: Sequence[int]) -> Sequence[int]:
        ends = [
            _End(row, "lost", max(last_heard, row.started_at or row.assigned_at), message=reason)
            for row in _live(tx, attempt_ids)
        ]
        _end(tx, ends)
        return attempt_ids

    its = select(attempts.c.id).where(attempts.c.live, attempts.c.agent_id == agent_id)
    _, damaged = isolating(lose, tx.run(its).scalars().all(), undo=tx)
    write_off(tx, agent_id, damaged)


def write_off(tx: Tx, agent_id: int, attempt_ids: Collection[int]) -> None:
    """Ends an agent's attempts without reading their rows, which cannot be read."""
    for some in chunks(attempt_ids):
        its = (attempts.c.id.in_(some), attempts.c.live, attempts.c.agent_id == agent_id)
        close = update(attempts).where(*its).values(live=False, ended_at=tx.now, outcome="lost")
        closed = tx.run(close.returning(attempts.c.id, attempts.c.job_id)).all()
        values = {"reason": _DAMAGED, "ended_at": tx.now}
        moves = [Move(row.job_id, _DAMAGED, values) for row in closed]
        _release(tx, [row.id for row in closed], {"failed": moves})


def record_facts(tx: Tx, facts: Sequence[tuple[int, AttemptFact]]) -> list[tuple[int, AttemptFact]]:
    """Takes (agent id, fact). News of an ended attempt, or of another agent's, changes nothing.

    Returns the facts that are not about a live attempt.
    """
    ends_last = sorted(facts, key=lambda each: each[1].outcome is not None)
    latest = {(agent_id, fact.attempt_id): fact for agent_id, fact in ends_last}
    updates: dict[int, dict[str, Any]] = {}
    started: list[Move] = []
    ends: list[_End] = []
    saved: list[int] = []
    read: list[tuple[int, int, AttemptFact]] = []
    for attempt in _live(tx, {attempt_id for _, attempt_id in latest}):
        fact = latest.pop((attempt.agent_id, attempt.id), None)
        if fact is None or attempt.ending:
            continue
        if fact.reading:
            read.append((attempt.id, 0, fact))
        if fact.fault:
            drain_node_of(tx, attempt.id, 0, fact.fault)
        start, end = _times(attempt, fact, tx.now)
        updates[attempt.id] = {"started_at": start, **_measures(fact)}
        if start and fact.checkpoint_s is not None:
            saved_at = start + timedelta(
                seconds=min(max(fact.checkpoint_s, 0), (end - start).total_seconds())
            )
            # Estimates of the start shift a little, and that alone is no new checkpoint.
            if attempt.checkpoint_at is None or saved_at - attempt.checkpoint_at > _JITTER:
                updates[attempt.id]["checkpoint_at"] = saved_at
                saved.append(attempt.job_id)
        if start and attempt.started_at is None:
            started.append(Move(attempt.job_id, STARTED, {"started_at": start}))
        if fact.outcome:
            message = fact.message and printable(fact.message)
            ends.append(_End(attempt, fact.outcome, end, fact.exit_code, message))
    tx.update_all(attempts, updates)
    outbox.post(tx, "job", saved)
    states.transition(tx, started, "running")
    readings.record(tx, read)
    _end(tx, ends, {attempt_id: values["started_at"] for attempt_id, values in updates.items()})
    return [(agent_id, fact) for (agent_id, _), fact in latest.items()]


def _live(
    tx: Tx, attempt_ids: Collection[int], query: Select[*tuple[Any, ...]] = _LIVE
) -> list[Record]:
    # Checked here because in SQL it tempts a scan of every live attempt.
    return [row for row in quick(tx.run_among(query, attempt_ids).all()) if row.live]


def _times(attempt: Record, fact: AttemptFact, now: datetime) -> tuple[datetime | None, datetime]:
    """When it started, and when the fact was true, on the server's clock and in a sane order."""
    now = max(now, attempt.started_at or attempt.assigned_at)
    life_s = (now - attempt.assigned_at).total_seconds()
    age_s = min(max(fact.age_s, 0), life_s)
    seen = now - timedelta(seconds=age_s)
    start: datetime | None = attempt.started_at
    if fact.elapsed_s is None:
        if fact.outcome in ("exited", "timeout", "out_of_memory"):
            start = start or seen
        return start, max(seen, start or seen)
    elapsed = timedelta(seconds=min(max(fact.elapsed_s, 0), life_s))
    # A report's delay only ever makes the start look later, so the earliest estimate is the best.
    # Once the ledger has used it, it stays.
    if start is None or attempt.charged_until is None:
        start = max(attempt.assigned_at, min(seen - elapsed, start or now))
    return start, min(start + elapsed, now)


def _measures(fact: AttemptFact) -> dict[str, Any]:
    measures: dict[str, Any] = {} if fact.pid is None else {"pid": fact.pid}
    if fact.token_digest:
        measures["token_digest"] = fact.token_digest
    if usage := fact.usage:
        measures |= {
            "cpu_percent": usage.cpu_percent,
            "used_millicpus": usage.millicpus,
            "peak_memory_mb": usage.memory_mb,
            "peak_virtual_memory_mb": usage.virtual_memory_mb,
        }
    return measures


def _kept_end(attempt: Record) -> _End:
    return _End(attempt, **attempt.ending | {"at": datetime.fromisoformat(attempt.ending["at"])})


def _once_all_nodes_are_clear(tx: Tx, end: _End) -> _End | None:
    """Until then the attempt keeps its resources, and a note of how its script ended."""
    attempt = end.attempt
    end = _kept_end(attempt) if attempt.ending else end
    rows = tx.run(select(launch_rows).filter_by(attempt_id=attempt.id)).all()
    if live := [row for row in rows if row.live]:
        launches.stop(tx, live)
        kept = {"outcome": end.outcome, "exit_code": end.exit_code, "message": end.message}
        tx.update_all(attempts, {attempt.id: {"ending": kept | {"at": end.at.isoformat()}}})
        return None
    starved = next((row for row in rows if row.outcome == "out_of_memory"), None)
    if starved and end.outcome == "exited":
        return replace(end, outcome="out_of_memory", position=starved.position)
    return end


def _end(tx: Tx, ends: Sequence[_End], starts: Mapping[int, datetime | None] = {}) -> None:
    due = (_once_all_nodes_are_clear(tx, end) if end.attempt.spread else end for end in ends)
    if not (ends := list(filter(None, due))):
        return
    closed: dict[int, dict[str, Any]] = {}
    moves: dict[State, list[Move]] = defaultdict(list)
    lost_count = 0
    requests: dict[tuple[int, int | None], dict[str, Any] | None] = {}

    def again(attempt: Record) -> dict[str, Any] | None:
        """Read once for all of an array's tasks: a lost agent may have had thousands."""
        if (key := (attempt.submission_id, attempt.amendment_id)) not in requests:
            requests[key] = queued_again(tx, attempt)
        return requests[key]

    for end in ends:
        attempt = end.attempt
        state, reason = _verdict(tx, end, again)
        lost = state in ("pending", "node_failed") and not (end.preempted or end.requeued)
        lost_count += lost
        closed[attempt.id] = {
            "live": False,
            "ended_at": end.at,
            "outcome": "lost" if lost else "preempted" if end.preempted else end.outcome,
            "exit_code": end.exit_code,
            "launch_error": end.message if end.outcome in _FAILURES else None,
        }
        values: dict[str, Any]
        if state == "pending":
            values = (again(attempt) or {}) | {"requeues": attempt.requeues + lost}
            values |= {"eligible_at": tx.now} if end.requeued else {}
        else:
            values = {
                "reason": reason,
                "started_at": starts.get(attempt.id, attempt.started_at),
                "ended_at": end.at,
                "exit_code": end.exit_code,
            }
        moves[state].append(Move(attempt.job_id, reason or "Finished.", values))
    tx.update_all(attempts, closed)
    if lost_count:
        counters.take(tx, "lost", lost_count)
    _release(tx, closed, moves)


def _release(tx: Tx, attempt_ids: Collection[int], moves: Mapping[State, list[Move]]) -> None:
    tx.run_among(_FREE, attempt_ids)
    for state, some_moves in moves.items():
        moved = states.transition(tx, some_moves, state, only_from=states.ON_NODES)
        # The scheduler must hear of the room even if a damaged job could not move.
        outbox.post(tx, "job", {move.job_id for move in some_moves} - moved)
    tx.wake(CHARGE)


def queued_again(tx: Tx, job: Record) -> dict[str, Any] | None:
    """The columns of a job that goes back to the queue, or None if its request is damaged."""
    request = lookup.request_of(tx, job)
    asked = request and request.resolved
    if not isinstance(asked, dict) or not isinstance(asked.get("partition"), str):
        return None
    cleared = dict.fromkeys(("reason", "started_at", "entered_at"))
    return cleared | {"partition": asked["partition"], "time_limit_s": asked.get("time_limit_s")}


def _verdict(tx: Tx, end: _End, again: Callable[[Record], object]) -> tuple[State, str | None]:
    attempt = end.attempt
    if end.requeued and again(attempt) is not None:
        return "pending", f"{attempt.stop_reason} It is back in the queue."
    if end.outcome == "exited" and end.exit_code == 0:
        return "completed", end.message  # such as that some output is missing
    if attempt.stop_as == "cancelled":
        return "cancelled", attempt.stop_reason
    if end.outcome == "timeout":
        limit = units.human_duration(attempt.time_limit_s or 0)
        return "timeout", f"It reached its time limit of {limit}."
    if end.outcome == "out_of_memory":
        held = holdings.of_attempts(tx, [attempt.id])[attempt.id][end.position]
        return "out_of_memory", sizing.after_running_out(held, catalog.load(tx))
    if end.outcome in _FAILURES:
        return "failed", _FAILURES[end.outcome]
    if end.outcome == "exited" and attempt.stop_as in (None, "preempted"):
        return "failed", end.message or f"The script exited with code {end.exit_code}."
    cause = attempt.stop_reason or end.message or "Its node lost track of it."
    # Only an order that could not be made says to stop when nobody has asked for that.
    unordered = end.outcome == "stopped" and not attempt.stop_as and not attempt.started_at
    if unordered or again(attempt) is None:
        return "failed", _DAMAGED
    if not attempt.requeue:
        return (
            "cancelled" if end.preempted else "node_failed",
            f"{cause} It asked not to be requeued.",
        )
    if attempt.requeues >= MAX_REQUEUES and not end.preempted:
        return "node_failed", f"{cause} It had already been requeued {MAX_REQUEUES} times."
    return "pending", f"{cause} It is back in the queue."
