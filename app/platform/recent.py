"""Totals over a large site, which the requests of one process share for a few seconds.

One that is getting old is worked out again on a thread, while the requests go on using it.
"""

import logging
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from app.platform import counters
from app.platform.database import Tx

Item = TypeVar("Item")

LARGE_SITE_JOBS = 20_000
OLDEST_S = 15.0
LEAST_COST_S = 0.02
"""What is worked out sooner than this is not kept."""
_COSTS_BEFORE_RENEWAL = 30
_LEAST_LIFE_S = 1.0

log = logging.getLogger(__name__)


class _Kept(NamedTuple):
    item: Any
    basis: list[int]
    renew_at: float
    good_until: float


@dataclass
class _Shelf:
    kept: dict[Hashable, _Kept] = field(default_factory=dict)
    building: dict[Hashable, threading.Lock] = field(default_factory=dict)
    renewing: set[Hashable] = field(default_factory=set)
    renewer: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "renewer"))


def is_large(tx: Tx) -> bool:
    return counters.current(tx, "job") >= LARGE_SITE_JOBS


def recent(tx: Tx, key: Hashable, build: Callable[[Tx], Item]) -> Item:
    """What `build` gives now, on a small site or in a write, and otherwise what it gave at most
    `OLDEST_S` ago. None outlasts a change to the site, such as a new price or a drained node.

    `build` must read only from the transaction that it is handed. Never change the item.
    """
    if tx.reopen is None or not is_large(tx):
        return build(tx)
    return tx.once(("recent", key), lambda: _shared(tx, key, build))


def _shared(tx: Tx, key: Hashable, build: Callable[[Tx], Item]) -> Item:
    shelf: _Shelf = tx.memo.get(__name__) or tx.memo.setdefault(__name__, _Shelf())
    basis, reopen = counters.site_revisions(tx), tx.reopen
    assert reopen

    def usable() -> _Kept | None:
        kept = shelf.kept.get(key)
        return kept if kept and kept.basis == basis and time.monotonic() < kept.good_until else None

    def renew() -> None:
        try:
            with reopen() as snapshot:
                _build(snapshot, shelf, key, build, basis)
        except Exception:  # the next request meets the fault itself, and answers for it
            shelf.kept.pop(key, None)
            log.debug("Cannot renew %r", key, exc_info=True)
        finally:
            shelf.renewing.discard(key)

    if (kept := usable()) is None:
        with shelf.building.setdefault(key, threading.Lock()):
            try:
                kept = usable() or _build(tx, shelf, key, build, basis)
            finally:
                shelf.building.pop(key, None)
    elif time.monotonic() >= kept.renew_at and key not in shelf.renewing:
        shelf.renewing.add(key)
        shelf.renewer.submit(renew)
    found: Item = kept.item
    return found


def _build(
    tx: Tx,
    shelf: _Shelf,
    key: Hashable,
    build: Callable[[Tx], Any],
    basis: list[int],
) -> _Kept:
    """`basis` is the request's, since `build` may hold what that read, such as a PI's accounts."""
    began = time.monotonic()
    reopen, tx.reopen = tx.reopen, None  # a total that was made from another would be older
    try:
        item = build(tx)
    finally:
        tx.reopen = reopen
    cost_s = time.monotonic() - began
    fresh_s = min(cost_s * _COSTS_BEFORE_RENEWAL, OLDEST_S * 2 / 3)
    # One that took longer than that must still serve the requests that waited for it.
    kept = _Kept(item, basis, began + fresh_s, began + max(OLDEST_S, cost_s + _LEAST_LIFE_S))
    for other, each in list(shelf.kept.items()):
        if each.good_until < began:
            shelf.kept.pop(other, None)
    if cost_s < LEAST_COST_S:
        shelf.kept.pop(key, None)
    else:
        shelf.kept[key] = kept
    return kept
