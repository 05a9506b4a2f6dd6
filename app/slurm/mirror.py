"""One cycle of the mirror.

It calls sacct, sinfo and squeue, and scontrol if a job has started. Every twelfth cycle also reads
the settings. No page or route ever calls Slurm, so that is all the load however many are looking.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from sqlalchemy import delete, select

from app.formats.errors import FormatError
from app.formats.slurm_jobs import Sighting
from app.inventory import catalog, slurm_link
from app.inventory.nodes import QUEUE_LOCK
from app.inventory.slurm_link import SLURM
from app.jobs.slurm_models import slurm_orders
from app.platform.database import Database, Record, Tx
from app.platform.settings import Settings
from app.slurm import asking, boosting, following, hardware, lending, settings_sync
from app.slurm.commands import Commands, SlurmError
from app.slurm.following import Listing

SETTINGS_EVERY = 12
LATE_RECORDS = timedelta(minutes=5)
"""The accounting is read again for at least this long, since records can reach it late."""
HEAD_START = timedelta(seconds=30)
"""At first contact, history goes first for this long, so that lists have the newest on top."""

_BUSY_SHARE = 0.25
_LONGEST_PAUSE = timedelta(hours=1)
_ORDERS_KEPT = timedelta(days=7)
_WINDOWS_S = (3600, 86400, 64 * 86400)
"""The least, the first and the most."""
_RECORDS_A_WINDOW = 20_000
_HEAVY = 2500
"""A cycle with so many changed jobs leaves sprio, the slowest call, for the next time."""

log = logging.getLogger(__name__)


def run(database: Database, commands: Commands, settings: Settings) -> float | None:
    """Returns the seconds until the next cycle, or None if this one was not due."""
    with database.read() as tx:
        if not _is_due(tx):
            return None
    with database.write() as tx:
        tx.lock(SLURM)
        if not _is_due(tx):
            return None
        slurm_link.note(tx, next_cycle_at=tx.now + timedelta(seconds=settings.slurm_poll_s))
    return Cycle(database, commands, settings).run()


def _is_due(tx: Tx) -> bool:
    link = slurm_link.find(tx)
    if link is None or not (link.discover or catalog.load(tx).partitions_of(SLURM)):
        return False
    return not (link.next_cycle_at and tx.now < link.next_cycle_at < tx.now + _LONGEST_PAUSE)


class Cycle:
    def __init__(self, database: Database, commands: Commands, settings: Settings) -> None:
        self._database, self._commands, self._settings = database, commands, settings
        with database.read() as tx:
            self._link: Record = slurm_link.attached(tx)
            self._began = tx.now
        self._problems: list[str] = []
        self._news: dict[str, Any] = {}
        self._window: dict[str, Any] = {}
        """Joins the news once the accounting that was read is on record."""
        self._is_behind = False

    def run(self) -> float:
        with self._noting(slurm_link.SILENT):
            self._follow()
        took_s = (self._database.clock() - self._began).total_seconds()
        poll_s = self._settings.slurm_poll_s
        pause_s = max(poll_s - took_s, min(took_s / _BUSY_SHARE - took_s, 12 * poll_s))
        if "seen_at" not in self._news:
            pause_s = poll_s
        if self._is_behind and not self._problems:
            pause_s = 0
        problem = " ".join(self._problems) or None
        if problem and problem != self._link.problem:
            log.warning("%s", problem)
        with self._database.write() as tx:
            next_at = tx.now + timedelta(seconds=pause_s)
            slurm_link.note(tx, **self._news, problem=problem, next_cycle_at=next_at)
            old = slurm_orders.c.created_at < tx.now - _ORDERS_KEPT
            if "settings_at" in self._news:
                tx.run(delete(slurm_orders).where(old, ~slurm_orders.c.open))
        return pause_s

    def _follow(self) -> None:
        database, commands, link = self._database, self._commands, self._link
        every = timedelta(seconds=SETTINGS_EVERY * self._settings.slurm_poll_s)
        if link.settings_at is None or abs(self._began - link.settings_at) > every:
            settings_sync.from_controller(database, commands)
            with self._noting("Slurm's accounts cannot be read"):
                settings_sync.from_accounting(database, commands)
            self._news["settings_at"] = self._began
        with database.read() as tx:
            config, site = slurm_link.fact(tx, "config"), catalog.load(tx)

        @cache
        def is_followed(listed: str) -> bool:
            managers = (getattr(site.partitions.get(n), "manager", None) for n in listed.split(","))
            return any(each == SLURM or (each is None and link.discover) for each in managers)

        # The accounting first, so that the queue is never the older of the two.
        accounted: list[Sighting] | None = None
        with self._noting("Slurm's accounting does not answer"):
            accounted = self._read_accounting() if asking.has_accounting(config) else []
        began = database.clock()
        is_early = link.seen_at is None and began - link.attached_at < HEAD_START
        nodes = asking.nodes(commands)  # or a job would seem to wait for the room that it has
        queue = [] if self._is_behind and is_early else asking.queue(commands)
        listing = Listing(began, queue, accounted or (), is_followed)
        with database.write() as tx:
            tx.lock(QUEUE_LOCK)
            if began < (slurm_link.attached(tx).seen_at or began) <= tx.now:
                self._news = {}
                return  # another worker has recorded a later listing
            hardware.follow_nodes(tx, nodes)
        with database.read() as tx:
            following.compare(tx, listing)
        changed = (each.listed for each in listing.changed if each.listed)
        listing.holdings = asking.holdings(commands, following.in_need_of_detail(changed))
        following.record(database, listing)
        if accounted is not None:
            self._news |= self._window
        if self._is_behind and is_early:
            return
        with database.write() as tx:
            self._settle(tx, listing, config, is_read=accounted is not None)
        self._news["seen_at"] = began
        if "settings_at" in self._news and len(listing.changed) < _HEAVY:
            with self._noting("Slurm's priorities cannot be read"):
                settings_sync.priorities(database, commands)
        with self._noting("Slurm refused to lend or take back a node"):
            lending.tend(database, commands, queue, nodes)
        with self._noting("Slurm refused a change for an emergency"):
            boosting.tend(database, commands, queue)

    def _read_accounting(self) -> list[Sighting]:
        link, (least_s, first_s, most_s) = self._link, _WINDOWS_S
        start = link.read_from or link.attached_at - timedelta(self._settings.slurm_history_days)
        window_s = link.window_s or first_s
        end: datetime = start + timedelta(seconds=window_s)
        is_behind = end < self._began
        self._news["window_s"] = max(window_s // 2, least_s)  # in case it is too much for Slurm
        found = asking.accounting(self._commands, start, end if is_behind else None)
        self._is_behind = is_behind
        factor = min(_RECORDS_A_WINDOW / (len(found) or 1), 4)
        self._window = {"window_s": min(max(int(window_s * factor), least_s), most_s)}
        self._window |= {"read_from": end - LATE_RECORDS if is_behind else start}
        self._window |= {"is_behind": is_behind}
        return found

    def _settle(self, tx: Tx, listing: Listing, config: dict[str, str], *, is_read: bool) -> None:
        link, is_whole = self._link, is_read and not self._is_behind
        remembered_s = asking.remembered_s(config)
        gap_s = (listing.began - link.seen_at).total_seconds() if link.seen_at else remembered_s
        awaits = following.settle_missing(
            tx, listing, unbroken=gap_s < remembered_s, accounted_for=is_whole
        )
        unlabelled = select(slurm_orders.c.id).where(
            slurm_orders.c.open, slurm_orders.c.sent_at.is_not(None)
        )
        if not is_whole or awaits or tx.run(unlabelled).first():
            return
        if link.read_to is None or abs(self._began - link.read_to) > LATE_RECORDS:
            settled = (link.read_to or self._began) - LATE_RECORDS / 5
            read_from = max(self._news.get("read_from", settled), settled)
            self._news |= {"read_from": min(read_from, self._began), "read_to": self._began}

    @contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except (SlurmError, FormatError) as error:
            self._problems.append(f"{what}: {' '.join(str(error).split())[:500].rstrip('.')}.")
