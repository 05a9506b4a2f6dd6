"""What a sighting makes of a job's rows. It touches no table, and a repeat changes nothing.

The queue says what state a job is in. The accounting says how long each run lasted, and how a job
that has left the queue ended. Each run is an attempt, known by its start.
"""

from copy import deepcopy
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from app.engine.model import DEFAULT_QOS
from app.formats import past
from app.formats.past import Ending
from app.formats.slurm_jobs import RESIZED, Listed, Sighting, split_id, whole
from app.formats.slurm_reasons import reason_of
from app.inventory.slurm_link import SLURM
from app.jobs import states
from app.slurm import marks

Row = dict[str, Any]

VANISHED = Ending("node_failed", "vanished", "Slurm lost it, and has no record of its end.")
WITHDRAWN = Ending("cancelled", "stopped", "It left Slurm's queue without running.")

_REQUEUED_WITHIN_S = 86400
"""Past this, a job with the same id and owner is another one."""
_MAX_NAME, _MAX_TEXT = 200, 10_000
_NOT_WAITING = {"code": None, "priority": None, "estimate_s": None}


@dataclass(slots=True)
class Tracked:
    job: Row
    seen: Row
    """Its row of `slurm_jobs`."""
    runs: list[Row] = field(default_factory=list)
    events: list[tuple[datetime, str, str | None]] = field(default_factory=list)
    stored: "Tracked | None" = None
    """As the tables have it."""

    def as_stored(self) -> "Tracked":
        self.stored = Tracked(dict(self.job), deepcopy(self.seen), [*map(dict, self.runs)])
        return self

    def is_the_job_of(self, news: Sighting) -> bool:
        """Given that their ids are the same, which Slurm uses again."""
        first_s, last_s = self.job["submitted_at"].timestamp(), self.seen["submit_s"]
        if news.user != self.seen["unix_name"]:
            return False
        if last_s is None or news.submit_s == last_s or first_s <= news.submit_s <= last_s:
            return True
        if news.submit_s < last_s:
            is_near = first_s - (news.end_s or news.submit_s) < _REQUEUED_WITHIN_S
            return bool(is_near and self.seen["restarts"] != 0)
        if news.listed and news.listed.RestartCnt == "0":
            return False
        ended_at = self.job["ended_at"]
        return ended_at is None or news.submit_s - ended_at.timestamp() < _REQUEUED_WITHIN_S


def first_seen(news: Sighting, user_id: int, account_id: int) -> Tracked:
    number, index = split_id(news.job)
    job: Row = {"label": f"{SLURM}:{news.job}", "source": SLURM, "array_index": index}
    job |= {"user_id": user_id, "account_id": account_id, "submitted_at": _at(news.submit_s)}
    reason = None if news.state else "Slurm has it between two states, such as completing."
    job |= {"state": "pending", "reason": reason, "held_by": None, "nice": 0, "exit_code": None}
    job |= {"started_at": None, "ended_at": None, "awaits_dependency": False}
    tracked = Tracked(job | _as_asked(news), unseen(number, news.user))
    tracked.events.append((job["submitted_at"], "pending", "Submitted to Slurm."))
    return tracked


def unseen(number: int, unix_name: str) -> Row:
    """A row of `slurm_jobs`, before any sighting."""
    row: Row = {"number": number, "raw_id": number, "unix_name": unix_name, "submit_s": None}
    row |= {"watched": True, "digest": None, "missing_since": None, "last_seen_at": None}
    return row | {"details": {}, "restarts": None} | _NOT_WAITING


