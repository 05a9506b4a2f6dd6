"""What jobs have done, and which of it `--mail-type` asks to be mailed."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import starmap
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Text, and_, cast, extract, func, or_, select

from app.formats.units import human_duration, plural
from app.identity.models import accounts, users
from app.inventory import slurm_link
from app.inventory.slurm_link import SLURM
from app.jobs import states
from app.jobs.attempts import STARTED
from app.jobs.models import OWN_SOURCE, attempts, job_events, jobs, node_uses, submissions
from app.notifications.kinds import Kind
from app.notifications.notices import Notice, Once
from app.platform.bulk import among
from app.platform.database import Record, Tx
from app.platform.isolation import readable_rows

_STALE = {OWN_SOURCE: timedelta(days=1), SLURM: timedelta(hours=1)}
"""By source. An older event is history, such as the mirror brings when it catches up."""
_REMEMBERED = timedelta(days=30)
_PERCENTS = (90, 80, 50)
_LEAST_WARNED_S = 600
"""Of a shorter limit, the last tenth is too short to act in."""
_ALL = frozenset({"BEGIN", "END", "FAIL", "INVALID_DEPEND", "REQUEUE", "STAGE_OUT"})
_NEVER_MET = "Its dependency can never be met"
_ENDINGS = {
    "completed": "completed",
    "cancelled": "was cancelled",
    "failed": "failed",
    "timeout": "ran out of time",
    "out_of_memory": "ran out of memory",
    "node_failed": "lost its node",
}

_e, _j, _earlier = job_events.c, jobs.c, job_events.alias("earlier").c
_JOBS = (
    select(*_j["id", "label", "name", "source", "submission_id", "array_index", "user_id"])
    .add_columns(*_j["attempt_id", "exit_code", "time_limit_s", "started_at", "reason"])
    .add_columns(users.c.name.label("user"), accounts.c.name.label("account"))
    .select_from(jobs)
    .join(users, users.c.id == _j.user_id)
    .join(accounts, accounts.c.id == _j.account_id)
)
# The `+ 0` keeps PostgreSQL from walking back through all the jobs' events by their ids.
_BEFORE = (
    select(_earlier.state)
    .where(_earlier.job_id == _e.job_id, _earlier.id + 0 < _e.id)
    .order_by((_earlier.id + 0).desc())
    .limit(1)
    .scalar_subquery()
)
_EVENTS = (
    _JOBS.add_columns(*_e["at", "state", "message"], _BEFORE.label("before"))
    .join(job_events, _e.job_id == _j.id)
    .where(among(_e.id), _e.state != "starting")
    .where(_e.state.not_in(states.WAITING) | _BEFORE.in_(states.ON_NODES))
    .order_by(_e.id)
)
_TASKS_BEGUN = (
    select(_e.id, _j.submission_id)
    .join(jobs, _e.job_id == _j.id)
    .where(among(_e.id), _e.state == "running", _e.message == STARTED, _j.array_index.is_not(None))
    .order_by(_e.id)
)
_REQUESTS = select(*submissions.c["id", "synthetic", "resolved"]).where(
    among(submissions.c.id),
    submissions.c.synthetic | cast(submissions.c.resolved, Text).contains('"mail_'),
)
_WARNED = (
    select(attempts.c.id)
    .join(node_uses)
    .where(among(attempts.c.id), node_uses.c.warned, attempts.c.stop_as.is_(None))
)
_TASKS = (
    select(_j.submission_id, _j.state, func.count(), func.max(_j.ended_at))
    .add_columns(func.count().filter(_j.reason.startswith(_NEVER_MET)))
    .where(among(_j.submission_id))
    .group_by(_j.submission_id, _j.state)
)


class _Row(NamedTuple):
    """A row of `_EVENTS`, or its start for one of `_JOBS`. Much faster to read than a `Record`."""

    id: int
    label: str
    name: str
    source: str
    submission_id: Any
    array_index: int | None
    user_id: int
    attempt_id: int | None
    exit_code: int | None
    time_limit_s: Any
    started_at: Any
    reason: str | None
    user: str
    account: str
    at: Any = None
    state: str = "running"
    message: str | None = None
    before: str | None = None


class _Asked(NamedTuple):
    types: frozenset[str] | None = None
    """Absent: it has no `--mail-type`."""
    user: str | None = None
    synthetic: bool = False


class _News(NamedTuple):
    kind: Kind
    did: str
    text: str
    types: Collection[str] | None
    """The mail types that ask for it. Absent: none is about it."""
    data: dict[str, Any]


def of_events(tx: Tx, event_ids: Sequence[int], *, synthetic_too: bool = False) -> Iterator[Notice]:
    since = {source: tx.now - age for source, age in _STALE.items()}
    since[SLURM] = max(since[SLURM], slurm_link.attached_at(tx) or since[SLURM])
    telling = _EVENTS.params(among=_without_repeats(tx, event_ids))
    found = starmap(_Row, readable_rows(tx, telling, _e.id))
    rows = [row for row in found if row.source in since and row.at >= since[row.source]]
    requests = _requests(tx, {row.submission_id for row in rows})
    noted = {row.attempt_id for row in rows if row.state == row.before == "running"}
    warned = set(tx.run_among(_WARNED, noted).scalars()) if noted else set()
    ending: dict[int, tuple[_Row, _Asked]] = {}
    said: set[tuple[int, Kind]] = set()
    for row in rows:
        asked = requests.get(row.submission_id, _Asked())
        if (asked.synthetic and not synthetic_too) or not (news := _news(row, warned)):
            continue
        if not _is_task(row):
            once = Once(f"idle:{row.attempt_id}", _REMEMBERED) if news.types is None else None
            yield _notice(row, asked, news, once)
            continue
        yield from _mail_for_task(row, asked, news, None)
        if row.state in states.ENDED:
            ending[row.submission_id] = row, asked
        elif (row.submission_id, news.kind) not in said:
            said.add((row.submission_id, news.kind))
            once = Once(f"array:{row.submission_id}:{news.kind}", _REMEMBERED)
            yield _as_array(_notice(row, asked, news, once), asked, news)
    yield from _ended_arrays(tx, ending)


def nearing_limits(tx: Tx, since: datetime) -> Iterator[Notice]:
    """Of the running jobs that have passed a share of their time limit since then."""
    began_s, limit_s = extract("epoch", _j.started_at), cast(_j.time_limit_s, BigInteger)
    passed = (
        and_(at_s > since.timestamp(), at_s <= tx.now.timestamp())
        for at_s in (began_s + limit_s * percent / 100 for percent in _PERCENTS)
    )
    query = _JOBS.where(_j.state == "running", or_(*passed))
    rows = list(starmap(_Row, readable_rows(tx, query, _j.id)))
    requests = _requests(tx, {row.submission_id for row in rows})
    for row in rows:
        asked, ran_s = requests.get(row.submission_id, _Asked()), (tx.now - row.started_at)
        reached = [p for p in _PERCENTS if ran_s.total_seconds() >= row.time_limit_s * p / 100]
        mailed = [p for p in reached if f"TIME_LIMIT_{p}" in (asked.types or ())]
        usual = (
            reached[:1] if _PERCENTS[0] in reached and row.time_limit_s >= _LEAST_WARNED_S else []
        )
        for percent in () if asked.synthetic else dict.fromkeys(mailed[:1] + usual):
            left_s = max(row.time_limit_s - ran_s.total_seconds(), 0)
            news = _News(
                "time_limit",
                f"has used {percent}% of its time",
                f"About {human_duration(left_s)} is left of {human_duration(row.time_limit_s)}.",
                [f"TIME_LIMIT_{percent}"],
                {"state": "running", "percent": percent, "time_limit_s": row.time_limit_s},
            )
            kept = timedelta(days=1, seconds=left_s)
            once = Once(f"limit:{row.attempt_id}:{row.time_limit_s}:{percent}", kept)
            if _is_task(row):
                yield from _mail_for_task(row, asked, news, once)
                once = Once(f"array:{row.submission_id}:limit:{percent}", _REMEMBERED)
                yield _as_array(_notice(row, asked, news, once), asked, news)
            else:
                yield _notice(row, asked, news, once)


def _without_repeats(tx: Tx, event_ids: Sequence[int]) -> list[int]:
    """Of an array's starts only the first is news, unless it asks for mail about each task."""
    begun = tx.run_among(_TASKS_BEGUN, event_ids).all()
    firsts = {array_id: event_id for event_id, array_id in reversed(begun)}
    mailing = _requests(tx, firsts)
    repeats = {i for i, array_id in begun if i != firsts[array_id] and array_id not in mailing}
    return [each for each in event_ids if each not in repeats]


