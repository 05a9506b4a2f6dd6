"""What attempts have used since their watermarks, which the ledger does not hold yet.

On a large site SQL sums the steady ones: those that run on within one day and one policy, and at no
surcharge. The others are few, and are worked out one by one as their entries would be.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from math import log
from typing import Any

from sqlalchemy import ColumnElement, case, func, literal, select

from app.accounting import charging
from app.accounting.rollups import RATES, Entry
from app.engine.fairshare import decay
from app.jobs.models import attempts
from app.platform import recent
from app.platform.arithmetic import Least, Seconds
from app.platform.database import Tx
from app.platform.isolation import isolating, readable_rows
from app.policy import versions

Sums = list[float]
"""Each of `RATES`, times seconds."""
Accounts = Collection[int] | None
Keyed = Iterator[tuple[tuple[Any, ...], Sums]]

_MARK = func.coalesce(attempts.c.charged_until, attempts.c.started_at)
_TERMS = attempts.c["partition", "qos", "millicpus", "memory_mb", "gpus", "gpu_type"]
_MOST_MEAN_LIVES = 100.0  # PostgreSQL's exp raises an error where it would reach 0


def entries(tx: Tx, account_ids: Accounts = None) -> list[dict[str, Any]]:
    """What the ledger would be charged if every attempt were brought up to this moment."""
    return _entries(tx, *_of(account_ids))


def entries_of_job(tx: Tx, job_id: int) -> list[dict[str, Any]]:
    return _entries(tx, attempts.c.job_id == job_id)


def sums(
    tx: Tx,
    columns: Sequence[str],
    account_ids: Accounts = None,
    start: datetime | None = None,
    end: datetime | None = None,
) -> Keyed:
    """Within a period, by some of the ledger's columns. A key may come more than once."""
    grouped: dict[tuple[Any, ...], list[Entry]] = {}
    for entry in _unsteady(tx, account_ids):
        grouped.setdefault(tuple(map(entry.__getitem__, columns)), []).append(entry)
    for key, some in grouped.items():
        if any(share := sums_of(some, start, end)):
            yield key, share
    last, boundary = min(end or tx.now, tx.now), charging.last_boundary(tx)
    if recent.is_large(tx) and max(start or boundary, boundary) < last:
        first: ColumnElement[Any] = _MARK
        if start and start > boundary:
            first = case((start > _MARK, _time(start)), else_=_MARK)
        yield from _steady(tx, columns, account_ids, Seconds(first, _time(last)), last)


def faded(tx: Tx, half_life_s: float) -> Iterator[tuple[tuple[Any, ...], float]]:
    """The billing units that are left of it, by account and user."""
    now = tx.now.timestamp()
    for entry in _unsteady(tx, None):
        start, end = entry["started_at"].timestamp(), entry["ended_at"].timestamp()
        left = decay.remaining(entry["units_per_s"], start, end, max(now, end), half_life_s)
        yield (entry["account_id"], entry["user_id"]), entry["sign"] * left
    if recent.is_large(tx):
        mean_life_s = half_life_s / log(2)
        lives = Least(Seconds(_MARK, _time(tx.now)) * (1 / mean_life_s), _MOST_MEAN_LIVES)
        worth_s = (1 - func.exp(-lives)) * mean_life_s
        for key, amounts in _steady(tx, ("account_id", "user_id"), None, worth_s, tx.now):
            yield key, amounts[-1]


def sums_of(
    some: Collection[Entry], start: datetime | None = None, end: datetime | None = None
) -> Sums:
    timed = []
    for entry in some:
        first, last = entry["started_at"], entry["ended_at"]
        first, last = max(first, start or first), min(last, end or last)
        if first < last:
            timed.append((entry, (last - first).total_seconds() * entry["sign"]))
    return [sum([entry[rate] * seconds for entry, seconds in timed], 0.0) for rate in RATES]


def _unsteady(tx: Tx, account_ids: Accounts) -> list[dict[str, Any]]:
    def read() -> list[dict[str, Any]]:
        if not recent.is_large(tx):
            return entries(tx)
        boundary = charging.last_boundary(tx)
        surcharged = attempts.c.live & attempts.c.emergency_id.is_not(None) & (boundary <= _MARK)
        return [e for kind in (*charging.owing(boundary), surcharged) for e in _entries(tx, kind)]

    every = tx.once("unsteady entries", read)
    if account_ids is None:
        return every
    wanted = set(account_ids)
    return [entry for entry in every if entry["account_id"] in wanted]


def _steady(
    tx: Tx, columns: Sequence[str], account_ids: Accounts, seconds: Any, before: datetime
) -> Keyed:
    keys = [attempts.c[name] for name in columns]
    group = {each.name: each for each in (*keys, *_TERMS)}
    query = (
        select(*group.values(), func.sum(seconds))
        .where(attempts.c.unsettled, attempts.c.live, attempts.c.emergency_id.is_(None))
        .where(charging.last_boundary(tx) <= _MARK, before > _MARK, *_of(account_ids))
        .group_by(*group.values())
    )
    policy, places = versions.in_force(tx).policy, {name: n for n, name in enumerate(group)}
    rates: dict[tuple[Any, ...], Mapping[str, float]] = {}
    for row in tx.run_grouped(query):
        terms = tuple([row[places[each.name]] for each in _TERMS])
        if (rate := rates.get(terms)) is None:
            held = dict(zip((each.name for each in _TERMS), terms, strict=True))
            rate = rates[terms] = held | {"units_per_s": policy.units_per_s(*terms)}
        yield tuple(row[: len(keys)]), [rate[name] * row[-1] for name in RATES]


def _entries(tx: Tx, *conditions: ColumnElement[bool]) -> list[dict[str, Any]]:
    started = charging.UNSETTLED.where(attempts.c.started_at.is_not(None), *conditions)
    reach = [
        (row, row.ended_at or max(tx.now, row.charged_until or row.started_at))
        for row in readable_rows(tx, started, attempts.c.id)
    ]
    found, _ = isolating(lambda some: charging.entries_for(tx, some), reach)
    return [entry for entry in found if entry["counts_for_fairshare"]]


def _of(account_ids: Accounts) -> list[ColumnElement[bool]]:
    return [] if account_ids is None else [attempts.c.account_id.in_(account_ids)]


def _time(moment: datetime) -> ColumnElement[datetime]:
    return literal(moment, attempts.c.started_at.type)
