"""The site's metrics. All come from the database, so every API process gives the same answer."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import TypeVar, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from app.identity.caller import OPERATOR
from app.inventory import slurm_link
from app.jobs import states, views
from app.jobs.models import attempts, jobs, last_pass
from app.jobs.schemas import JobFilter
from app.platform import counters
from app.platform.blobs import Blobs
from app.platform.database import Tx
from app.platform.outbox import changes
from app.scheduling import occupancy, partitions
from app.scheduling.schemas import NodeFilter, NodeState

Key = TypeVar("Key", bound=str)


class SiteCollector(Collector):
    def __init__(self, tx: Tx, blobs: Blobs) -> None:
        self._tx = tx
        self._blobs = blobs

    def collect(self) -> Iterator[Metric]:
        yield from self._queue()
        yield from self._capacity()
        yield from self._machinery()

    def _queue(self) -> Iterator[Metric]:
        tx = self._tx
        active = views.count_by_state(tx, JobFilter(states=list(states.ACTIVE)))
        by_state = {state: active.get(state, 0) for state in states.ACTIVE}
        yield _labelled("jobs", "Jobs that have not ended.", "state", by_state)
        yield _counter("jobs_submitted", "Jobs ever submitted.", counters.current(tx, "job"))
        yield _counter("attempts", "Times that a job was placed.", counters.current(tx, "attempt"))
        yield _counter("attempts_lost", "Attempts lost to a node.", counters.current(tx, "lost"))
        oldest = select(jobs.c.submitted_at).where(jobs.c.state == "pending").order_by(jobs.c.id)
        since = tx.run(oldest.limit(1)).scalar()
        yield _gauge("oldest_pending_job_age_seconds", "0 when none waits.", self._age_s(since))
        unheard = select(func.min(attempts.c.assigned_at)).where(
            attempts.c.unsettled,
            attempts.c.live,
            attempts.c.charged_until.is_(None),
            attempts.c.started_at.is_(None),
        )
        since = tx.run(unheard).scalar()
        yield _gauge("oldest_starting_job_age_seconds", "Since it was placed.", self._age_s(since))

    def _capacity(self) -> Iterator[Metric]:
        counts = occupancy.count_by_state(self._tx, NodeFilter())
        by_state = {state: counts.get(state, 0) for state in get_args(NodeState)}
        del by_state["retired"]
        yield _labelled("nodes", "Nodes in the inventory.", "state", by_state)
        every = partitions.list_partitions(self._tx, OPERATOR)
        for name, meaning, values in (
            ("cpus", "CPUs in it.", [each.cpus for each in every]),
            ("allocated_cpus", "CPUs that jobs hold.", [each.allocated_cpus for each in every]),
            ("gpus", "GPUs in it.", [sum(each.gpus.values()) for each in every]),
            ("allocated_gpus", "GPUs held.", [sum(each.allocated_gpus.values()) for each in every]),
            ("waiting_jobs", "Jobs pending in it.", [each.jobs_waiting for each in every]),
        ):
            by_name = {each.name: value for each, value in zip(every, values, strict=True)}
            yield _labelled(f"partition_{name}", meaning, "partition", by_name)

    def _machinery(self) -> Iterator[Metric]:
        tx = self._tx
        last = tx.run(select(last_pass.c.number, last_pass.c.at, last_pass.c.duration_s)).first()
        number, at, duration_s = last or (0, None, 0)
        yield _counter("scheduler_passes", "Passes of the scheduler.", number)
        age_s = self._age_s(at) if at else float("inf")
        yield _gauge("scheduler_last_pass_age_seconds", "Since the latest pass.", age_s)
        yield _gauge("scheduler_last_pass_duration_seconds", "Of the latest pass.", duration_s)
        backlog = tx.run(select(func.count()).select_from(changes)).scalar_one()
        yield _gauge("scheduler_backlog_changes", "Changes that no pass has seen.", backlog)
        owed = select(func.min(attempts.c.ended_at)).where(attempts.c.unsettled, ~attempts.c.live)
        lag_s = self._age_s(tx.run(owed).scalar())
        yield _gauge("ledger_lag_seconds", "Since the oldest end that is not charged.", lag_s)
        link = slurm_link.find(tx)
        age_s = self._age_s(link.seen_at or link.attached_at) if link else 0
        yield _gauge("slurm_age_seconds", "Since Slurm's queue was read. 0 with no Slurm.", age_s)
        yield _gauge("data_free_bytes", "Room left in the data folder.", self._blobs.free_bytes())

    def _age_s(self, moment: datetime | None) -> float:
        return max((self._tx.now - moment).total_seconds(), 0) if moment else 0


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"fairgate_{name}", meaning, value)


def _counter(name: str, meaning: str, value: float) -> Metric:
    return CounterMetricFamily(f"fairgate_{name}", meaning, value)


def _labelled(name: str, meaning: str, label: str, values: Mapping[Key, float]) -> Metric:
    family = GaugeMetricFamily(f"fairgate_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
