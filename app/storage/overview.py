"""Who holds and uses what today, what it has cost, and when it will be full."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from math import ceil
from statistics import linear_regression

from app.formats import money
from app.identity.caller import Caller
from app.inventory import site
from app.platform.database import Tx
from app.platform.errors import Invalid
from app.storage import access, allocations, charges, layout, tiers
from app.storage.charges import ChargeRun
from app.storage.days import Days, Holding
from app.storage.schemas import (
    Appliance,
    ChargeView,
    LabStorage,
    PathStorage,
    PriceView,
    TierView,
    UnownedPath,
)

TREND_DAYS = 30
MAX_FORECAST_DAYS = 3653
MAX_PERIOD_DAYS = 366

_POLL_FIELDS = (*Appliance.model_fields, "polled_at", "poll_error", "poll_failed_at")


def runs_today(tx: Tx) -> list[ChargeRun]:
    today = site.today(tx)
    return tx.once("storage today", lambda: charges.daily_charges(tx, today, today + timedelta(1)))


def list_tiers(tx: Tx, caller: Caller) -> list[TierView]:
    today, rows = site.today(tx), tiers.rows(tx)
    used: Counter[str] = Counter()
    for run in runs_today(tx):
        used[run.tier] += run.used_bytes or 0
    for stray in _unowned(tx):
        used[stray.tier] += stray.used_bytes
    views = []
    for name, tier in layout.load(tx).tiers.items():
        allocated, capacity = allocations.allocated_bytes(tier, today), tier.capacity_bytes
        prices = [PriceView(**price._asdict()) for price in tier.prices]
        prices[0].starts_on = None
        poll = _POLL_FIELDS if caller.sees_all_usage else ()
        views.append(
            TierView(
                name=name,
                capacity_bytes=capacity,
                allocated_bytes=allocated,
                used_bytes=used[name],
                oversold_bytes=0 if capacity is None else max(allocated - capacity, 0),
                prices=prices,
                **tier.price_on(today)._asdict(),
                **{field: getattr(rows[name], field) for field in poll},
            )
        )
    return views


def get_tier(tx: Tx, caller: Caller, name: str) -> TierView:
    tiers.require(tx, name)
    return next(view for view in list_tiers(tx, caller) if view.name == name)


def list_labs(tx: Tx, caller: Caller) -> list[LabStorage]:
    """Those that hold something today, or have this month."""
    today, names, seen = site.today(tx), access.account_names(tx), access.visible(tx, caller)
    costs: dict[tuple[int, str], list[ChargeRun]] = defaultdict(list)
    for run in charges.daily_charges(tx, today.replace(day=1), today + timedelta(1), seen):
        costs[run.account_id, run.tier].append(run)
    currency = site.get_site(tx).currency
    now = {(run.account_id, run.tier): run for run in runs_today(tx)}
    views = [
        LabStorage(
            account=names[key[0]],
            tier=key[1],
            allocated_bytes=now[key].allocated_bytes if key in now else 0,
            used_bytes=now[key].used_bytes if key in now else None,
            reading=now[key].reading if key in now else "none",
            cost_so_far=_payable(currency, costs[key]) if key in costs else None,
        )
        for key in now.keys() | costs.keys()
    ]
    return sorted(views, key=lambda view: (view.account, view.tier))


def list_paths(tx: Tx, caller: Caller, account: str | None) -> list[PathStorage]:
    today, names = site.today(tx), access.account_names(tx)
    seen = access.visible(tx, caller, account)
    held = [
        path
        for path in layout.load(tx).paths.values()
        if (step := path.held_on(today)) and (seen is None or step.account_id in seen)
    ]
    days = Days(tx, today - timedelta(TREND_DAYS), today + timedelta(1))
    days.read(held)
    views = []
    for path in held:
        history = days.holdings(path)
        if (now := history[-1]) and (step := path.held_on(today)):
            growth = _growth(history)
            views.append(
                PathStorage(
                    account=names[now.account_id],
                    tier=path.tier.name,
                    path=path.name,
                    reported_as=path.reported_as.name if path.reported_as else None,
                    size_bytes=step.size_bytes or 0,
                    growth_bytes_per_day=growth,
                    full_on=_full_on(now, growth, today),
                    **now._asdict(),
                )
            )
    return sorted(views, key=lambda view: (view.account, view.tier, view.path))


def list_charges(
    tx: Tx, caller: Caller, account: str | None, start: date | None, end: date | None
) -> list[ChargeView]:
    """By default, this month so far."""
    seen, names = access.visible(tx, caller, account), access.account_names(tx)
    end = end or site.today(tx) + timedelta(1)
    start = start or (end - timedelta(1)).replace(day=1)
    if not 0 <= (end - start).days <= MAX_PERIOD_DAYS:
        raise Invalid(f"end must follow start, by at most {MAX_PERIOD_DAYS} days.", field="end")
    return [
        ChargeView(
            account=names[run.account_id],
            first_day=run.first,
            days=run.days,
            amount=Decimal(money.rounded(run.amount * 10**6)).scaleb(-6),
            **run._asdict(),
        )
        for run in charges.daily_charges(tx, start, end, seen)
    ]


def list_unowned(tx: Tx, caller: Caller) -> list[UnownedPath]:
    """The largest first."""
    access.require_overseer(caller, "the paths of no lab")
    return _unowned(tx)


def _unowned(tx: Tx) -> list[UnownedPath]:
    def read() -> list[UnownedPath]:
        today = site.today(tx)
        found = [
            UnownedPath(tier=path.tier.name, path=path.name, used_bytes=use[0], read_on=use[1])
            for path, (use,) in Days(tx, today, today + timedelta(1)).strays()
            if use
        ]
        return sorted(found, key=lambda each: (-each.used_bytes, each.tier, each.path))

    return tx.once("storage unowned", read)


def _payable(currency: str, runs: Sequence[ChargeRun]) -> Decimal:
    """Rounded as an invoice is, which has a line for each basis and price."""
    lines: dict[tuple[str, Decimal], Fraction] = defaultdict(Fraction)
    for run in runs:
        lines[run.basis, run.price_per_tb_month] += run.amount
    smallest = 10 ** money.decimals(currency)
    return money.as_decimal(sum(money.rounded(n * smallest) for n in lines.values()), currency)


def _growth(history: Sequence[Holding | None]) -> int | None:
    """The slope of the best line through the real readings."""
    read = {each.read_on: each.used_bytes or 0 for each in history if each and each.read_on}
    if len(read) < 2:
        return None
    return round(linear_regression([day.toordinal() for day in read], [*read.values()]).slope)


def _full_on(now: Holding, growth: int | None, today: date) -> date | None:
    if not now.allocated_bytes or now.used_bytes is None or now.read_on is None:
        return None
    if (room := now.allocated_bytes - now.used_bytes) <= 0:
        return today
    if not growth or growth < 0 or room / growth > MAX_FORECAST_DAYS:
        return None
    return max(now.read_on + timedelta(ceil(room / growth)), today)
