"""Scores for a large tree."""

import random
import time
from collections.abc import Iterator
from typing import get_args

from app.engine.fairshare.scores import Algorithm, Rules, scores
from app.engine.fairshare.tree import Branch, Member, Tree
from benchmarks.figures import Figure

ASSOCIATIONS = 10_000


def large_tree() -> Iterator[Figure]:
    """From lists of accounts and users to every score."""
    chance = random.Random(1)
    branches = [
        Branch(f"a{n}", f"a{chance.randrange(n)}" if n > 20 else None, chance.randint(1, 100))
        for n in range(ASSOCIATIONS // 10)
    ]
    members = [
        Member(chance.choice(branches).account, f"u{n}", 1, chance.expovariate(1e-6))
        for n in range(ASSOCIATIONS - len(branches))
    ]
    for algorithm in get_args(Algorithm):
        took_ms = []
        for _ in range(5):
            began = time.perf_counter()
            assert len(dict(scores(Tree(branches, members), Rules(algorithm)))) > ASSOCIATIONS
            took_ms.append((time.perf_counter() - began) * 1000)
        what = f"{algorithm} scores for {ASSOCIATIONS:,} associations, slowest of 5"
        yield Figure(what, max(took_ms), "ms", at_most=500)