def take(
    tracked: Tracked, news: Sighting, account_id: int, now: datetime, *, is_queued: bool
) -> None:
    """`is_queued`: the queue has the job, not yet ended, so no record of a run can end it."""
    job, seen, last_s = tracked.job, tracked.seen, tracked.seen["submit_s"]
    if news.state is None:
        return
    is_over = job["state"] in states.ENDED and news.submit_s == last_s
    if last_s is not None and news.submit_s > last_s:
        for run in tracked.runs:
            if run["live"]:  # until the accounting gives its end
                _end(run, max(_at(news.submit_s), run["started_at"]), past.REQUEUED)
    if news.start_s:
        _take_run(tracked, news, account_id, now)
    if news.listed:
        seen |= {"digest": news.listed.digest, "missing_since": None} | outlook_of(news.listed)
        seen["restarts"] = whole(news.listed.RestartCnt)
        if news.ending and is_over:
            seen["details"] = _details(news)
            return
        job["nice"] = int(news.listed.Nice)
    elif is_queued or news.submit_s < (last_s or 0) or (is_over and news.state == "pending"):
        job["submitted_at"] = min(job["submitted_at"], _at(news.submit_s))
        return
    details = _details(news) if news.listed else _details(news) | seen["details"]
    seen |= {"raw_id": news.raw_id, "submit_s": news.submit_s, "details": details}
    job |= _as_asked(news) | {"account_id": account_id}
    has_ended = news.state in states.ENDED
    job |= {
        "started_at": _at(news.start_s) if news.start_s and news.state != "pending" else None,
        "ended_at": _at(news.end_s or news.submit_s) if has_ended else None,
        "exit_code": _exit_code(job, news) if has_ended else None,
    }
    _move(tracked, news.state, _reason(news), job["ended_at"])


def give_up(tracked: Tracked, ending: Ending, at: datetime) -> None:
    """For a job that Slurm no longer knows of. Later news of it still counts."""
    for run in tracked.runs:
        if run["live"]:
            _end(run, max(at, run["started_at"]), ending)
    tracked.job["ended_at"] = max(at, tracked.job["started_at"] or at)
    tracked.seen |= {"digest": None, "missing_since": None}
    _move(tracked, ending.state, ending.reason, at)


def outlook_of(row: Listed) -> Row:
    if row.State != "PENDING":
        return _NOT_WAITING
    priority, estimate_s = whole(row.PriorityLong), whole(row.StartTime)
    return {"code": row.Reason[:_MAX_NAME], "priority": priority, "estimate_s": estimate_s}


def _as_asked(news: Sighting) -> Row:
    asked, begun_s = news.asked, news.start_s or news.end_s
    eligible_s = news.eligible_s or news.submit_s
    return {
        "name": news.name[:_MAX_NAME] or news.job,
        "partition": news.partition,
        "qos": news.qos or DEFAULT_QOS,
        "time_limit_s": news.time_limit_s,
        "eligible_at": _at(min(eligible_s, begun_s or eligible_s)),
        "asked_nodes": asked.nodes or None,
        "asked_millicpus": (asked.cpus or 0) * 1000,
        "asked_memory_mb": asked.memory_mb,
        "asked_gpus": asked.gpus or 0,
    }


def _exit_code(row: Row, news: Sighting) -> int | None:
    """Before Slurm 25.11, sacct takes 128 off a code of 128 or more. The queue gave it whole."""
    code = news.exit_code
    is_cut = news.listed is None and code is not None and row["exit_code"] == code + 128
    return row["exit_code"] if is_cut else code


def _details(news: Sighting) -> Row:
    found = {k: v[:_MAX_TEXT] if isinstance(v, str) else v for k, v in news.details.items()}
    if "comment" in found:
        found["comment"] = marks.unmarked(str(found["comment"]))
    return {name: value for name, value in found.items() if value}


def _reason(news: Sighting) -> str | None:
    if news.ending:
        return news.ending.reason
    if news.listed and news.state in states.WAITING:
        return reason_of(news.listed.Reason[:_MAX_NAME]).sentence
    is_paused = news.listed and news.listed.State in ("SUSPENDED", "STOPPED")
    return "Slurm has suspended it." if is_paused else None


