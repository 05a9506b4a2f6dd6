"""How much GPU time went unused?"""

from collections.abc import Iterator, Sequence
from datetime import date

from app.formats import figures
from app.formats.measures import duration, hours, percent
from app.formats.units import plural
from app.reports import facts, sums
from app.reports.evidence import Evidence, Named, Side, averaging, figure, in_hours, measures
from app.reports.schemas import Behind, Row, Table, Topic
from app.reports.topics.utilisation import is_measurable, left_out
from app.reports.wording import since

_GPU = "gpu_seconds"
_HELD = in_hours(_GPU, "GPU time")
_QUIET = in_hours("quiet_gpu_seconds", "Held by quiet jobs")
_WAIT = averaging("gpu_job_wait_s", "Mean wait of GPU jobs", "seconds", "gpu_jobs")
_IDLE: Named = ("idle", "GPUs idle", "fraction")


def write(seen: Evidence) -> Topic:
    if not (seen.now.capacity.whole.get(_GPU) or seen.now.whole.get(_GPU)):
        findings = ["No GPU is known to have been there in this period."]
        return Topic(key="gpus", findings=findings)
    by_type = _by_type(seen)
    return Topic(
        key="gpus",
        findings=list(_findings(seen, by_type)),
        figures=[
            figure(_IDLE, _idle(seen.now), _idle(seen.before)),
            *(seen.figure(_HELD, "gpu_use"), seen.figure(_WAIT)),
            *([seen.figure(_QUIET, "quiet_gpus")] if "gpu_known" in seen.now.whole else []),
        ],
        trends=seen.trend(_IDLE, _idle),
        tables=[
            by_type,
            seen.table("account", [_HELD, _HELD.earlier(), _QUIET], "gpu_use", having=_GPU),
        ],
        notes=[
            "A GPU is idle while no job holds it. The load on a GPU that is held is on its job's "
            f"page. A quiet job is one that kept under {facts.QUIET_CPU:.0%} of its CPUs busy, "
            "which is a hint that its GPUs had little to do, and no proof."
        ],
    )


def _idle(side: Side, days: Sequence[date] | None = None) -> float | None:
    held = side.utilisation(_GPU, days) if is_measurable(side) else None
    return None if held is None else max(1 - held, 0)


def _findings(seen: Evidence, by_type: Table) -> Iterator[str]:
    whole, had = seen.now.whole, seen.now.capacity
    if (idle := _idle(seen.now)) is None:
        yield f"Jobs held {hours(whole.get(_GPU, 0), 'GPU')}, but how many stood idle is not known."
        yield from left_out(seen)
    else:
        change = since(idle, _idle(seen.before), "fraction")
        yield f"GPUs stood idle {percent(idle)} of the time{change}."
        down = had.out.get(_GPU, 0)
        out = f", of which {figures.compact(down / 3600)} were on nodes out of service"
        yield f"That is {hours(idle * had.whole[_GPU], 'GPU')}{out if down >= 3600 else ''}."
        if len(by_type.rows) > 1:
            most, least = (
                f"{row.name}, at {percent(float(row.values['idle'] or 0))}"
                for row in (by_type.rows[0], by_type.rows[-1])
            )
            yield f"The most idle type was {most}, and the least {least}."
    if (wait_s := _WAIT.of(whole) or 0) >= sums.PROMPT_S:
        yield f"Meanwhile, jobs that asked for GPUs waited {duration(wait_s)} on average."
    if quiet := int(whole.get("quiet", 0)):
        held = hours(whole["quiet_gpu_seconds"], "GPU")
        yield f"{plural(quiet, 'job')} held {held} while hardly using the CPUs."


def _by_type(seen: Evidence) -> Table:
    def idle(side: Side, name: str) -> float | None:
        """Sums by type are of all use, so they serve only where all of it is counted."""
        counted = sums.total(side.held.values()).get(_GPU, 0)
        had = side.capacity.gpu_types.get(name, {}).get(_GPU)
        if not had or side.whole.get(_GPU, 0) > counted + 1:
            return None
        return max(1 - side.by("gpu_type").get(name, {}).get(_GPU, 0) / had, 0)

    rows = [
        Row(
            name=name or "untyped",
            values={
                "idle": part,
                "idle_before": idle(seen.before, name),
                "idle_hours": part * cell[_GPU] / 3600,
                "capacity_hours": cell[_GPU] / 3600,
            },
            jobs=Behind(about="gpu_use", gpu_type=name) if name else None,
        )
        for name, cell in seen.now.capacity.gpu_types.items()
        if (part := idle(seen.now, name)) is not None
    ]
    columns = measures(
        ("idle", "Idle", "fraction"),
        ("idle_before", "Before", "fraction"),
        ("idle_hours", "Idle time", "hours"),
        ("capacity_hours", "Capacity", "hours"),
    )
    rows.sort(key=lambda row: -float(row.values["idle"] or 0))
    return Table(
        key="gpu_type", title="By type", heading="GPU", columns=columns, bar="idle", rows=rows
    )
