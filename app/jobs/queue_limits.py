"""Limits on how many jobs may be queued. Callers hold the submit lock."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, func, select

from app.engine.model import Owner
from app.formats import units
from app.identity import standing
from app.identity.models import accounts, users
from app.jobs import lookup, states
from app.jobs.admission import Admitted
from app.jobs.models import jobs
from app.platform.bulk import among
from app.platform.database import Tx
from app.platform.errors import Invalid
from app.policy import presets
from app.policy.schemas import Limit

SUBMIT_LOCK = "submit"


class QueueLimits:
    """Counts what it has let in, so one serves a whole batch."""

    def __init__(self, tx: Tx, but_for: Collection[int] = ()) -> None:
        """`but_for` are jobs that are about to be let in again."""
        self._tx, self._but_for = tx, but_for
        self._counts: dict[tuple[str, str], int] = {}

    def let_in(self, admitted: Admitted, count: int) -> Invalid | None:
        owner, touched = admitted.owner, set()
        for limit in admitted.queue_limits:
            rule = presets.limit_of(limit)
            key, most = (rule.scope, rule.subject(owner)), limit.queued_jobs or 0
            if key not in self._counts:
                self._counts[key] = self._queued(limit, owner)
            if (room := most - self._counts[key]) < count:
                fix = f"Submit at most {room:,} now" if room > 0 else "Wait for some to end"
                return Invalid(
                    f"The limit is {units.plural(most, 'queued job')}{rule.scope}, and the queue "
                    f"has {self._counts[key]:,} of them. {fix}, or cancel some."
                )
            touched.add(key)
        for key in touched:
            self._counts[key] += count
        return None

    def _queued(self, limit: Limit, owner: Owner) -> int:
        where: list[ColumnElement[bool]] = [jobs.c.state.in_(states.ACTIVE), ~among(jobs.c.id)]
        if user := owner.user if limit.each == "user" else limit.user:
            where.append(jobs.c.user_id.in_(select(users.c.id).where(users.c.name == user)))
        names = [owner.account] if limit.each == "account" else []
        if limit.account and not names:
            every = standing.load(self._tx).values()
            names = [each.name for each in every if each.is_in(frozenset([limit.account]))]
        if names:
            ids = select(accounts.c.id).where(accounts.c.name.in_(names))
            where.append(jobs.c.account_id.in_(ids))
        if limit.partition:
            where.append(lookup.in_partition(limit.partition))
        if limit.qos:
            where.append(jobs.c.qos == limit.qos)
        query = select(func.count()).select_from(jobs).where(*where)
        count: int = self._tx.run_among(query, self._but_for).scalar_one()
        return count
