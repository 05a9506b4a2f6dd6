"""Reads the ledger, and checks it against the attempts, the policy and the roll-ups."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import chain
from math import isclose
from typing import Any

from sqlalchemy import Table, func, select

from app.accounting import rollups, usage
from app.accounting.models import faded_usage, ledger
from app.accounting.rollups import Rollups
from app.accounting.schemas import LedgerItem, Verification
from app.engine.fairshare import decay
from app.identity import accounts as account_service
from app.identity import audit
from app.identity.caller import Caller
from app.identity.models import accounts, users
from app.jobs import lookup
from app.jobs.models import attempts, jobs
from app.platform.bulk import among
from app.platform.database import Tx
from app.platform.errors import Forbidden
from app.platform.schemas import Page, number_cursor, page_of
from app.policy import grants, versions
from app.policy.models import policy_versions

_Rates = dict[tuple[int, int | None], float]
"""An attempt's, by policy version and emergency."""

_MAX_PROBLEMS = 100
_ITEMS = (
    select(ledger, accounts.c.name.label("account"), users.c.name.label("user"))
    .add_columns(jobs.c.label.label("job"))
    .join(accounts, accounts.c.id == ledger.c.account_id)
    .outerjoin(users, users.c.id == ledger.c.user_id)
    .outerjoin(jobs, jobs.c.id == ledger.c.job_id)
)


def list_entries(
    tx: Tx,
    caller: Caller,
    limit: int,
    cursor: str | None = None,
    *,
    account: str | None = None,
    job: str | None = None,
    kind: str | None = None,
    period: tuple[datetime | None, datetime | None] = (None, None),
) -> Page[LedgerItem]:
    """Newest first: the caller's own, and those of the accounts that they run."""
    start, end = usage.checked_period(*period)
    query = select(ledger.c.id).order_by(ledger.c.id.desc()).limit(limit + 1)
    if account:
        below = account_service.below(tx, account_service.named_in(tx, account, "account").id)
        query = query.where(ledger.c.account_id.in_(below))
    if job:
        query = query.where(ledger.c.job_id == lookup.find(tx, job).id)
    if kind:
        query = query.where(ledger.c.kind == kind)
    if start:
        query = query.where(ledger.c.ended_at > start, ledger.c.day > start - usage.LONGEST_DAY)
    if end:
        query = query.where(ledger.c.started_at < end)
    if cursor:
        query = query.where(ledger.c.id < number_cursor(cursor))
    # Each of these reads the end of one index. With OR, or the joins, SQLite would sort them all.
    ways = [query]
    if not caller.sees_all_usage:
        runs = account_service.run_by(tx, caller.id)
        ways = [query.where(ledger.c.user_id == caller.id)]
        ways += [query.where(ledger.c.account_id.in_(runs))] if runs else []
    newest = sorted({each for way in ways for each in tx.run(way).scalars()}, reverse=True)
    ids, following = page_of(newest[: limit + 1], limit, int)
    rows = tx.run_among(_ITEMS.where(among(ledger.c.id)).order_by(ledger.c.id.desc()), ids)
    items = [
        LedgerItem(
            **row._mapping,
            cpus=row.millicpus / 1000,
            billing_units=round(row.sign * row.units_per_s * row.seconds * (row.kind != "lost"), 6),
        )
        for row in rows
    ]
    return Page(items=items, next=following)


