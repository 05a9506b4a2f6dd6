"""Writes attempts' time into the ledger, exactly once.

Each attempt has a watermark, which moves in the transaction that writes the entries behind it.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import ColumnElement, bindparam, select

from app.accounting import rollups
from app.accounting.models import ledger
from app.inventory import catalog, slurm_link
from app.inventory.nodes import QUEUE_LOCK
from app.jobs.models import OWN_SOURCE, attempts, jobs
from app.platform.database import Record, Tx
from app.platform.isolation import isolating, readable_rows
from app.policy import grants, versions
from app.policy.grants import Surcharge
from app.policy.schemas import PolicyView

BATCH = 1000


class Unsettled(NamedTuple):
    """An attempt's row. Its fields are read many times, and several times faster than a row's."""

    id: int
    job_id: int
    account_id: int
    partition: str
    qos: str
    millicpus: int
    memory_mb: int
    gpus: int
    gpu_type: str | None
    mock: bool
    emergency_id: int | None
    live: bool
    outcome: str | None
    started_at: datetime | None
    ended_at: datetime | None
    charged_until: datetime | None
    user_id: int
    source: str


UNSETTLED = (
    select(*attempts.c[Unsettled._fields[:-1]], jobs.c.source)
    .join(jobs, jobs.c.id == attempts.c.job_id)
    .where(attempts.c.unsettled)
)
_CHARGED = select(
    *ledger.c["day", "started_at", "ended_at", "policy_version", "emergency_id"]
).where(
    ledger.c.job_id == bindparam("job_id"),
    ledger.c.attempt_id == bindparam("attempt_id"),
    ledger.c.kind == "use",
    ledger.c.sign > 0,
)

Piece = tuple[datetime, datetime, datetime, PolicyView, Surcharge | None]
"""Its day, start, end, policy and surcharge."""


def is_due(tx: Tx) -> bool:
    unsettled = select(attempts.c.id).where(attempts.c.unsettled)
    kinds = (unsettled.where(each).exists() for each in owing(last_boundary(tx)))
    return any(tx.run(select(*kinds)).one())


def charge_batch(tx: Tx) -> int:
    """Charges ended attempts to their end, and running ones to the last day's end or change of
    policy. Returns how many it charged."""
    tx.lock(QUEUE_LOCK)  # a report may otherwise move an attempt's start or end under it
    tx.lock(versions.LEDGER_LOCK)
    boundary, due = last_boundary(tx), list[Record]()
    for kind in owing(boundary):
        due += readable_rows(tx, UNSETTLED.where(kind).limit(BATCH - len(due)), attempts.c.id)
    due.sort(key=attrgetter("id"))

    def charge(rows: Sequence[Record]) -> Sequence[Record]:
        reach = [(row, boundary if row.live else row.ended_at) for row in rows]
        rollups.append(tx, entries_for(tx, reach))
        tx.update_all(
            attempts, {row.id: {"charged_until": to, "unsettled": row.live} for row, to in reach}
        )
        return rows

    charged, _ = isolating(charge, due, undo=tx)
    return len(charged)


def entries_for(tx: Tx, reach: Sequence[tuple[Record, datetime]]) -> list[dict[str, Any]]:
    """The entries that would move each attempt's watermark to the given time."""
    site = catalog.load(tx)
    policies = versions.history(tx)
    attached_at = slurm_link.attached_at(tx) if site.attached else None
    rates: dict[tuple[Any, ...], float] = {}
    entries = []
    for row, until in reach:
        attempt = Unsettled._make(row)
        held = (attempt.millicpus, attempt.memory_mb, attempt.gpus, attempt.gpu_type)
        terms = (attempt.partition, attempt.qos, *held)
        billed = site.demo or not attempt.mock
        if attached_at and attempt.source == slurm_link.SLURM and attempt.started_at:
            billed = attempt.started_at >= attached_at.replace(microsecond=0)
        for sign, counts, first, last in _stretches(attempt, until):
            pieces = (
                cut_up(first, last, site.zone, policies)
                if sign > 0
                else _as_charged(tx, attempt, first, last)
            )
            if attempt.emergency_id and sign > 0:
                pieces = _surcharged(pieces, grants.surcharges(tx)[attempt.emergency_id])
            for day, start, end, policy, extra in pieces:
                if (rate := rates.get(priced := (policy.version, terms))) is None:
                    rate = rates[priced] = policy.policy.units_per_s(*terms)
                entries.append(
                    {
                        "kind": "use" if counts else "lost",
                        "job_id": attempt.job_id,
                        "attempt_id": attempt.id,
                        "account_id": attempt.account_id,
                        "user_id": attempt.user_id,
                        "partition": attempt.partition,
                        "day": day,
                        "started_at": start,
                        "ended_at": end,
                        "seconds": (end - start).total_seconds(),
                        "sign": sign,
                        "millicpus": attempt.millicpus,
                        "memory_mb": attempt.memory_mb,
                        "gpus": attempt.gpus,
                        "gpu_type": attempt.gpu_type,
                        "policy_version": policy.version,
                        "emergency_id": extra and extra.emergency_id,
                        "units_per_s": rate * extra.factor if extra else rate,
                        "origin": attempt.source,
                        "counts_for_fairshare": counts,
                        "counts_for_billing": counts and billed,
                        "reason": None if sign > 0 and counts else _why_not(attempt),
                        "recorded_by": None,
                        "recorded_at": tx.now,
                    }
                )
    return entries


