"""Usage over a period: the ledger, plus what attempts have used since their watermarks."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, func, or_, select, true

from app.accounting import charging
from app.accounting.models import ledger
from app.accounting.schemas import Grouping, Usage, UsageItem
from app.identity import accounts as account_service
from app.identity.caller import Caller
from app.identity.models import accounts, users
from app.inventory import site
from app.jobs import lookup
from app.jobs.models import attempts
from app.platform.database import Tx
from app.platform.errors import Invalid
from app.platform.isolation import isolating, readable_rows

_COLUMNS: Mapping[Grouping, str] = {
    "account": "account_id",
    "user": "user_id",
    "partition": "partition",
    "gpu_type": "gpu_type",
}
_RATES = ("millicpus", "gpus", "memory_mb", "units_per_s")
_LONGEST_ENTRY = timedelta(days=2)  # entries are cut at each day's end

Sums = list[float]
"""Each of `_RATES`, times seconds."""


def month_start(tx: Tx) -> datetime:
    local = tx.now.astimezone(site.zone(tx))
    return local.replace(day=1, hour=0, minute=0, second=0, microsecond=0).astimezone(UTC)


def usage(
    tx: Tx,
    caller: Caller,
    start: datetime | None,
    end: datetime | None,
    group_by: Sequence[Grouping] = ("account",),
) -> list[UsageItem]:
    """Heaviest first. An account's figures are its own, without those of the accounts below it.

    Everyone sees totals. Use by user is limited to the caller's own and a PI's accounts.
    """
    if start and end and start > end:
        raise Invalid("The period ends before it starts. Swap start and end.", field="end")
    columns = [_COLUMNS[name] for name in group_by]
    limited = "user" in group_by and not caller.sees_all_usage
    runs = account_service.run_by(tx, caller.id) if limited else set()
    visible = (
        or_(ledger.c.user_id == caller.id, ledger.c.account_id.in_(runs)) if limited else true()
    )

    totals: dict[tuple[Any, ...], Sums] = defaultdict(lambda: [0.0] * len(_RATES))
    keys = [ledger.c[name] for name in columns]
    sums = [func.sum(ledger.c[rate] * ledger.c.seconds * ledger.c.sign) for rate in _RATES]
    counted = (visible, ledger.c.counts_for_fairshare)
    for row in tx.run(select(*keys, *sums).where(*counted, *_inside(start, end)).group_by(*keys)):
        totals[tuple(row[: len(keys)])] = [float(value) for value in row[len(keys) :]]

    cut = [
        (ledger.c.started_at < edge) & ledger.c.ended_at.between(edge, edge + _LONGEST_ENTRY)
        & (ledger.c.ended_at > edge)
        for edge in (start, end)
        if edge
    ]  # fmt: skip
    partial: list[Mapping[Any, Any]] = [*_open_entries(tx)]
    if cut:
        partial += tx.run(select(ledger).where(*counted, or_(*cut))).mappings()
    for entry in partial:
        seen = not limited or entry["user_id"] == caller.id or entry["account_id"] in runs
        if seen and any(share := _sums([entry], start, end)):
            key = tuple(entry[name] for name in columns)
            totals[key] = [a + b for a, b in zip(totals[key], share, strict=True)]
    return _named(tx, group_by, totals)


def job_usage(tx: Tx, reference: str) -> Usage:
    """What a job's account has been charged for it so far, over all its attempts."""
    its = attempts.c.job_id == lookup.find(tx, reference).id
    written = select(ledger).join(attempts).where(its, ledger.c.counts_for_fairshare)
    return Usage(**_figures(_sums([*tx.run(written).mappings(), *_open_entries(tx, its)])))


def _inside(start: datetime | None, end: datetime | None) -> list[ColumnElement[bool]]:
    return [
        *([ledger.c.started_at >= start, ledger.c.ended_at >= start] if start else []),
        *([ledger.c.ended_at <= end] if end else []),
    ]


def _open_entries(tx: Tx, *conditions: ColumnElement[bool]) -> list[dict[str, Any]]:
    started = charging.UNSETTLED.where(attempts.c.started_at.is_not(None), *conditions)
    reach = [
        (row, row.ended_at or max(tx.now, row.charged_until or row.started_at))
        for row in readable_rows(tx, started, attempts.c.id)
    ]
    entries, _ = isolating(lambda some: charging.entries_for(tx, some), reach)
    return [entry for entry in entries if entry["counts_for_fairshare"]]


def _sums(
    entries: Iterable[Mapping[Any, Any]], start: datetime | None = None, end: datetime | None = None
) -> Sums:
    sums = [0.0] * len(_RATES)
    for entry in entries:
        first, last = entry["started_at"], entry["ended_at"]
        seconds = max((min(last, end or last) - max(first, start or first)).total_seconds(), 0)
        for place, rate in enumerate(_RATES):
            sums[place] += entry[rate] * seconds * entry["sign"]
    return sums


def _figures(sums: Sums) -> dict[str, Any]:
    return {
        "cpu_seconds": round(sums[0] / 1000, 6),
        "gpu_seconds": round(sums[1], 6),
        "memory_gb_seconds": round(sums[2] / 1024, 6),
        "billing_units": round(sums[3], 6),
    }


def _named(
    tx: Tx, group_by: Sequence[Grouping], totals: dict[tuple[Any, ...], Sums]
) -> list[UsageItem]:
    names: dict[str, dict[Any, str]] = {
        group: {row.id: row.name for row in tx.run(select(table.c.id, table.c.name))}
        for group, table in (("account", accounts), ("user", users))
        if group in group_by
    }
    if list(group_by) == ["account"]:
        totals = {(key,): [0.0] * len(_RATES) for key in names["account"]} | totals
    items = [
        UsageItem.model_validate(
            _figures(sums)
            | {
                group: names[group][part] if group in names else part
                for group, part in zip(group_by, key, strict=True)
            },
        )
        for key, sums in totals.items()
    ]
    return sorted(items, key=lambda i: (-i.billing_units, [getattr(i, g) or "" for g in group_by]))