def _move(tracked: Tracked, state: str, reason: str | None, at: datetime | None) -> None:
    job = tracked.job
    if state != job["state"]:
        if not tracked.events or tracked.events[-1][1] != state:
            back = state == "pending" and job["state"] != "held"
            message = "Slurm put it back in the queue." if back else reason
            tracked.events.append((at or datetime.max.replace(tzinfo=UTC), state, message))
        job["held_by"] = job["held_by"] if state == "held" else None
    job |= {"state": state, "reason": reason}
    tracked.seen["watched"] = state in states.ACTIVE
    if state not in states.WAITING:
        tracked.seen |= _NOT_WAITING


def _take_run(tracked: Tracked, news: Sighting, account_id: int, now: datetime) -> None:
    start = _at(news.start_s or 0)
    run = _run_of(tracked, news, start)
    if run and news.listed and run["outcome"] == RESIZED.outcome:
        run = max(tracked.runs, key=lambda each: each["started_at"])
        start = run["started_at"] if news.ending else start
    if run and run["live"] and news.state == "running" and _is_resized(run, news):
        # Until the accounting says when. The ledger holds each run at one size.
        start = max(now.replace(microsecond=0), run["started_at"] + timedelta(seconds=1))
        _end(run, start, RESIZED)
        run = None
    if run is None:
        tracked.runs.append(run := _new_run(news, start, tracked.job["user_id"], account_id))
        tracked.events.append((start, "running", f"Started on {news.node_list[:_MAX_NAME]}."))
    elif run["outcome"] == VANISHED.outcome:
        run |= {"live": True, "ended_at": None, "outcome": None, "unsettled": True}
    if news.ending is None or (news.listed and not run["live"]):
        return
    length = max(_at(news.end_s or 0), start) - start
    _end(run, run["started_at"] + length, news.ending)
    run["exit_code"] = _exit_code(run, news)
    if news.listed is None:
        seconds = length.total_seconds()
        run["used_millicpus"] = (
            round(1000 * news.cpu_s / seconds) if news.cpu_s and seconds else None
        )
        run["peak_memory_mb"] = news.peak_memory_mb


def _is_resized(run: Row, news: Sighting) -> bool:
    return bool(news.held.nodes and run["node_count"] not in (None, news.held.nodes))


def _run_of(tracked: Tracked, news: Sighting, start: datetime) -> Row | None:
    """Slurm moves a start when the nodes were slow to come up, so failing that, the one run that
    can be of this submit time."""
    same_submit = news.submit_s == tracked.seen["submit_s"]
    for run in tracked.runs:
        if run["started_at"] == start:
            return run
    for run in tracked.runs:
        its_s = run["started_at"].timestamp()
        if (run["live"] and same_submit) or news.submit_s < its_s <= (news.end_s or 0):
            return run
    return None


def _new_run(news: Sighting, start: datetime, user_id: int, account_id: int) -> Row:
    held = news.held
    run: Row = {"revision": 0, "mock": False, "live": True, "unsettled": True}
    run |= {"user_id": user_id, "account_id": account_id, "qos": news.qos or DEFAULT_QOS}
    run |= {"partition": news.partition.partition(",")[0], "emergency_id": marks.emergency_of(news)}
    run |= {"millicpus": (held.cpus or 0) * 1000, "memory_mb": held.memory_mb or 0}
    run |= {"gpus": held.gpus or 0, "gpu_type": held.gpu_type and held.gpu_type.lower()}
    run |= {"node_count": held.nodes or None, "node_list": news.node_list}
    run |= {"assigned_at": start, "started_at": start, "ended_at": None, "outcome": None}
    return run | {"exit_code": None, "used_millicpus": None, "peak_memory_mb": None}


def _end(run: Row, at: datetime, ending: Ending) -> None:
    """The ledger follows, and takes back what it has charged past that."""
    if run["ended_at"] != at:
        run |= {"ended_at": at, "unsettled": True}
    run |= {"live": False, "outcome": ending.outcome}


def _at(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