def owing(boundary: datetime) -> list[ColumnElement[bool]]:
    """The kinds of unsettled attempt that are to be charged. Each is one stretch of their index."""
    live, mark, start = attempts.c["live", "charged_until", "started_at"]
    return [~live, live & (mark < boundary), live & mark.is_(None) & (start < boundary)]


def _why_not(attempt: Unsettled) -> str:
    if attempt.source == slurm_link.SLURM:
        return "Slurm's accounting gives it less time."
    lost = attempt.outcome == "lost"
    return "Lost with its node." if lost else "It had ended before its node could say so."


def _stretches(attempt: Unsettled, until: datetime) -> list[tuple[int, bool, datetime, datetime]]:
    """(sign, whether it is charged, start, end)."""
    start = attempt.started_at
    if start is None:
        return []
    mark = attempt.charged_until or start
    # The node's fault: all of it is recorded, and none charged. Slurm charges for such a run.
    if attempt.outcome == "lost" and attempt.source == OWN_SOURCE:
        return [(-1, True, start, mark), (1, False, start, until)]
    return [(1, True, mark, until) if until >= mark else (-1, True, until, mark)]


def month_start(tx: Tx) -> datetime:
    zone = catalog.load(tx).zone
    return midnight(tx.now, zone, days=1 - tx.now.astimezone(zone).day)


def last_boundary(tx: Tx) -> datetime:
    today = midnight(tx.now, catalog.load(tx).zone, days=0)
    return max(today, min(versions.in_force(tx).since, tx.now))


def midnight(moment: datetime, zone: ZoneInfo, *, days: int) -> datetime:
    return _start_of(moment.astimezone(zone).toordinal() + days, zone)


@lru_cache(maxsize=1024)
def _start_of(day: int, zone: ZoneInfo) -> datetime:
    return datetime.combine(date.fromordinal(day), time(), zone).astimezone(UTC)


def cut_up(
    start: datetime, end: datetime, zone: ZoneInfo, policies: Sequence[PolicyView]
) -> Iterator[Piece]:
    while start < end:
        day = start.astimezone(zone).toordinal()
        # Where clocks go back over midnight, the next day's start can already have passed.
        following = _start_of(day + 1, zone)
        policy, cut = policies[0], min(end, following) if following > start else end
        for each in policies:
            if each.since <= start:
                policy = each
            elif each.since < cut:
                cut = each.since
        yield _start_of(day, zone), start, cut, policy, None
        start = cut


def _surcharged(pieces: Iterator[Piece], extra: Surcharge) -> Iterator[Piece]:
    """Cut again, at the edges of an emergency's window."""
    for day, start, end, policy, _ in pieces:
        edges = {edge for edge in (extra.starts_at, extra.ends_at) if start < edge < end}
        for first, last in pairwise([start, *sorted(edges), end]):
            inside = extra.starts_at <= first < extra.ends_at
            yield day, first, last, policy, extra if inside else None


def _as_charged(tx: Tx, attempt: Unsettled, start: datetime, end: datetime) -> Iterator[Piece]:
    """What is taken back mirrors what was written: after a clock has gone back, a policy can have
    begun at a time that was already charged under another."""
    if start < end:
        policies = {each.version: each for each in versions.history(tx)}
        its = {"job_id": attempt.job_id, "attempt_id": attempt.id}
        for day, first, last, version, under in tx.run(_CHARGED.order_by(ledger.c.id), its).all():
            if first < end and last > start:
                extra = grants.surcharges(tx)[under] if under else None
                yield day, max(first, start), min(last, end), policies[version], extra
