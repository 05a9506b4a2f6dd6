"""Writes a simulated past into the tables, as if the live scheduler had made it."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import select, update

from app.accounting import charging, scoring
from app.engine.booting.virtual import Rebooted
from app.engine.model import total
from app.engine.simulation import Job, Run
from app.formats import hostlist, units
from app.identity.models import Parentage, accounts, users
from app.inventory import nodes as node_service
from app.inventory.models import node_periods, nodes
from app.jobs import lookup
from app.jobs.models import allocations, attempts, job_events, jobs
from app.platform import counters
from app.platform.bulk import among
from app.platform.database import Record, Tx
from app.platform.tables import table_of
from app.switching import plans
from app.switching.models import switches

Row = dict[str, Any]

_SCORE_STEP = timedelta(hours=4)
_SUBMITTED_AT = select(jobs.c.submitted_at).where(jobs.c.id == job_events.c.job_id)
_REDATE_EVENTS = (
    update(job_events).where(among(job_events.c.job_id)).values(at=_SUBMITTED_AT.scalar_subquery())
)


def backdate_site(tx: Tx, since: datetime) -> None:
    """For a new site: its simulated nodes have been up, and its accounts in place, since then."""
    simulated = node_periods.c.node_id.in_(select(nodes.c.id).where(nodes.c.mock))
    present = tx.run(select(node_periods).where(simulated).order_by(node_periods.c.id)).all()
    first = {row.node_id: row.id for row in reversed(present)}
    tx.update_all(node_periods, {each: {"since": since, "online": True} for each in first.values()})
    again = [row._asdict() for row in present if row.id == first[row.node_id]]
    tx.insert_all(node_periods, [{k: v for k, v in row.items() if k != "id"} for row in again])
    tx.run(update(table_of(Parentage)).values(since=since))


def store_switches(tx: Tx, reboots: Sequence[Rebooted]) -> None:
    """Oldest first, and all over. Each node is left in the OS of its last."""
    hosts = node_service.find_all(tx, {each.node for each in reboots})
    labels = lookup.labels_of(tx, {each.job_id for each in reboots if each.job_id})
    rows, periods = [], []
    now: dict[int, Row] = {}
    for each in reboots:
        node, began, up = hosts[each.node], _moment(each.begin_s), _moment(each.ready_s)
        from_os = now.get(node.id, {}).get("os", node.os)
        rows.append(
            {"node_id": node.id, "from_os": from_os, "to_os": each.to_os, "job_id": each.job_id}
            | {"cause": plans.cause_of(each.to_os, labels.get(each.job_id or 0))}
            | {"state": "verified", "live": False, "due": True, "tries": 1, "ended_at": up}
            | dict.fromkeys(("requested_at", "began_at", "flag_written_at", "rebooting_at"), began)
        )
        same = {"node_id": node.id} | {name: getattr(node, name) for name in node_service.DATED}
        periods.append(same | {"since": began, "os": from_os, "online": False})
        periods.append(same | {"since": up, "os": each.to_os, "online": True})
        now[node.id] = {"os": each.to_os, "os_since": up, "booted_for_job_id": each.job_id}
    tx.insert_all(switches, rows)
    tx.insert_all(node_periods, periods)
    node_service.set_fields(tx, now)


def store_past(
    tx: Tx, submitted: Sequence[Job], runs: Sequence[Run], exit_codes: Mapping[int, int]
) -> None:
    """The jobs are pending ones, stored just now. A run that has not ended by now goes on live."""
    past = _Past(tx, exit_codes)
    for job in submitted:
        at = _moment(job.submit_s)
        past.jobs[job.id] = {"submitted_at": at, "eligible_at": at}
    ids, revisions = counters.take(tx, "attempt", len(runs)), counters.take(tx, "order", len(runs))
    for run, attempt_id, revision in zip(runs, ids, revisions, strict=True):
        past.add(run, attempt_id, revision)
    tx.update_all(jobs, past.jobs)
    tx.run_among(_REDATE_EVENTS, past.jobs)
    with tx.inserting_together():
        tx.insert_all(attempts, past.attempts)
        tx.insert_all(allocations, past.allocations)
        tx.insert_all(job_events, past.events)
    while charging.charge_batch(tx):
        pass
    scoring.replay_history(tx, _SCORE_STEP)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class _Past:
    def __init__(self, tx: Tx, exit_codes: Mapping[int, int]) -> None:
        self._now_s, self._exit_codes = tx.now.timestamp(), exit_codes
        self._hosts = node_service.find_all(tx, tx.run(select(nodes.c.name)).scalars().all())
        self._labels: dict[int, str] = dict(tx.run(select(jobs.c.id, jobs.c.label)).all())
        self._user_ids = dict(tx.run(select(users.c.name, users.c.id)).all())
        self._account_ids = dict(tx.run(select(accounts.c.name, accounts.c.id)).all())
        self.jobs: dict[int, Row] = {}
        self.attempts: list[Row] = []
        self.allocations: list[Row] = []
        self.events: list[Row] = []

    def add(self, run: Run, attempt_id: int, revision: int) -> None:
        job, held, start = self.jobs[run.job.id], run.allocations, _moment(run.start_s)
        live, first = run.end_s > self._now_s, self._hosts[held[0].node]
        number = job.get("attempt_count", 0) + 1
        job |= {"attempt_id": attempt_id, "attempt_count": number}
        job |= {"state": "running", "started_at": start}
        attempt = _attempt(run, first) | {"id": attempt_id, "number": number, "live": live}
        attempt |= {"user_id": self._user_ids[run.job.owner.user]}
        attempt |= {"account_id": self._account_ids[run.job.owner.account]}
        attempt |= {"revision": revision, "assigned_at": start, "started_at": start}
        self.attempts.append(attempt)
        self.allocations += [
            {
                "attempt_id": attempt_id,
                "position": position,
                "node_id": self._hosts[each.node].id,
                "live": live,
                "tasks": each.tasks,
                "millicpus": each.millicpus,
                "memory_mb": each.memory_mb,
                "gpu_indexes": list(each.gpu_indexes),
            }
            for position, each in enumerate(held)
        ]
        where = first.name if len(held) == 1 else hostlist.fold(each.node for each in held)
        self._note(run, start, "starting", f"Placed on {where} (simulated).")
        self._note(run, start, "running", "Started.")
        if not live:
            self._end(run, job, attempt)

    def _end(self, run: Run, job: Row, attempt: Row) -> None:
        end, code = _moment(run.end_s), None
        if run.preempted_for:
            cause = f"Preempted for job {self._labels[run.preempted_for]}."
            attempt |= {"stop_as": "preempted", "stop_reason": cause, "stop_by": end}
            state, outcome, reason = "pending", "preempted", f"{cause} It is back in the queue."
        elif run.outcome == "timeout":
            limit = units.human_duration(run.end_s - run.start_s)
            state, outcome, reason = "timeout", "timeout", f"It reached its time limit of {limit}."
        elif code := self._exit_codes[run.job.id]:
            state, outcome, reason = "failed", "exited", f"The script exited with code {code}."
        else:
            state, outcome, reason = "completed", "exited", ""
        attempt |= {"ended_at": end, "outcome": outcome, "exit_code": code}
        if state == "pending":
            job |= {"state": state, "started_at": None}
        else:
            job |= {"state": state, "reason": reason or None, "ended_at": end, "exit_code": code}
        self._note(run, end, state, reason or "Finished.")

    def _note(self, run: Run, at: datetime, state: str, message: str) -> None:
        self.events.append({"job_id": run.job.id, "at": at, "state": state, "message": message})


def _attempt(run: Run, first: Record) -> Row:
    size = total(run.allocations)
    return {
        **dict.fromkeys(("ended_at", "outcome", "exit_code", "stop_as", "stop_reason", "stop_by")),
        **size._asdict(),
        "job_id": run.job.id,
        "agent_id": first.agent_id,
        "qos": run.job.owner.qos,
        "partition": run.partition,
        "gpu_type": first.gpu_type if size.gpus else None,
        "mock": True,
        "unsettled": True,
    }
