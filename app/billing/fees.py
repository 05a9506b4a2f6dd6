"""Monthly access fees. Memberships have no history, so who counts on which day is kept here."""

from collections import defaultdict
from collections.abc import Collection
from datetime import date, timedelta
from decimal import Decimal
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import or_, select

from app.billing import months
from app.billing.lines import Charges, Item, Part
from app.billing.models import access_periods
from app.billing.months import Month
from app.identity import standing
from app.identity.models import accounts, memberships, users
from app.inventory import site
from app.platform import counters
from app.platform.bulk import among
from app.platform.database import Tx
from app.policy import versions
from app.policy.prices import Prices

_DAY = timedelta(days=1)


class Seat(NamedTuple):
    account_id: int
    user_id: int | None
    """Absent: the lab itself."""


class _Run(NamedTuple):
    """Days at one price."""

    first: date
    end: date
    item: Item


def revision(tx: Tx) -> int:
    """Grows whenever who counts may have changed."""
    return counters.current(tx, "accounts") + counters.current(tx, "policy")


def record_seats(tx: Tx, since: date | None = None) -> None:
    """Whoever has come or gone since the last call did so today."""
    day, present = since or site.today(tx), _present(tx)
    known = select(access_periods).where(access_periods.c.ends_on.is_(None))
    ids = {Seat(row.account_id, row.user_id): row.id for row in tx.run(known)}
    tx.update_all(access_periods, {ids[seat]: {"ends_on": day} for seat in ids.keys() - present})
    begun = {"starts_on": day, "ends_on": None}
    tx.insert_all(access_periods, [seat._asdict() | begun for seat in present - ids.keys()])


def add_charges(tx: Tx, charges: Charges, month: Month, account_ids: Collection[int]) -> None:
    lab_runs, user_runs = _runs(tx, month)
    if not (lab_runs or user_runs):
        return
    periods, tomorrow = _periods(tx, month, account_ids), site.today(tx) + _DAY
    named = select(users.c.id, users.c.name).where(among(users.c.id))
    names = dict(tx.run_among(named, {seat.user_id for seat, _, _ in periods}).all())
    for seat, starts_on, ends_on in periods:
        for run in lab_runs if seat.user_id is None else user_runs:
            first, end = max(starts_on, run.first), min(ends_on, run.end)
            if first < end:
                part = Part(str(first), str(end - _DAY), user=names.get(seat.user_id, ""))
                ahead = max((end - max(first, tomorrow)).days, 0)
                charges.add(seat.account_id, run.item, part, (end - first).days, ahead=ahead)


def _periods(tx: Tx, month: Month, account_ids: Collection[int]) -> list[tuple[Seat, date, date]]:
    """What is recorded, and what the next `record_seats` would add to it."""
    today, ends_on = site.today(tx), access_periods.c.ends_on
    query = select(access_periods).where(
        among(access_periods.c.account_id), or_(ends_on.is_(None), ends_on > month.first)
    )
    present = _present(tx) if today < month.end else frozenset()
    periods, recorded = [], set()
    for row in tx.run_among(query, account_ids):
        seat = Seat(row.account_id, row.user_id)
        if row.ends_on is None:
            recorded.add(seat)
        periods.append(
            (seat, row.starts_on, row.ends_on or (month.end if seat in present else today))
        )
    wanted = set(account_ids)
    return periods + [(s, today, month.end) for s in present - recorded if s.account_id in wanted]


def _runs(tx: Tx, month: Month) -> tuple[list[_Run], list[_Run]]:
    """For a lab and for a user. A day has the prices that are in force at its end."""
    zone, history = site.zone(tx), versions.history(tx)
    dated = [(each.since.astimezone(zone).date(), each.policy.prices) for each in history]

    def prices_on(day: date) -> Prices:
        return next((prices for since, prices in reversed(dated) if since <= day), dated[0][1])

    daily = {day: prices_on(day) for day in months.days_from(month.first, month.end)}

    def runs(payer: str, by_day: dict[date, Decimal]) -> list[_Run]:
        found, name = [], f"Access fee for each {payer}"
        for price, grouped in groupby(by_day, by_day.__getitem__):
            if price:
                days, item = (
                    [*grouped],
                    Item("fee", payer, name, f"{payer}-month", price, month.days),
                )
                found.append(_Run(days[0], days[-1] + _DAY, item))
        return found

    return (
        runs("lab", {day: prices.lab_month for day, prices in daily.items()}),
        runs("user", {day: prices.user_month for day, prices in daily.items()}),
    )


def _present(tx: Tx) -> frozenset[Seat]:
    exempt = frozenset(versions.in_force(tx).policy.prices.fee_exempt)
    tree, seats = standing.load(tx), counters.cached(tx, "accounts", seats_by_lab)
    return frozenset(seat for lab in seats if not tree[lab].is_in(exempt) for seat in seats[lab])


def seats_by_lab(tx: Tx) -> dict[str, set[Seat]]:
    """A lab is an open account with a PI of its own, or with members and no lab above it.
    The members of any other open account count in the nearest lab above."""
    query = (
        select(accounts.c.name, *memberships.c["account_id", "user_id", "is_pi"])
        .select_from(memberships.join(accounts).join(users, users.c.id == memberships.c.user_id))
        .where(~users.c.disabled)
    )
    tree, people = standing.load(tx), defaultdict(list)
    for row in tx.run(query):
        if row.name in tree and not tree[row.name].closed:
            people[row.name].append(row)
    seats: dict[str, set[Seat]] = {}
    for name in sorted(people, key=lambda name: len(tree[name].above)):
        above = (each for each in tree[name].above if each in seats)
        lab = name if any(row.is_pi for row in people[name]) else next(above, name)
        lab_id = people[lab][0].account_id
        seats.setdefault(lab, {Seat(lab_id, None)}).update(
            Seat(lab_id, row.user_id) for row in people[name]
        )
    return seats