def _requests(tx: Tx, ids: Collection[int]) -> dict[int, _Asked]:
    """By submission, of those few that say anything about mail."""
    if not ids:
        return {}
    found = {}
    for row in readable_rows(tx, _REQUESTS.params(among=list(ids)), submissions.c.id):
        types = frozenset((row.resolved.get("mail_type") or "").upper().replace(",", " ").split())
        types |= _ALL if "ALL" in types else frozenset()
        found[row.id] = _Asked(types or None, row.resolved.get("mail_user"), row.synthetic)
    return found


def _news(row: _Row, warned: Collection[int | None]) -> _News | None:
    text, data = row.message or "", {"state": row.state}
    if row.state == row.before:
        is_warning = row.state == "running" and row.attempt_id in warned and text == row.reason
        return _News("idle_gpus", "has left GPUs idle", text, None, data) if is_warning else None
    if row.state == "running":
        limit = f"Its time limit is {human_duration(row.time_limit_s)}." if row.time_limit_s else ""
        return _News("job_began", "started", limit, ["BEGIN"], data)
    if row.state in states.WAITING:
        return _News("job_requeued", "went back to the queue", text, ["REQUEUE"], data)
    kind, types = _fate([row.state], doomed=text.startswith(_NEVER_MET))
    if row.state == "completed" and row.started_at and row.started_at <= row.at:
        ran = human_duration((row.at - row.started_at).total_seconds())
        text = f"It ran for {ran}. {row.reason or ''}".strip()
    return _News(kind, _ENDINGS[row.state], text, types, data | {"exit_code": row.exit_code})


