"""Prices the ledger. Each entry costs what the policy said when it was used."""

from collections.abc import Callable, Collection, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache
from math import ceil, prod
from typing import Any, NamedTuple

from sqlalchemy import select

from app.accounting import running as open_use
from app.accounting.models import ledger
from app.billing import lines, months
from app.billing.lines import Charges, Item, Part
from app.billing.months import Month
from app.formats import money
from app.identity.models import users
from app.inventory import catalog, site
from app.jobs.admission import Admitted
from app.jobs.models import attempts, jobs
from app.platform.bulk import among
from app.platform.database import Tx
from app.policy import grants, versions
from app.policy.grants import Surcharge
from app.policy.schemas import Policy

MICROSECONDS = 10**6
_HOUR = 3600 * MICROSECONDS
_SHARE_SCALE = 10**12
"""A correction's part of a charge is a ratio of floats. Cut to this, a full refund is exactly 1."""

_OF_ENTRY = (
    "account_id",
    "kind",
    "policy_version",
    "emergency_id",
    "sign",
    "seconds",
    "units_per_s",
)
_OF_ATTEMPT = (
    *attempts.c["partition", "qos", "gpu_type", "millicpus", "memory_mb", "gpus", "job_id"],
    jobs.c.label,
    users.c.name,
)
_ATTEMPTS = attempts.join(jobs, jobs.c.id == attempts.c.job_id).join(
    users, users.c.id == jobs.c.user_id
)

Items = tuple[Item, Item, Item]
"""For millicpus, MiB and GPUs, each times microseconds."""


class Cost(NamedTuple):
    currency: str
    per_hour: Decimal
    at_limit: Decimal | None
    for_all_tasks: Decimal | None


def items_of(
    policy: Policy, partition: str, qos: str, gpu_type: str | None, extra: Surcharge | None = None
) -> Items:
    factors = (Decimal(repr(each)) for each in policy.charge_factors(partition, qos))
    factor = prod(factors, start=Decimal(100 + extra.percent if extra else 100) / 100).normalize()
    where = f"{partition} under emergency {extra.emergency_id}" if extra else partition
    where += "" if factor == 1 else f", at {float(factor * 100):,g}% of the price"
    cpu, memory, gpu = (price * factor for price in policy.prices.per_hour(partition, gpu_type))
    subject, gpus = f"{partition}:{factor:f}", f"{gpu_type} GPUs" if gpu_type else "GPUs"
    subject += f":emergency:{extra.emergency_id}" if extra else ""
    return (
        Item("compute", f"{subject}:cpu", f"CPUs in {where}", "CPU-hour", cpu, 1000 * _HOUR),
        Item("compute", f"{subject}:memory", f"Memory in {where}", "GB-hour", memory, 1024 * _HOUR),
        Item("compute", f"{subject}:gpu:{gpu_type}", f"{gpus} in {where}", "GPU-hour", gpu, _HOUR),
    )


def correction_item(policy: Policy) -> Item:
    price, name = policy.prices.million_corrected_units, "Corrections of billing units"
    return Item("compute", "~corrections", name, "million units", price, 10**6 * MICROSECONDS)


def policies(tx: Tx) -> dict[int, Policy]:
    return {each.version: each.policy for each in versions.history(tx)}


def pricer(tx: Tx) -> Callable[[int, int | None, str, str, str | None], Items]:
    """`items_of`, by the policy's version and the emergency's id."""
    known, extras = policies(tx), grants.surcharges(tx)

    @cache
    def items(version: int, under: int | None, partition: str, qos: str, gpu: str | None) -> Items:
        return items_of(known[version], partition, qos, gpu, extras[under] if under else None)

    return items