def verify(tx: Tx, caller: Caller) -> Verification:
    """Reads the whole ledger, so give it a snapshot."""
    if not caller.sees_all_usage:
        raise Forbidden("Only an admin or the committee may verify the ledger.")
    sums = Rollups(versions.in_force(tx).policy.fairshare.half_life_s)
    recorded: Counter[int] = Counter()
    rates: dict[int, _Rates] = {}
    entries = 0
    for entry in rollups.entries_since(tx, None):
        entries += 1
        sums.add(entry)
        if entry["kind"] != "correction":
            recorded[entry["attempt_id"]] += entry["sign"] * entry["seconds"]
            terms = (entry["policy_version"], entry["emergency_id"])
            rates.setdefault(entry["attempt_id"], {})[terms] = entry["units_per_s"]
    # Until the accounting task has followed a new half-life, faded usage is under the old one.
    tables = [t for t in sums.rows if t is not faded_usage or not rollups.half_life_has_changed(tx)]
    found = chain(
        _strangers(tx),
        _attempt_problems(tx, recorded, rates),
        *(_rollup_problems(tx, t, sums) for t in tables),
    )
    problems, count = [], 0
    for count, problem in enumerate(found, start=1):
        if count <= _MAX_PROBLEMS:
            problems.append(problem)
    owed = select(func.count()).select_from(attempts).where(attempts.c.unsettled, ~attempts.c.live)
    return Verification(
        ok=not count,
        entries=entries,
        uncharged_attempts=tx.run(owed).scalar_one(),
        problem_count=count,
        problems=problems,
    )


def rebuild(tx: Tx, caller: Caller) -> None:
    caller.require_admin("rebuild the roll-ups")
    rollups.rebuild(tx)
    audit.record(tx, caller, "ledger.rebuild", "ledger")


def _strangers(tx: Tx) -> Iterator[str]:
    for column, table in (
        (ledger.c.attempt_id, attempts),
        (ledger.c.account_id, accounts),
        (ledger.c.user_id, users),
        (ledger.c.policy_version, policy_versions),
    ):
        known = select(table.c.id).where(table.c.id == column).exists()
        named = select(column).distinct().where(column.is_not(None), ~known)
        for each in tx.run(named).scalars():
            yield f"An entry has {column.name} {each}, which is not in {table.name}."


def _attempt_problems(
    tx: Tx, recorded: Mapping[int, float], rates: Mapping[int, _Rates]
) -> Iterator[str]:
    policies = {each.version: each.policy for each in versions.history(tx)}
    query, last_id = select(attempts).order_by(attempts.c.id).limit(5000), 0
    while rows := tx.run(query.where(attempts.c.id > last_id)).all():
        for row in rows:
            name = f"Attempt {row.number} of job {row.job_id}"
            charged = row.started_at and row.charged_until
            due_s = (row.charged_until - row.started_at).total_seconds() if charged else 0
            if not _same(recorded.get(row.id, 0), due_s):
                has_s = recorded.get(row.id, 0)
                yield f"{name} has {has_s:g} s in the ledger, and ran {due_s:g} s."
            held = (row.millicpus, row.memory_mb, row.gpus, row.gpu_type)
            for (version, emergency_id), rate in rates.get(row.id, {}).items():
                if version not in policies:
                    continue
                due = policies[version].units_per_s(row.partition, row.qos, *held)
                due *= grants.surcharges(tx)[emergency_id].factor if emergency_id else 1
                if not isclose(rate, due):
                    yield f"{name} is charged {rate:g} a second, and policy {version} says {due:g}."
        last_id = rows[-1].id


def _rollup_problems(tx: Tx, table: Table, sums: Rollups) -> Iterator[str]:
    expected, stored = sums.rows[table], rollups.keyed(table, tx.run(select(table)).mappings())
    now = (
        max((row["as_of"] for row in chain(expected.values(), stored.values())), default=0)
        if table is faded_usage
        else 0
    )

    def figures(row: Mapping[str, Any]) -> dict[str, Any]:
        if table is faded_usage and row:
            left = decay.faded(row["billing_units"], now - row["as_of"], row["half_life_s"])
            return {"billing_units": left}
        return {name: value for name, value in row.items() if name not in table.primary_key.columns}

    for key in sorted(expected.keys() | stored.keys()):
        should, has = figures(expected.get(key, {})), figures(stored.get(key, {}))
        for name in should or has:
            if not _same(has.get(name, 0), should.get(name, 0)):
                where = zip(table.primary_key.columns.keys(), key, strict=True)
                yield (
                    f"{table.name} has {name} {has.get(name, 0)} where the ledger gives "
                    f"{should.get(name, 0)}, for {', '.join(f'{k} {v}' for k, v in where)}."
                )
                break


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, int | float) and isinstance(other, int | float):
        return isclose(one, other, rel_tol=1e-9, abs_tol=1e-4)
    return bool(one == other)
