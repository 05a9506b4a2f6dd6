"""Limits on how many jobs may be queued. Callers hold the submit lock."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, func, select

from app.engine import rules
from app.engine.model import Owner
from app.formats import units
from app.identity import standing
from app.identity.models import accounts, users
from app.jobs import lookup, states
from app.jobs.admission import Admitted
from app.jobs.models import jobs
from app.platform.database import Tx
from app.platform.errors import Invalid
from app.policy import presets
from app.policy.schemas import Limit

SUBMIT_LOCK = "submit"


class QueueLimits:
    """Counts what it has let in, so one serves a whole batch."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._counts: dict[tuple[str, str], int] = {}

    def let_in(
        self, admitted: Admitted, count: int, was: tuple[Owner, Sequence[str]] | None = None
    ) -> Invalid | None:
        """`was` is for jobs that are queued already: a limit that counts them has no say."""
        owner, touched = admitted.owner, set()
        for limit in admitted.queue_limits:
            rule = presets.limit_of(limit)
            if was and self._covers(rule, *was) and rule.subject(was[0]) == rule.subject(owner):
                continue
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

    def _covers(self, rule: rules.Limit, owner: Owner, partitions: Sequence[str]) -> bool:
        account = standing.load(self._tx)[owner.account]
        return any(rule.covers(owner, account, name) for name in partitions)

    def _queued(self, limit: Limit, owner: Owner) -> int:
        where: list[ColumnElement[bool]] = [jobs.c.state.in_(states.ACTIVE)]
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
        count: int = self._tx.run(query).scalar_one()
        return count