def add_charges(
    tx: Tx, charges: Charges, month: Month, account_ids: Collection[int], *, running: bool
) -> None:
    """With `running`, time that has been used and is not yet in the ledger counts too."""
    known, items_for = policies(tx), pricer(tx)
    for row in _entries(tx, month, account_ids, running=running):
        account_id, kind, version, under, sign, seconds, units_per_s = row[: len(_OF_ENTRY)]
        partition, qos, gpu_type, *held, job_id, label, user = row[len(_OF_ENTRY) :]
        time: int | Fraction = sign * round(seconds * MICROSECONDS)
        if kind == "correction":
            millicpus, memory_mb, gpus = held
            whole = known[version].units_per_s(partition, qos, millicpus, memory_mb, gpus, gpu_type)
            whole *= grants.surcharges(tx)[under].factor if under else 1
            time *= Fraction(round(units_per_s / whole * _SHARE_SCALE), _SHARE_SCALE)
        part = Part(job_id=job_id, job=label, user=user)
        items = items_for(version, under, partition, qos, gpu_type)
        for item, count in zip(items, held, strict=True):
            if count and item.unit_price:
                charges.add(account_id, item, part, round(count * time))
    _add_account_corrections(tx, charges, month, account_ids)


def quote(tx: Tx, job: Admitted) -> Cost:
    """At today's prices, in its first partition. The most that it can cost is rounded up."""
    currency, (*counts, gpu_type) = site.get_site(tx).currency, job.held
    items = items_of(versions.in_force(tx).policy, job.shape.partitions[0], job.owner.qos, gpu_type)
    rate = sum(item.rate(currency) * count for item, count in zip(items, counts, strict=True))
    billed, limit_s = catalog.load(tx).demo or not job.resolved.mock, job.shape.time_limit_s
    per_s = rate * MICROSECONDS if billed else 0
    extra = job.surcharge
    added_s, percent = (extra.adds_s(tx.now, limit_s), extra.percent) if extra else (0, 0)
    per_hour = lines.quantity(per_s * 36 * (100 + percent), 10 ** money.decimals(currency))

    def at_most(tasks: int) -> Decimal | None:
        return (
            None
            if limit_s is None
            else money.as_decimal(ceil(per_s * (limit_s + added_s) * tasks), currency)
        )

    tasks = job.resolved.array_size or 1
    return Cost(currency, money.as_price(per_hour, currency), at_most(1), at_most(tasks))


def _entries(
    tx: Tx, month: Month, account_ids: Collection[int], *, running: bool
) -> Iterator[Sequence[Any]]:
    start, end = months.bounds(tx, month)
    written = (
        select(*ledger.c[_OF_ENTRY], *_OF_ATTEMPT)
        .select_from(ledger.join(_ATTEMPTS, attempts.c.id == ledger.c.attempt_id))
        .where(ledger.c.day >= start, ledger.c.day < end, ledger.c.counts_for_billing)
    )
    yield from tx.run_among(written.where(among(ledger.c.account_id)), account_ids)
    if running:
        unwritten = [
            entry
            for entry in open_use.entries(tx, account_ids)
            if entry["counts_for_billing"] and start <= entry["day"] < end
        ]
        query = select(attempts.c.id, *_OF_ATTEMPT).select_from(_ATTEMPTS)
        ids = {entry["attempt_id"] for entry in unwritten}
        facts = {row[0]: row[1:] for row in tx.run_among(query.where(among(attempts.c.id)), ids)}
        for entry in unwritten:
            yield (*(entry[name] for name in _OF_ENTRY), *facts[entry["attempt_id"]])


def _add_account_corrections(
    tx: Tx, charges: Charges, month: Month, account_ids: Collection[int]
) -> None:
    (start, end), known, zone = months.bounds(tx, month), policies(tx), site.zone(tx)
    query = (
        select(ledger, users.c.name)
        .outerjoin(users, users.c.id == ledger.c.user_id)
        .where(ledger.c.attempt_id.is_(None), ledger.c.counts_for_billing)
        .where(ledger.c.day >= start, ledger.c.day < end, among(ledger.c.account_id))
    )
    for row in tx.run_among(query, account_ids):
        if (item := correction_item(known[row.policy_version])).unit_price:
            day = str(row.started_at.astimezone(zone).date())
            size = row.sign * round(row.units_per_s * row.seconds * MICROSECONDS)
            part = Part(day, day, user=row.name or "", note=row.reason or "")
            charges.add(row.account_id, item, part, size)
