"""Frees a slot twice a second, and finds how soon each was filled again."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

from sqlalchemy import func, select

from app.jobs.models import allocations, attempts, job_events, jobs
from benchmarks.scale.layout import LONGEST_S
from benchmarks.scale.site import LargeSite
from tests.support.waiting import until

_EVERY_S = 0.5
_HELD = allocations.join(attempts)
# Nodes that only long jobs hold, for which backfill has booked nothing: it may rightly keep a slot
# on a booked node empty. Each is used once, so that a start there can be told from all others.
_VICTIMS = (
    select(allocations.c.node_id, func.min(jobs.c.label))
    .select_from(_HELD.join(jobs, jobs.c.id == attempts.c.job_id))
    .where(allocations.c.live)
    .group_by(allocations.c.node_id)
    .having(func.min(jobs.c.time_limit_s) > LONGEST_S // 2)
    .order_by(allocations.c.node_id.desc())
)


class Refills:
    def __init__(self, site: LargeSite) -> None:
        self._site = site
        with site.database.read() as tx:
            self._victims = iter(tx.run(_VICTIMS).all())

    @contextmanager
    def going_on(self) -> Iterator[list[float]]:
        """At its end, the list has the seconds from just before each job's cancel was sent until
        the server had the report that another job was running on that node."""
        sent: dict[int, datetime] = {}
        delays_s: list[float] = []
        over = threading.Event()

        def cancel() -> None:
            while not over.wait(_EVERY_S) and (victim := next(self._victims, None)):
                sent[victim[0]] = datetime.now(UTC)
                self._site.admin.post(f"/jobs/{victim[1]}/cancel")

        with ThreadPoolExecutor(1) as pool:
            cancelling = pool.submit(cancel)
            try:
                yield delays_s
            finally:
                over.set()
            cancelling.result()
        until(lambda: len(self._starts(sent)) == len(sent), "every freed slot to be filled", 60)
        delays_s += [(at - sent[node]).total_seconds() for node, at in self._starts(sent).items()]

    def _starts(self, sent: dict[int, datetime]) -> dict[int, datetime]:
        query = (
            select(allocations.c.node_id, attempts.c.assigned_at, job_events.c.at)
            .select_from(_HELD.join(job_events, job_events.c.job_id == attempts.c.job_id))
            .where(allocations.c.live, allocations.c.node_id.in_(sent))
            .where(job_events.c.state == "running")
        )
        with self._site.database.read() as tx:
            return {node: at for node, placed, at in tx.run(query) if placed > sent[node]}
