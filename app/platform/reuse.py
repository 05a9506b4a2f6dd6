"""Shares between requests what is costly to work out and may be a little out of date."""

import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from app.platform import counters
from app.platform.database import Tx

Item = TypeVar("Item")

_COSTS_KEPT = 10


class _Kept(NamedTuple):
    item: Any
    basis: list[int]
    version: Hashable
    good_until: float


def reused(
    tx: Tx,
    name: str,
    build: Callable[[Tx], Item],
    is_large: Callable[[Item], bool],
    version: Hashable = None,
) -> Item:
    """An item holds for as long as `version` does, if there is one. A large one serves in any case
    for ten times as long as it took to build, so that it takes a tenth of a process at most.
    None outlasts a change to the accounts, the inventory or the policy."""
    began = time.monotonic()
    kept: _Kept | None = tx.memo.get(name)
    basis = counters.site_revisions(tx)
    holds = kept and ((version and kept.version == version) or began < kept.good_until)
    if kept is None or kept.basis != basis or not holds:
        item = build(tx)
        now = time.monotonic()
        kept = _Kept(
            item, basis, version, now + (now - began) * _COSTS_KEPT if is_large(item) else 0
        )
        if tx.snapshot_reads is not None:  # a write may yet roll back
            tx.memo[name] = kept
    found: Item = kept.item
    return found
