"""Every account's share, faded usage and score, at this moment and with running jobs counted."""

from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import select

from app.accounting import running, slurm_shares
from app.accounting.models import NOBODY, faded_usage
from app.engine.fairshare import decay
from app.engine.fairshare.scores import Rules, scores
from app.engine.fairshare.tree import Association, Branch, Key, Member, Tree
from app.engine.fairshare.what_if import WhatIf
from app.identity import standing
from app.identity.models import accounts, memberships, users
from app.inventory import catalog
from app.platform import counters, recent
from app.platform.database import Record, Tx
from app.platform.errors import NotFound, suggest
from app.platform.isolation import isolating
from app.policy import presets, versions

_NEGLIGIBLE = 1e-6  # such as what a refund leaves by rounding, which could be all of the total

Usages = Mapping[tuple[int, int], float]
"""By account id and user id."""


@dataclass(frozen=True)
class Roster:
    """The accounts and their members."""

    branches: dict[int, Branch]
    members: dict[tuple[int, int], str]
    closed: frozenset[str]
    """With those below a closed one."""

    @cached_property
    def ids(self) -> dict[str, int]:
        return {branch.account: account_id for account_id, branch in self.branches.items()}


@dataclass(frozen=True)
class Standings:
    roster: Roster
    rules: Rules
    tree: Tree
    from_slurm: Mapping[Key, float] | None = None

    @cached_property
    def scores(self) -> Mapping[Key, float]:
        own: Any = scores(self.tree, self.rules)
        return ChainMap(dict(self.from_slurm), own) if self.from_slurm else own

    @cached_property
    def shares(self) -> dict[Association, float]:
        """Each account's part of the whole cluster."""
        found = {self.tree.root: 1.0}
        for each in self.tree.top_down:
            if each.arena and not each.key[1]:
                found[each] = found[each.arena] * each.fraction
        return found

    def used(self, association: Association) -> float:
        return self.tree.root.usage and association.usage / self.tree.root.usage

    def account(self, name: str) -> Association:
        if name not in self.roster.ids:
            raise NotFound(f"There is no account {name[:80]}.{suggest(name[:80], self.roster.ids)}")
        return self.tree.by_key[name, ""]

    def what_if(self, name: str) -> WhatIf:
        return WhatIf(self.tree, self.rules, self.account(name))


def current(tx: Tx) -> Standings:
    """On a large site, perhaps those of a moment ago."""
    if recent.is_large(tx):
        return recent.recent(tx, "standings", _scored)
    return tx.once("standings", lambda: fresh(tx))


def _scored(tx: Tx) -> Standings:
    found = fresh(tx)
    _ = found.scores, found.shares  # so that no request has to wait for them
    return found


def in_slurm(tx: Tx) -> Standings | None:
    """As Slurm has them, for its own partitions."""

    def read() -> Standings | None:
        roster = counters.cached(tx, "accounts", _read_roster)
        found = slurm_shares.reported(tx, roster.ids)
        return found and Standings(roster, found.rules, found.tree, from_slurm=found.scores)

    return tx.once("standings in Slurm", read) if catalog.load(tx).attached else None


def fresh(tx: Tx) -> Standings:
    """Slurm's, where it has all of the site's partitions."""
    if not catalog.load(tx).partitions_of("fairgate") and (slurms := in_slurm(tx)):
        return slurms
    now, half_life_s = tx.now.timestamp(), versions.in_force(tx).policy.fairshare.half_life_s

    def left_of(rows: Sequence[Record]) -> list[tuple[tuple[int, int], float]]:
        return [
            ((account_id, user_id), decay.faded(units, max(now - as_of, 0), its_half_life_s))
            for account_id, user_id, as_of, its_half_life_s, units in rows
        ]

    written, _ = isolating(left_of, tx.run(select(faded_usage)).all())
    used = defaultdict(float, written)
    for (account_id, user_id), left in running.faded(tx, half_life_s):
        used[account_id, user_id or NOBODY] += left
    return with_usage(tx, used)


def with_usage(tx: Tx, used: Usages) -> Standings:
    """The usage of a former member, or of a closed account, still counts for the account."""
    roster = counters.cached(tx, "accounts", _read_roster)
    rules = presets.fairshare_of(versions.in_force(tx).policy)
    others: dict[int, float] = defaultdict(float)
    for key, units in used.items():
        if key not in roster.members or units < 0:
            others[key[0]] += units
    members = (
        Member(
            roster.branches[key[0]].account, user, rules.member_shares, _counted(used.get(key, 0))
        )
        for key, user in roster.members.items()
    )
    branches = (
        branch._replace(usage=_counted(others[account_id])) if account_id in others else branch
        for account_id, branch in roster.branches.items()
    )
    tree = Tree(branches, members)
    for account_id, units in others.items():
        if units < -_NEGLIGIBLE and account_id in roster.branches:
            tree.credit(roster.branches[account_id].account, -units)
    return Standings(roster, rules, tree)


def _counted(units: float) -> float:
    return units if units > _NEGLIGIBLE else 0


def _read_roster(tx: Tx) -> Roster:
    rows = {
        row.id: row
        for row in tx.run(
            select(*accounts.c["id", "name", "parent_id", "shares", "closed"]).order_by("name")
        )
    }
    branches = {
        row.id: Branch(
            row.name, row.parent_id and rows[row.parent_id].name, 0 if row.closed else row.shares
        )
        for row in rows.values()
    }
    closed = frozenset(name for name, each in standing.load(tx).items() if each.closed)
    people = select(memberships.c.account_id, users.c.id, users.c.name).join_from(
        memberships, users
    )
    members = {
        (account_id, user_id): name
        for account_id, user_id, name in tx.run(people.order_by(users.c.name)).all()
        if rows[account_id].name not in closed
    }
    return Roster(branches, members, closed)
