"""The storage task, which reads each appliance that is due. Any number of workers may run it."""

import logging
from datetime import date, timedelta

from sqlalchemy import bindparam, select, update

from app.formats.units import plural
from app.inventory import site
from app.platform.database import Database, Record
from app.platform.errors import Refusal
from app.platform.secrets import MissingSecret, read_secret
from app.storage import changes, readings
from app.storage.models import storage_tiers

EVERY = timedelta(hours=1)
RETRY = timedelta(minutes=10)
"""After a failure, or the death of the worker that had claimed the poll."""

log = logging.getLogger(__name__)

_t = storage_tiers.c
_DUE = select(_t.id).where(_t.next_poll_at <= bindparam("now"))


def run(database: Database) -> None:
    with database.read() as tx:
        due = tx.run(_DUE, {"now": tx.now}).scalars().all()
    for tier_id in due:
        with database.write() as tx:
            claim = update(storage_tiers).where(_t.id == tier_id, _t.next_poll_at <= tx.now)
            tier = tx.run(claim.values(next_poll_at=tx.now + RETRY).returning(*_t)).first()
        if tier:
            _poll(database, tier)


def _poll(database: Database, tier: Record) -> None:
    from app.storage import vast_api  # httpx is slow to load, and most sites never need it

    # If an admin changed the tier meanwhile, or asked again, the outcome is not its news.
    outcome = update(storage_tiers).where(_t.id == tier.id, _t.next_poll_at == tier.next_poll_at)
    try:
        token = read_secret(tier.vast_secret)
        report = vast_api.read_quotas(tier.vast_url, token, tier.vast_ca_file)
        with database.write() as tx:
            changes.lock(tx)
            today = site.today(tx)
            sizes: dict[tuple[str, date], int] = {}
            for row in report.rows:
                if sizes.setdefault((row.name, today), row.used_bytes) != row.used_bytes:
                    report.rejected.append((row.line, f"An earlier quota is for {row.name} too."))
            problem = _problem(report.rejected)
            failed = {"poll_error": problem, "poll_failed_at": tx.now if problem else None}
            if tx.run(
                outcome.values(polled_at=tx.now, next_poll_at=tx.now + EVERY, **failed)
            ).rowcount:
                readings.record(tx, tier.name, sizes, "vast")
    except (vast_api.Unreadable, MissingSecret, Refusal) as error:
        log.warning("Cannot read the quotas of %s: %s", tier.name, error)
        with database.write() as tx:
            tx.run(outcome.values(poll_error=str(error), poll_failed_at=tx.now))


def _problem(rejected: list[tuple[int, str]]) -> str | None:
    if not rejected:
        return None
    place, cause = min(rejected)
    return f"{plural(len(rejected), 'quota')} left out. Number {place}: {cause}"
