"""Keeps one bad row from stopping the work on all the others."""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TypeVar

from app.platform.database import OUTAGES, Tx

Item = TypeVar("Item")
Result = TypeVar("Result")

log = logging.getLogger(__name__)


def isolating(
    work: Callable[[Sequence[Item]], Sequence[Result]],
    items: Sequence[Item],
    *,
    undo: Tx | None = None,
) -> tuple[list[Result], list[Item]]:
    """Does `work` on all the items at once or, if that raises, on halves until the bad ones stand
    alone. Returns the results and the bad items. Work that writes must pass its transaction."""
    if not items:
        return [], []
    try:
        with undo.savepoint() if undo else nullcontext():
            return list(work(items)), []
    except OUTAGES:
        raise
    except Exception:
        if len(items) == 1:
            log.exception("Set aside a record that cannot be handled: %.200r", items[0])
            return [], list(items)
    middle = len(items) // 2
    first, second = (isolating(work, half, undo=undo) for half in (items[:middle], items[middle:]))
    return first[0] + second[0], first[1] + second[1]
