"""What a report knows of one job, as SQL. A figure and the list of jobs behind it share these."""

from typing import Any

from sqlalchemy import ColumnElement, Float, and_, case, cast, func, or_, select

from app.jobs.models import allocations, attempts, jobs
from app.platform.arithmetic import Seconds

SIZES = {
    "cpus-1": "1 CPU",
    "cpus-8": "2 to 8 CPUs",
    "cpus-32": "9 to 32 CPUs",
    "cpus-128": "33 to 128 CPUs",
    "cpus-more": "over 128 CPUs",
    "gpus-1": "1 GPU",
    "gpus-4": "2 to 4 GPUs",
    "gpus-more": "over 4 GPUs",
}
BANDS = (0.1, 0.25, 0.5, 0.9)
"""Between the five bands of what a job used, as a part of what it asked for."""
QUIET_CPU = 0.05


def _part(part: ColumnElement[Any], whole: ColumnElement[Any]) -> ColumnElement[Any]:
    return cast(part, Float) / func.nullif(cast(whole, Float), 0, type_=Float)


_last, _other = attempts.c, attempts.alias("other").c
WITH_LAST_RUN = jobs.outerjoin(attempts, _last.id == jobs.c.attempt_id)


def _over_runs(amount: ColumnElement[Any], *where: ColumnElement[bool]) -> ColumnElement[Any]:
    query = select(amount).where(_other.job_id == jobs.c.id, *where)
    return query.correlate(jobs).scalar_subquery()


def _on_first_node(name: str, otherwise: ColumnElement[Any]) -> ColumnElement[Any]:
    """An agent measures a job on its first node alone."""
    first = select(allocations.c[name]).filter_by(attempt_id=_last.id, position=0)
    return func.coalesce(first.correlate(attempts).scalar_subquery(), otherwise)


_again = jobs.c.attempt_count > 1
_could_start = case(
    (jobs.c.not_before > jobs.c.eligible_at, jobs.c.not_before), else_=jobs.c.eligible_at
)
_first_start = _over_runs(func.min(_other.started_at), _other.started_at >= jobs.c.eligible_at)
_completed = jobs.c.state == "completed"
_preempted = _other.outcome == "preempted"
_maybe_preempted = or_(_again, _last.outcome == "preempted")
_unsaved_s = Seconds(func.coalesce(_other.checkpoint_at, _other.started_at), _other.ended_at)

cpus = _part(_last.millicpus, cast(1000, Float))
size = case(
    *((_last.gpus > most, key) for most, key in ((4, "gpus-more"), (1, "gpus-4"), (0, "gpus-1"))),
    *((_last.millicpus <= most * 1000, f"cpus-{most}") for most in (1, 8, 32, 128)),
    (_last.millicpus > 0, "cpus-more"),
)
wait_s = Seconds(_could_start, case((_again, _first_start), else_=jobs.c.started_at))
run_s = Seconds(_last.started_at, _last.ended_at)
time_used = case((_completed, _part(run_s, jobs.c.time_limit_s)))
memory_used = case(
    (
        and_(_completed, _last.peak_memory_mb.is_not(None)),
        _part(
            _last.peak_memory_mb,
            _on_first_node("memory_mb", _part(_last.memory_mb, func.coalesce(_last.node_count, 1))),
        ),
    )
)
cpu_used = case(
    (
        _last.used_millicpus.is_not(None),
        _part(_last.used_millicpus, _on_first_node("millicpus", _last.millicpus)),
    )
)
late_s = case((~_again, Seconds(jobs.c.first_estimate, jobs.c.started_at)))
preemptions = case((_maybe_preempted, _over_runs(func.count(), _preempted)), else_=0)
lost_cpu_s = case(
    (_maybe_preempted, _over_runs(func.sum(_unsaved_s * _other.millicpus * 0.001), _preempted))
)
