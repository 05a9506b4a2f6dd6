"""Reads every job's events as one series, in which a reader can keep its place by id."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel, ConfigDict
from sqlalchemy import Table, bindparam, func, select, text

from app.identity.models import accounts, users
from app.jobs import lookup
from app.jobs.models import job_events, jobs
from app.jobs.states import State
from app.platform.database import Record, Tx
from app.platform.errors import NotFound

_EVENTS = (
    select(
        job_events,
        *jobs.c["label", "name", "submission_id", "array_index"],
        users.c.name.label("user"),
        accounts.c.name.label("account"),
    )
    .join(jobs, jobs.c.id == job_events.c.job_id)
    .join(users, users.c.id == jobs.c.user_id)
    .join(accounts, accounts.c.id == jobs.c.account_id)
    .where(job_events.c.id > bindparam("after"), job_events.c.id <= bindparam("through"))
    .order_by(job_events.c.id)
)
_IDS = (
    select(job_events.c.id)
    .where(job_events.c.id > bindparam("after"))
    .order_by(job_events.c.id)
    .limit(bindparam("most"))
)
_LATEST = select(func.max(job_events.c.id))
# An INSERT takes this lock before it draws an id, and keeps it until its commit can be seen.
_WRITERS = text(
    "SELECT virtualtransaction FROM pg_locks WHERE mode = 'RowExclusiveLock' "
    "AND relation = 'job_events'::regclass "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


class JobNews(BaseModel):
    """A change of a job's state, or a note in its history, which repeats the state."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    id: int
    """The event's own. Ids rise, and may skip."""
    at: datetime
    job_id: int
    label: str
    array_id: int | None
    name: str
    user: str
    account: str
    state: State
    """The job's state after the event."""
    message: str | None
    earlier_removed_at: datetime | None = None
    """When the job's events before this one were removed, because their days were up."""


@dataclass(frozen=True, slots=True)
class Interest:
    """Which events a reader wants. What is left out does not matter to it."""

    user: str | None = None
    account: str | None = None
    job_id: int | None = None
    array_id: int | None = None
    states: Collection[State] = ()

    def covers(self, event: JobNews) -> bool:
        return (
            self.job_id in (None, event.job_id)
            and self.array_id in (None, event.array_id)
            and self.user in (None, event.user)
            and self.account in (None, event.account)
            and (not self.states or event.state in self.states)
        )


def interest_in(
    tx: Tx, user: str | None, account: str | None, job: str | None, states: Collection[State]
) -> Interest:
    """Refuses a name that nothing has, for which a stream would only stay silent."""
    _require(tx, users, "user", user)
    _require(tx, accounts, "account", account)
    if job is None:
        return Interest(user, account, states=states)
    found = lookup.find(tx, job)
    if lookup.means_whole_array(found, job):
        return Interest(user, account, array_id=found.id, states=states)
    return Interest(user, account, job_id=found.id, states=states)


def latest(tx: Tx) -> int:
    return tx.run(_LATEST).scalar() or 0


def between(tx: Tx, after: int, through: int, wanted: Interest | None = None) -> list[JobNews]:
    query = _EVENTS
    if wanted:
        for column, value in (
            (users.c.name, wanted.user),
            (accounts.c.name, wanted.account),
            (jobs.c.id, wanted.job_id),
            (jobs.c.submission_id, wanted.array_id),
        ):
            query = query if value is None else query.where(column == value)
        query = query.where(job_events.c.state.in_(wanted.states)) if wanted.states else query
    return [_news_of(row) for row in tx.run(query, {"after": after, "through": through})]


class Horizon:
    """The id up to which no event can still appear.

    PostgreSQL hands out ids before commits, so a gap is either a transaction that is still open or
    one that rolled back. Nothing past a gap is read until it fills, or until every transaction
    that was writing events when it was seen has ended.
    """

    def __init__(self) -> None:
        self.id: int | None = None
        self._final = -1
        """Gaps up to here will never fill."""
        self._doubted: tuple[int, set[str]] | None = None

    def advance(self, tx: Tx, most: int) -> bool:
        """Moves on by up to `most` events. Returns whether to look again at once.

        Each call needs a snapshot of its own.
        """
        if tx.on_sqlite:  # its one writer commits in order
            self._final = latest(tx)
        if self.id is None:
            if self._final < 0:
                return self._settle(tx)
            self.id = self._final
        ids = tx.run(_IDS, {"after": self.id, "most": most}).scalars().all()
        for each in ids:
            if each - 1 > max(self.id, self._final):
                return self._settle(tx)
            self.id = each
        return len(ids) == most

    def _settle(self, tx: Tx) -> bool:
        """What this learns holds only for later snapshots: a writer may have just committed."""
        newest = latest(tx)
        writers = set(tx.run(_WRITERS).scalars())
        if self._doubted is None or self._doubted[0] <= (self.id or -1):
            self._doubted = (newest, writers)
        through, suspects = self._doubted
        if suspects & writers:
            return False
        self._final, self._doubted = through, None
        return True


def _require(tx: Tx, table: Table, kind: str, name: str | None) -> None:
    if name is not None and not tx.run(select(table.c.id).where(table.c.name == name)).first():
        raise NotFound(f"There is no {kind} {name[:40]}.", field=kind)


def _news_of(row: Record) -> JobNews:
    array_id = None if row.array_index is None else row.submission_id
    return JobNews(**row._mapping, array_id=array_id)