def _fate(ends: Collection[str], *, doomed: bool) -> tuple[Kind, list[str]]:
    """END is for any end, as in Slurm."""
    failed = doomed or any(state in states.FAILED for state in ends)
    applying = {"FAIL": failed, "TIME_LIMIT": "timeout" in ends, "INVALID_DEPEND": doomed}
    types = ["END", *(name for name, applies in applying.items() if applies)]
    return "job_failed" if failed else "job_ended", types


def _ended_arrays(tx: Tx, ending: dict[int, tuple[_Row, _Asked]]) -> Iterator[Notice]:
    groups: dict[int, list[Record]] = {}
    for group in tx.run_among(_TASKS, ending) if ending else ():
        groups.setdefault(group.submission_id, []).append(group)
    for array_id, its in groups.items():
        counts = {state: count for _, state, count, _, _ in its}
        if any(state in states.ACTIVE for state in counts):
            continue
        (row, asked), total = ending[array_id], sum(counts.values())
        kind, types = _fate(counts, doomed=any(group[4] for group in its))
        parts = [f"{counts[s]:,} {s.replace('_', ' ')}" for s in _ENDINGS if s in counts]
        did = f"ended: {counts.get('completed', 0):,} of {plural(total, 'task')} completed"
        news = _News(kind, did, f"Tasks: {', '.join(parts)}.", types, {"tasks": counts})
        # A retry ends it again, later.
        once = Once(f"array:{array_id}:ended:{max(str(group[3]) for group in its)}", _REMEMBERED)
        whole = _notice(row, asked, news, once, array=row.label.partition("_")[0])
        yield _as_array(whole, asked, news)


def _is_task(row: _Row) -> bool:
    return row.array_index is not None and row.submission_id is not None


def _by_task(asked: _Asked, news: _News) -> bool:
    return news.types is not None and "ARRAY_TASKS" in (asked.types or ())


def _mail_for_task(row: _Row, asked: _Asked, news: _News, once: Once | None) -> Iterator[Notice]:
    if _by_task(asked, news) and (notice := _notice(row, asked, news, once)).mail:
        yield replace(notice, only_mail=True)


def _as_array(notice: Notice, asked: _Asked, news: _News) -> Notice:
    """The one that stands for all of an array's tasks."""
    if "tasks" not in news.data:
        text = f"{notice.text} It is the first task of its array to do so."
        notice = replace(notice, text=text.strip())
    return replace(notice, mail=False) if _by_task(asked, news) else notice


def _notice(
    row: _Row, asked: _Asked, news: _News, once: Once | None, array: str | None = None
) -> Notice:
    mail = None
    if asked.types and news.types is not None:  # Slurm mails about a job once it has taken it
        mail = not row.label.startswith(f"{SLURM}:") and not asked.types.isdisjoint(news.types)
    job_id, label = (row.submission_id, array) if array else (row.id, row.label)
    about = {"job_id": job_id, "label": label, "name": row.name}
    return Notice(
        news.kind,
        (row.user_id,),
        f"{'Array' if array else 'Job'} {label} ({row.name}) {news.did}",
        news.text,
        f"/jobs/{job_id}",
        about | {"user": row.user, "account": row.account} | news.data,
        once,
        mail,
        asked.user if mail else None,
        known=news.text == f"Cancelled by {row.user}.",
    )
