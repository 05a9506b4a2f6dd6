"""Tiers, paths and allocations with all their dates, kept in memory until one of them changes."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from sqlalchemy import select

from app.formats.storage_paths import folders_around
from app.platform import counters
from app.platform.database import Tx
from app.platform.errors import Invalid, suggest
from app.storage.models import storage_allocations, storage_paths, storage_prices, storage_tiers
from app.storage.schemas import Basis


class Price(NamedTuple):
    starts_on: date
    price_per_tb_month: Decimal
    charge: Basis
    free_bytes: int


class Step(NamedTuple):
    """A start, a resize or, with no size, an end."""

    starts_on: date
    account_id: int
    size_bytes: int | None


@dataclass(eq=False, slots=True)
class Tier:
    id: int
    name: str
    capacity_bytes: int | None
    prices: list[Price] = field(default_factory=list)
    paths: dict[str, "Path"] = field(default_factory=dict)

    def price_on(self, day: date) -> Price:
        return self.prices[bisect_right(self.prices, day, key=lambda each: each.starts_on) - 1]

    def around(self, path: str) -> Iterator["Path"]:
        """The known paths that contain this one, nearest first."""
        return (self.paths[each] for each in folders_around(path) if each in self.paths)

    def holder_of(self, name: str, day: date) -> int | None:
        """The account whose allocation a path or a linked name is in."""
        known = self.paths.get(name)
        line = [known.stands_for or known] if known else []
        steps = (path.held_on(day) for path in (*line, *self.around(name)))
        return next((step.account_id for step in steps if step), None)


@dataclass(eq=False, slots=True)
class Path:
    id: int
    tier: Tier
    name: str
    steps: list[Step] = field(default_factory=list)
    parent: "Path | None" = None
    children: list["Path"] = field(default_factory=list)
    stands_for: "Path | None" = None
    reported_as: "Path | None" = None

    def held_on(self, day: date) -> Step | None:
        place = bisect_right(self.steps, day, key=lambda each: each.starts_on)
        step = self.steps[place - 1] if place else None
        return step if step and step.size_bytes is not None else None


@dataclass(frozen=True, slots=True)
class Layout:
    tiers: dict[str, Tier]
    paths: dict[int, Path]
    ever_held: dict[int, list[Path]]
    """By account id."""

    def held_by(self, account_id: int, tier: Tier, day: date) -> list[str]:
        return [
            path.name
            for path in self.ever_held.get(account_id, ())
            if path.tier is tier and (step := path.held_on(day)) and step.account_id == account_id
        ]

    def tier(self, name: str) -> Tier:
        if name not in self.tiers:
            hint = suggest(name[:80], self.tiers) or " An admin adds one first."
            raise Invalid(f"There is no storage tier {name[:80]}.{hint}", field="tier")
        return self.tiers[name]


def load(tx: Tx) -> Layout:
    return counters.cached(tx, "storage", _read)


def changed(tx: Tx) -> None:
    counters.outdate(tx, "storage")


def _read(tx: Tx) -> Layout:
    tiers = {
        row.id: Tier(row.id, row.name, row.capacity_bytes)
        for row in tx.run(select(storage_tiers).order_by(storage_tiers.c.id))
    }
    for row in tx.run(select(storage_prices).order_by(storage_prices.c.starts_on)):
        price = Price(row.starts_on, Decimal(row.price_per_tb_month), row.charge, row.free_bytes)
        tiers[row.tier_id].prices.append(price)
    rows = sorted(tx.run(select(storage_paths)), key=lambda row: row.path)
    paths = {row.id: Path(row.id, tiers[row.tier_id], row.path) for row in rows}
    for row in rows:
        path = paths[row.id]
        if row.stands_for_id:
            path.stands_for = paths[row.stands_for_id]
            path.stands_for.reported_as = path
        elif parent := next((p for p in path.tier.around(path.name) if not p.stands_for), None):
            path.parent = parent
            parent.children.append(path)
        path.tier.paths[path.name] = path
    held: dict[int, set[Path]] = {}
    for row in tx.run(select(storage_allocations).order_by(storage_allocations.c.starts_on)):
        paths[row.path_id].steps.append(Step(row.starts_on, row.account_id, row.size_bytes))
        held.setdefault(row.account_id, set()).add(paths[row.path_id])
    return Layout(
        {tier.name: tier for tier in tiers.values()},
        paths,
        {key: sorted(some, key=lambda p: (p.tier.id, p.name)) for key, some in held.items()},
    )
