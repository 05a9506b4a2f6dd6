"""Reads what changes seldom in Slurm: its settings, partitions, accounts and scores."""

from pydantic import ValidationError
from sqlalchemy import select

from app.formats.slurm_conf import Line
from app.inventory import catalog, slurm_link
from app.inventory.nodes import QUEUE_LOCK
from app.inventory.slurm_link import SLURM
from app.jobs.slurm_models import slurm_jobs
from app.platform.database import Database, Tx
from app.platform.errors import Refusal
from app.platform.schemas import invalid
from app.platform.wakeups import CHARGE
from app.site.from_slurm.draft import Entry
from app.slurm import asking, checks, hardware, marks, people, terms
from app.slurm.commands import Commands, SlurmError
from app.slurm.schemas import Finding

_KEPT = (
    *("clustername", "slurm_version", "accountingstorage", "priority", "fairshare", "privatedata"),
    *("schedulertype", "minjobage", "defmempercpu", "slurmuser", "grestypes"),
)
_RESERVED = ("StartTime", "EndTime", "Nodes")


def from_controller(database: Database, commands: Commands) -> None:
    config = {k: v for k, v in asking.config(commands).items() if k.startswith(_KEPT)}
    config.pop("accountingstoragepass", None)
    partitions = asking.partitions(commands)
    reservations = {
        name: {key: row.get(key) for key in _RESERVED}
        for name, row in asking.reservations(commands).items()
        if name.startswith(marks.RESERVATION_PREFIX)
    }
    with database.write() as tx:
        _lock(tx)
        hardware.follow_partitions(tx, partitions, config, all_=slurm_link.attached(tx).discover)
        slurm_link.record_fact(tx, "config", config)
        slurm_link.record_fact(tx, "partitions", [[e.name, e.values] for e in partitions])
        slurm_link.record_fact(tx, "reservations", reservations)


def from_accounting(database: Database, commands: Commands) -> None:
    with database.read() as tx:
        config = slurm_link.fact(tx, "config")
    books, shares = terms.Books(), []
    if asking.has_accounting(config):
        books = terms.Books(
            asking.associations(commands, config["clustername"]),
            *(ask(commands) for ask in (asking.accounts, asking.users, asking.qos)),
        )
        shares = asking.shares(commands) if asking.has_priorities(config) else []
        config = config | {"dbdprivatedata": asking.private_in_accounting(commands)}
    with database.write() as tx:
        _lock(tx)
        listed = dict(slurm_link.fact(tx, "partitions"))
        lines = [Line(0, "partitionname", *each) for each in listed.items()]
        try:
            now = terms.of_slurm(tx, config, lines, books)
        except ValidationError as error:
            raise SlurmError(invalid(error.errors()).message) from None
        slurm_link.record_fact(tx, "terms", now)
        link = slurm_link.attached(tx)
        findings = [
            *checks.of_settings(config, commands.user, books.users, link.allow),
            *checks.of_partitions(catalog.load(tx).partitions, listed, all_=link.discover),
            *checks.of_names(now["users"]),
            *_merge(tx, now),
        ]
        slurm_link.record_fact(tx, "findings", [each.model_dump() for each in findings])
        names = people.user_names(tx, {each.user for each in shares if each.user})
        rows = [list(each._replace(user=names.get(each.user, ""))) for each in shares]
        slurm_link.record_fact(tx, "shares", rows)
        tx.wake(CHARGE)


def priorities(database: Database, commands: Commands) -> None:
    """What each waiting job's priority is made of."""
    waiting = select(*slurm_jobs.c["id", "raw_id", "terms"]).where(
        slurm_jobs.c.watched, slurm_jobs.c.priority > 0
    )
    with database.read() as tx:
        rows = tx.run(waiting).all() if asking.has_priorities(slurm_link.fact(tx, "config")) else []
    points = asking.priorities(commands) if rows else {}
    changes = {
        row.id: {"terms": points[row.raw_id]}
        for row in rows
        if points.get(row.raw_id, row.terms) != row.terms
    }
    if changes:
        with database.write() as tx:
            tx.lock(QUEUE_LOCK)
            tx.update_all(slurm_jobs, changes)


def _merge(tx: Tx, now: Entry) -> list[Finding]:
    if (before := slurm_link.fact(tx, "followed")) == now:
        return []
    try:
        with tx.savepoint():
            terms.merge(tx, before, now)
    except (Refusal, ValidationError) as error:
        cause = error if isinstance(error, Refusal) else invalid(error.errors())
        said = f"Slurm's accounts and rules do not fit the site's: {cause.message}"
        return [Finding(ok=False, subject="Accounts", message=said, fix="Change one or the other.")]
    slurm_link.record_fact(tx, "followed", now)
    return []


def _lock(tx: Tx) -> None:
    tx.lock(QUEUE_LOCK)
    tx.lock(SLURM)
