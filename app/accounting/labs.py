"""Where a lab stands, and what it has used. A lab's figures include the accounts below it."""

from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from heapq import nlargest
from typing import Literal

from sqlalchemy import select

from app.accounting import budgets, charging, standings, usage
from app.accounting.models import score_history
from app.accounting.schemas import (
    AccountStanding,
    Grouping,
    Lab,
    ScoreAt,
    Usage,
    UsageItem,
)
from app.accounting.standings import Standings
from app.engine.fairshare.tree import Association
from app.formats import units
from app.identity import accounts as account_service
from app.identity.caller import Caller
from app.inventory import site
from app.platform.database import Tx
from app.policy import versions

USUAL_DAYS = 30
Period = tuple[datetime | None, datetime | None]


def list_standings(tx: Tx, top: str | None = None) -> list[AccountStanding]:
    """Each account before those below it: all, or one and those below it."""
    now = standings.current(tx)
    below = _accounts_below(now)
    first = [now.account(top)] if top else below.get(now.tree.root, [])
    stack, found = [(each, 0) for each in first], []
    while stack:
        each, depth = stack.pop()
        found.append(_standing(now, each, depth))
        stack += [(child, depth + 1) for child in below.get(each, ())]
    return found


def standings_near(tx: Tx, name: str | None, most: int) -> tuple[list[AccountStanding], int]:
    """All of a tree of up to `most` accounts, and how many there are. Of a larger one: the way
    down to `name`, and the heaviest few under each account on that way."""
    now = standings.current(tx)
    if len(now.roster.ids) <= most:
        return list_standings(tx), len(now.roster.ids)
    way = {now.tree.root, *(now.account(name).upward() if name else ())}
    below, found = _accounts_below(now), []
    stack = [(now.tree.root, -1)]
    while stack:
        each, depth = stack.pop()
        if each.parent:
            found.append(_standing(now, each, depth))
        if each in way:
            children = reversed(below.get(each, []))
            kept = nlargest(max(most // len(way), 3), children, lambda c: (c in way, c.usage))
            stack += [(c, depth + 1) for c in sorted(kept, key=lambda c: c.key, reverse=True)]
    return found, len(now.roster.ids)


def get_lab(tx: Tx, name: str) -> Lab:
    now = standings.current(tx)
    own, what_if = _standing(now, now.account(name), 0), now.what_if(name)
    classic = now.rules.algorithm == "classic"
    par = 2 ** (-1 / now.rules.dampening)
    wait_s = what_if.seconds_to_score(par - 1e-12) if classic else what_if.seconds_to_share()
    recovers_at = tx.now + timedelta(seconds=wait_s) if wait_s else None
    slurms = standings.in_slurm(tx)
    return Lab(
        **own.model_dump(),
        slurm_score=slurms.scores[name, ""] if slurms else None,
        sentence=_sentence(tx, now, own, wait_s, par if classic else None),
        recovers_at=recovers_at,
        algorithm=now.rules.algorithm,
        half_life_s=int(now.rules.half_life_s),
        budget=budgets.find(tx, now.roster.ids[name]),
    )


def history(tx: Tx, name: str, period: Period) -> list[ScoreAt]:
    """Oldest first. Without an end, the last point is this moment's."""
    now, (start, end) = standings.current(tx), usage.checked_period(*period)
    own = _standing(now, now.account(name), 0)
    query = select(*score_history.c["at", "score", "share", "used"])
    query = query.where(score_history.c.account_id == now.roster.ids[name])
    query = query.where(score_history.c.at >= start) if start else query
    query = query.where(score_history.c.at < end) if end else query
    points = [
        ScoreAt(at=at, score=score, share=share, used=used)
        for at, score, share, used in tx.run(query.order_by(score_history.c.at)).all()
    ]
    if end is None or end > tx.now:
        present = ScoreAt(at=tx.now, score=own.score, share=own.share, used=own.used)
        points = [*(each for each in points if each.at < tx.now), present]
    return points


def usual_period(tx: Tx, period: Period) -> Period:
    """With neither bound: today and the days before it."""
    if period == (None, None):
        return charging.midnight(tx.now, site.zone(tx), days=1 - USUAL_DAYS), None
    return usage.checked_period(*period)


def use_by(
    tx: Tx,
    caller: Caller,
    name: str,
    by: Literal["user", "partition", "gpu_type", "account"],
    period: Period,
) -> list[UsageItem]:
    """By user, one who does not run the lab sees only their own."""
    below = account_service.below(tx, account_service.require(tx, name).id)
    items = usage.usage(tx, caller, *usual_period(tx, period), (by,), below, for_show=True)
    return [each for each in items if each.gpu_seconds] if by == "gpu_type" else items


def use_by_each(
    tx: Tx, caller: Caller, name: str, period: Period
) -> dict[Grouping, list[UsageItem]]:
    """`use_by` for every grouping, from two readings in place of four, and with no idle account."""
    below = account_service.below(tx, account_service.require(tx, name).id)
    groupings: tuple[Grouping, ...] = ("account", "partition", "gpu_type")
    items = usage.usage(tx, caller, *usual_period(tx, period), groupings, below, for_show=True)
    found = {by: _summed(items, by) for by in groupings}
    found["gpu_type"] = [each for each in found["gpu_type"] if each.gpu_seconds]
    found["user"] = use_by(tx, caller, name, "user", period)
    return found


def _summed(items: Collection[UsageItem], by: Grouping) -> list[UsageItem]:
    sums: dict[str | None, Counter[str]] = defaultdict(Counter)
    for each in items:
        sums[getattr(each, by)].update({name: getattr(each, name) for name in Usage.model_fields})
    summed = (UsageItem.model_validate({by: key, **figures}) for key, figures in sums.items())
    return sorted(summed, key=lambda each: -each.billing_units)


def _accounts_below(now: Standings) -> dict[Association | None, list[Association]]:
    """By parent, last first."""
    below: dict[Association | None, list[Association]] = {}
    for each in reversed(now.tree.top_down):
        if not each.key[1]:
            below.setdefault(each.parent, []).append(each)
    return below


def _standing(now: Standings, each: Association, depth: int) -> AccountStanding:
    name = each.key[0]
    return AccountStanding(
        account=name,
        parent=each.parent.key[0] or None if each.parent else None,
        depth=depth,
        shares=each.shares or 0,
        share=now.shares[each],
        used=now.used(each),
        recent_billing_units=round(each.usage, 6),
        score=now.scores[each.key],
        closed=name in now.roster.closed,
    )


def _sentence(
    tx: Tx, now: Standings, own: AccountStanding, wait_s: float | None, par: float | None
) -> str:
    name, score = own.account, f"{own.score:.2f}"
    if own.closed:
        return f"{name} is closed. Its history is kept."
    if not own.share:
        return (
            f"{name} has no share of the cluster, so its jobs go after those of labs that have one."
        )
    if not now.tree.root.usage:
        return f"Nobody has used the cluster lately, so {name} has a score of {score}."
    used, share = units.percent(own.used), units.percent(own.share)
    facts = f"{name} has had {used} of recent use against a share of {share}"
    above = (each for each in now.account(name).upward() if each.parent and each.key[0] != name)
    heavy = next((each for each in above if now.used(each) > now.shares[each]), None)
    if heavy and own.used <= own.share:
        facts += f", but {heavy.key[0]}, which it is part of, is over its own share"
    told = f"{facts}, so its score is {score}."
    goal = f"be back at {par:.2g}" if par else "be back within its share"
    if wait_s:
        day = (tx.now + timedelta(seconds=wait_s)).astimezone(site.zone(tx))
        told += (
            f" If it ran nothing more, it would {goal} in {units.human_duration(wait_s)}, "
            f"on {day.day} {day:%B %Y}."
        )
    elif wait_s is None:
        cause = heavy.key[0] if heavy else own.parent
        told += f" It will {goal} only once the rest of {cause} uses less."
    elif not heavy:
        told += " It has nothing to recover from."
    if not versions.rules_in_force(tx).weights.fairshare:
        told += " Under the policy in force, scores do not decide the order of jobs."
    return told
