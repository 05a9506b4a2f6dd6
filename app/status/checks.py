"""How each part of the system stands, from the tables alone: no check calls another host."""

from collections.abc import Iterator
from datetime import datetime

from sqlalchemy import func, select, text

from app.directory import health as directory
from app.formats import hostlist, units
from app.formats.sizes import human_size
from app.identity.caller import Caller
from app.inventory.models import nodes
from app.jobs.models import attempts, last_pass
from app.notifications import health as notifications
from app.platform.blobs import Blobs
from app.platform.database import Tx
from app.platform.health import Health
from app.platform.outbox import changes
from app.platform.settings import Settings
from app.slurm import views as slurm
from app.status import pulses
from app.status.schemas import Check, Status
from app.storage import task as storage_task
from app.storage.models import storage_tiers

LOW_DISK_BYTES = 10**9
_SILENT_PASS_S = 30
_LEDGER_LAG_S = 120
_SILENT_S = 3 * pulses.EVERY_S
_SILENT_BULK_S = 180
"""An idle site calls this queue only once a minute."""
_QUEUES = {
    "io": "no usage is charged, no node is switched and no notice is sent",
    "schedule": "no job starts",
    "bulk": "imports, trials and reports wait",
    "slurm": "Slurm is neither read nor told anything",
}


def report(tx: Tx, caller: Caller, settings: Settings, blobs: Blobs) -> Status:
    attached = slurm.freshness(tx)
    integrations = [*_appliances(tx), *directory.report(tx), *notifications.report(tx)]
    if attached.attached:
        well = f"Its queue is read for {units.plural(len(attached.partitions), 'partition')}."
        said, ok = attached.problem or well, attached.problem is None
        integrations.insert(0, Health(name="Slurm", ok=ok, message=said, at=attached.seen_at))
    queues = [
        name for name in _QUEUES if name != "slurm" or attached.partitions or attached.discover
    ]
    groups = {
        "core": [_scheduler(tx), _agents(tx), _ledger(tx), _database(tx), _folder(blobs)],
        "workers": [*_workers(tx, queues, embedded=settings.embedded)],
        "integrations": integrations,
    }
    hidden = {} if caller.is_admin else {"message": None, "at": None}
    checks = [
        Check.model_validate({"group": group, **dict(each), **hidden})
        for group, found in groups.items()
        for each in found
    ]
    return Status(ok=all(each.ok for each in checks), checks=checks)


def _is_within(tx: Tx, at: datetime | None, seconds: float) -> bool:
    return at is not None and (tx.now - at).total_seconds() <= seconds


def _scheduler(tx: Tx) -> Health:
    at, duration_s = tx.run(select(*last_pass.c["at", "duration_s"])).first() or (None, 0)
    backlog = units.plural(tx.run(select(func.count()).select_from(changes)).scalar_one(), "change")
    if ok := _is_within(tx, at, _SILENT_PASS_S):
        said = f"Its last pass took {duration_s * 1000:,.0f} ms, and it has {backlog} to see."
    else:
        said = "It makes no passes, so no job starts. See to beat and the schedule worker."
    return Health(name="Scheduler", ok=ok, message=said, at=at)


def _agents(tx: Tx) -> Health:
    """A drained node may well be off, and one that is switching is meant to be."""
    wanted = (nodes.c.service == "active", nodes.c.held_as.is_(None), nodes.c.slurm_state.is_(None))
    up = tx.run(select(func.count()).where(*wanted, nodes.c.online)).scalar_one()
    down = tx.run(select(nodes.c.name, nodes.c.agent_id).where(*wanted, ~nodes.c.online)).all()
    said = [f"Agents report {units.plural(up, 'node')} up."]
    if silent := [row.name for row in down if row.agent_id]:
        said.append(
            f"Nothing is heard of {hostlist.fold(silent)[:200]}. Start fairgate-agent there and "
            "read its log, or drain what is meant to be off."
        )
    if bare := [row.name for row in down if not row.agent_id]:
        said.append(f"No agent is enrolled for {hostlist.fold(bare)[:200]}. Enrol one.")
    return Health(name="Agents", ok=not down, message=" ".join(said))


def _ledger(tx: Tx) -> Health:
    owed = select(func.min(attempts.c.ended_at)).where(attempts.c.unsettled, ~attempts.c.live)
    oldest = tx.run(owed).scalar()
    if oldest is None:
        return Health(name="Ledger", ok=True, message="Every job that has ended is charged.")
    lag_s = max((tx.now - oldest).total_seconds(), 0)
    said = f"It is {units.human_duration(lag_s)} behind."
    if not (ok := lag_s <= _LEDGER_LAG_S):
        said += " Nothing is lost. Read the io worker's log."
    return Health(name="Ledger", ok=ok, message=said)


def _database(tx: Tx) -> Health:
    """While it does not answer there is no report at all, and `/readyz` says so."""
    kind, query = "PostgreSQL", "SELECT pg_database_size(current_database())"
    if tx.on_sqlite:
        kind, query = (
            "SQLite",
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
        )
    size = units.human_memory(max(tx.run(text(query)).scalar_one() >> 20, 1))
    return Health(name="Database", ok=True, message=f"{kind} answers, and holds {size}.")


def _folder(blobs: Blobs) -> Health:
    try:
        blobs.check_writable()
        free = blobs.free_bytes()
    except OSError as error:
        said = f"Cannot write in {blobs.root}: {error.strerror}. Check its mount and its owner."
        return Health(name="Data folder", ok=False, message=said)
    said = f"{blobs.root.parent} has {human_size(free)} free."
    if not (ok := free >= LOW_DISK_BYTES):
        said += " Make room, or jobs' output will stay on their nodes."
    return Health(name="Data folder", ok=ok, message=said)


def _workers(tx: Tx, queues: list[str], *, embedded: bool) -> Iterator[Health]:
    """Beat calls the io worker, which calls the others. So silence spreads in that order."""
    seen = pulses.latest(tx)
    cause = None
    for name in (pulses.BEAT, *queues):
        is_beat = name == pulses.BEAT
        ok = _is_within(tx, seen.get(name), _SILENT_BULK_S if name == "bulk" else _SILENT_S)
        if ok:
            said = "It calls for a sweep every few seconds." if is_beat else "It takes tasks."
        elif cause:
            said = f"It is not heard from, but nothing calls it while {cause} is silent."
        else:
            loss = "work that only time calls for is not done" if is_beat else _QUEUES[name]
            command = "celery -A workers " + ("beat" if is_beat else f"worker -Q {name}")
            fix = "Restart fairgate up" if embedded else f"Check Redis, and start {command}"
            said = f"It is not heard from, so {loss}. {fix}."
        if not ok and name in (pulses.BEAT, "io"):
            cause = cause or ("beat" if is_beat else "the io worker")
        title = "Beat" if is_beat else f"Worker for {name}"
        yield Health(name=title, ok=ok, message=said, at=seen.get(name))


def _appliances(tx: Tx) -> Iterator[Health]:
    polled = select(storage_tiers).where(storage_tiers.c.vast_url.is_not(None))
    for tier in tx.run(polled.order_by(storage_tiers.c.name)):
        due = tier.next_poll_at
        problem = tier.poll_error and f"{tier.poll_error.rstrip('.')}. See the tier's page."
        if due and tx.now - due > storage_task.RETRY:
            problem = "Its reading is overdue. See to the io worker."
        well = "Its quotas are read every hour." if tier.polled_at else "It is about to be read."
        name = f"VAST for {tier.name}"
        yield Health(name=name, ok=not problem, message=problem or well, at=tier.polled_at)
