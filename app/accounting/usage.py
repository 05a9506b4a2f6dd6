"""Usage over a period: roll-ups for its whole days, the ledger for its edges, and what attempts
have used since their watermarks."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from operator import add
from typing import Any

from sqlalchemy import ColumnElement, Table, func, not_, or_, select

from app.accounting import running
from app.accounting.models import ledger, usage_days
from app.accounting.rollups import RATES
from app.accounting.running import Sums
from app.accounting.schemas import Grouping, Usage, UsageItem
from app.identity import accounts as account_service
from app.identity.caller import Caller
from app.identity.models import accounts, users
from app.jobs import lookup
from app.platform import recent
from app.platform.bulk import among
from app.platform.database import Tx
from app.platform.errors import Invalid

LONGEST_DAY = timedelta(hours=26)
_COLUMNS: Mapping[Grouping, str] = {
    "account": "account_id",
    "user": "user_id",
    "partition": "partition",
    "gpu_type": "gpu_type",
}


def checked_period(
    start: datetime | None, end: datetime | None
) -> tuple[datetime | None, datetime | None]:
    if start and end and start > end:
        raise Invalid("The period ends before it starts. Swap start and end.", field="end")
    return start, end


def usage(
    tx: Tx,
    caller: Caller,
    start: datetime | None,
    end: datetime | None,
    group_by: Sequence[Grouping] = ("account",),
    account_ids: Collection[int] | None = None,
    *,
    counted_only: bool = False,
    for_show: bool = False,
) -> list[UsageItem]:
    """Heaviest first. An account's figures are its own, without those of the accounts below it.

    Everyone sees totals. Use by user is limited to the caller's own and a PI's accounts.
    `counted_only` leaves out imported history that does not count for fairshare. On a large site,
    figures that are only `for_show` may be those of a few seconds ago.
    """
    checked_period(start, end)
    wanted = [_COLUMNS[name] for name in group_by]
    limited = "user" in group_by and not caller.sees_all_usage
    shared = for_show and recent.is_large(tx)
    columns = list(_COLUMNS.values()) if limited or shared else wanted
    if shared:
        within = None if account_ids is None else frozenset(account_ids)
        asked = (start, end if end and end < tx.now else None, within, counted_only)
        found = recent.recent(tx, ("usage", asked), lambda its: _totals(its, columns, *asked))
    else:
        found = _totals(tx, columns, start, end, account_ids, counted_only)
    if limited:
        runs = account_service.run_by(tx, caller.id)
        found = {key: sums for key, sums in found.items() if key[0] in runs or key[1] == caller.id}
    places = [columns.index(name) for name in wanted]
    totals = _added(([key[n] for n in places], sums) for key, sums in found.items())
    return _named(tx, group_by, totals, account_ids)


def job_usage(tx: Tx, reference: str) -> Usage:
    """What has been charged for a job so far, over all its attempts and with its corrections."""
    job_id = lookup.find(tx, reference).id
    written = select(ledger).where(ledger.c.job_id == job_id, ledger.c.kind != "lost")
    every = [*tx.run(written).mappings(), *running.entries_of_job(tx, job_id)]
    return Usage(**_figures(running.sums_of(every)))


def _totals(
    tx: Tx,
    columns: Sequence[str],
    start: datetime | None,
    end: datetime | None,
    account_ids: Collection[int] | None,
    counted_only: bool,
) -> dict[tuple[Any, ...], Sums]:
    parts: list[tuple[Iterable[Any], Iterable[float]]] = []

    def chosen(table: Table) -> Iterator[ColumnElement[bool]]:
        if account_ids is not None:
            yield table.c.account_id.in_(account_ids)
        if counted_only:
            yield table.c.counts_for_fairshare

    def add_up(table: Table, amounts: Iterable[Any], *where: ColumnElement[bool]) -> None:
        keys = [table.c[name] for name in columns]
        query = select(*keys, *map(func.sum, amounts)).where(*chosen(table), *where)
        for row in tx.run(query.group_by(*keys)).all():
            if row[-1] is not None:
                parts.append((row[: len(keys)], row[len(keys) :]))

    day = usage_days.c.day
    whole = [*([day >= start] if start else []), *([day <= end - LONGEST_DAY] if end else [])]
    add_up(usage_days, usage_days.c[RATES], *whole)
    if start or end:
        day, first, last = ledger.c["day", "started_at", "ended_at"]
        edges = [(day > at - LONGEST_DAY) & (day < at) for at in (start, end) if at]
        overlaps = [*([last > start] if start else []), *([first < end] if end else [])]
        near = (ledger.c.kind != "lost", or_(*edges), *overlaps)
        cut = or_(*((first < at) & (last > at) for at in (start, end) if at))
        amounts = [ledger.c[rate] * ledger.c.seconds * ledger.c.sign for rate in RATES]
        add_up(ledger, amounts, *near, not_(cut))
        for entry in tx.run(select(ledger).where(*chosen(ledger), *near, cut)).mappings():
            if any(share := running.sums_of([entry], start, end)):
                parts.append(([entry[name] for name in columns], share))
    return _added([*parts, *running.sums(tx, columns, account_ids, start, end)])


def _added(parts: Iterable[tuple[Iterable[Any], Iterable[float]]]) -> dict[tuple[Any, ...], Sums]:
    totals: dict[tuple[Any, ...], Sums] = {}
    nothing = [0.0] * len(RATES)
    for key, sums in parts:
        plain = tuple([part or None for part in key])
        totals[plain] = [*map(add, totals.get(plain, nothing), map(float, sums))]
    return totals


def _figures(sums: Sums) -> dict[str, Any]:
    # Adding 0.0 turns the -0.0 that a full refund can leave into 0.0.
    return {
        "cpu_seconds": round(sums[0] / 1000, 6) + 0.0,
        "gpu_seconds": round(sums[1], 6) + 0.0,
        "memory_gb_seconds": round(sums[2] / 1024, 6) + 0.0,
        "billing_units": round(sums[3], 6) + 0.0,
    }


def _named(
    tx: Tx,
    group_by: Sequence[Grouping],
    totals: dict[tuple[Any, ...], Sums],
    account_ids: Collection[int] | None,
) -> list[UsageItem]:
    if list(group_by) == ["account"]:
        every = tx.run(select(accounts.c.id)).scalars() if account_ids is None else account_ids
        totals = {(key,): [0.0] * len(RATES) for key in every} | totals
    names: dict[str, dict[Any, str]] = {}
    for place, group in enumerate(group_by):
        if (table := {"account": accounts, "user": users}.get(group)) is not None:
            query = select(table.c.id, table.c.name).where(among(table.c.id))
            ids = {key[place] for key in totals}
            names[group] = {row.id: row.name for row in tx.run_among(query, ids).all()}
    items = [
        UsageItem.model_validate(
            _figures(sums)
            | {
                group: names[group].get(part) if group in names else part
                for group, part in zip(group_by, key, strict=True)
            },
        )
        for key, sums in totals.items()
    ]
    return sorted(items, key=lambda i: (-i.billing_units, [getattr(i, g) or "" for g in group_by]))
