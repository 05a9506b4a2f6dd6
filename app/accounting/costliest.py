"""A lab's costliest jobs, found without reading its others."""

from collections.abc import Collection
from datetime import UTC, datetime
from heapq import nlargest

from sqlalchemy import bindparam, select

from app.accounting import charging, rollups, running
from app.accounting.labs import Period, usual_period
from app.accounting.models import job_costs, usage_days
from app.accounting.schemas import CostlyJob
from app.identity import accounts as account_service
from app.identity.caller import Caller
from app.identity.models import accounts, users
from app.inventory import site
from app.jobs.models import jobs
from app.platform.bulk import among
from app.platform.database import Tx
from app.platform.recent import recent

_JOBS = (
    select(*jobs.c["id", "label", "name", "partition", "state", "started_at", "ended_at"])
    .add_columns(users.c.name.label("user"))
    .join(users, users.c.id == jobs.c.user_id)
    .where(among(jobs.c.id))
)


def costliest_jobs(
    tx: Tx, caller: Caller, name: str, period: Period, count: int
) -> list[CostlyJob]:
    """Those last charged on a day in the period, each with all that it has cost."""
    start, end = usual_period(tx, period)
    below = account_service.below(tx, account_service.require(tx, name).id)
    runs = below if caller.sees_all_usage else account_service.run_by(tx, caller.id)
    seen_by = None if set(below) <= set(runs) else caller.id
    return recent(
        tx,
        ("costliest", name, seen_by, start, end, count),
        lambda its: _costliest(its, caller, below, runs, (start, end), count),
    )


def _costliest(
    tx: Tx,
    caller: Caller,
    below: Collection[int],
    runs: Collection[int],
    period: Period,
    count: int,
) -> list[CostlyJob]:
    start, end = period
    costs = _written_costs(tx, caller, below, runs, start, end, count)
    going: dict[tuple[int, int], float] = {}
    covers_now = (start is None or start <= tx.now) and (end is None or end > tx.now)
    columns = ("job_id", "account_id", "user_id")
    for (job_id, account_id, user_id), sums in (
        running.sums(tx, columns, below) if covers_now else ()
    ):
        if account_id in runs or user_id == caller.id:
            going[job_id, account_id] = going.get((job_id, account_id), 0) + sums[-1]
    so_far = select(*job_costs.c["job_id", "account_id", "billing_units"])
    so_far = so_far.where(among(job_costs.c.job_id))
    for job_id, account_id, units in tx.run_among(so_far, [key[0] for key in going]):
        if (job_id, account_id) in going:
            going[job_id, account_id] += units
    top = nlargest(count, ((cost, key) for key, cost in (costs | going).items() if cost > 1e-6))
    rows = {row.id: row for row in tx.run_among(_JOBS, [job_id for _, (job_id, _) in top])}
    named = select(accounts.c.id, accounts.c.name).where(among(accounts.c.id))
    names = {row.id: row.name for row in tx.run_among(named, {key[1] for _, key in top})}
    return [
        CostlyJob(**rows[job_id]._mapping, account=names[account_id], billing_units=round(cost, 6))
        for cost, (job_id, account_id) in top
    ]


def _written_costs(
    tx: Tx,
    caller: Caller,
    below: Collection[int],
    runs: Collection[int],
    start: datetime | None,
    end: datetime | None,
    count: int,
) -> dict[tuple[int, int], float]:
    """Asks each account and stretch for its top few, which the index has ready, heaviest first."""
    first = (
        charging.midnight(start, site.zone(tx), days=0) if start else datetime.fromtimestamp(0, UTC)
    )
    days = select(*usage_days.c["account_id", "day", "user_id"]).distinct()
    days = days.where(among(usage_days.c.account_id), usage_days.c.day >= first)
    top = select(job_costs).order_by(job_costs.c.billing_units.desc()).limit(count)
    top = top.where(
        job_costs.c.account_id == bindparam("account"),
        job_costs.c.stretch == bindparam("stretch"),
        job_costs.c.billing_units > bindparam("least"),
        job_costs.c.day >= first,
    )
    if end:
        days, top = days.where(usage_days.c.day < end), top.where(job_costs.c.day < end)
    days = days.with_only_columns(usage_days.c.account_id, usage_days.c.day)
    if not set(below) <= set(runs):
        days = days.where(usage_days.c.account_id.in_(runs) | (usage_days.c.user_id == caller.id))
    own = top.join(jobs, jobs.c.id == job_costs.c.job_id).where(jobs.c.user_id == caller.id)
    costs: dict[tuple[int, int], float] = {}
    for account_id, stretch in {
        (a, rollups.stretch_of(day)) for a, day in tx.run_among(days, below).all()
    }:
        least = min(nlargest(count, costs.values())) if len(costs) >= count else 0
        values = {"account": account_id, "stretch": stretch, "least": least}
        for row in tx.run(top if account_id in runs else own, values).all():
            costs[row.job_id, account_id] = row.billing_units
    return costs
