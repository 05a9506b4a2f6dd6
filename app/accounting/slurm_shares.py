"""The tree and the scores that an attached Slurm last gave."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from app.engine.fairshare.scores import Rules
from app.engine.fairshare.tree import Branch, Key, Member, Tree
from app.formats.slurm_cluster import Share
from app.inventory import slurm_link
from app.platform.database import Tx

ROOT = "root"


class Reported(NamedTuple):
    rules: Rules
    tree: Tree
    scores: Mapping[Key, float]


def rows(tx: Tx) -> list[Share]:
    """Users have Fairgate's names."""
    return [Share(*each) for each in slurm_link.fact(tx, "shares") or ()]


def reported(tx: Tx, accounts: Collection[str]) -> Reported | None:
    """Those of `accounts` that Slurm lacks are in the tree, with no shares."""
    if not (shares := rows(tx)):
        return None
    below: dict[str | None, float] = defaultdict(float)
    for each in shares:
        below[each.parent] += each.usage
    branches = {
        each.account: Branch(
            each.account,
            None if each.parent == ROOT else each.parent,
            each.shares,
            max(each.usage - below[each.account], 0),
        )
        for each in shares
        if not each.user and each.parent
    }
    members = [
        Member("" if each.account == ROOT else each.account, each.user, each.shares, each.usage)
        for each in shares
        if each.user
    ]
    lacking = [Branch(name, None, 0) for name in accounts if name not in branches]
    tree = Tree([*branches.values(), *lacking], members)
    scores = {(e.account, e.user): e.score for e in shares if e.score is not None and e.parent}
    # Fair Tree ranks users alone, so an account has the score of its best.
    best: dict[Key, float] = {(each.account, ""): 0 for each in lacking}
    for member in members:
        for above in tree.by_key[member[:2]].upward():
            best[above.key] = max(best.get(above.key, 0), scores.get(member[:2], 0))
    known = best | {key: score for key, score in scores.items() if key in tree.by_key}
    settings = (slurm_link.fact(tx, "terms") or {}).get("policy", {}).get("fairshare", {})
    return Reported(Rules(**settings | {"score_members": True}), tree, known)
