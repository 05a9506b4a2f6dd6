"""The request that would run a job again, as it was or with more of what it ran out of."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any, cast

from pydantic import BaseModel
from sqlalchemy import select

from app.formats import units
from app.formats.arrays import ArraySpec
from app.formats.options import Options
from app.formats.script import merge
from app.formats.windows_scripts import implied_interpreter
from app.identity.caller import Caller
from app.inventory import catalog
from app.jobs import handover, holdings, lookup, reading, sizing, use
from app.jobs.models import OWN_SOURCE, jobs, submissions
from app.jobs.schemas import JobNeeds, JobOptions, JobRequest
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Forbidden, Refusal
from app.platform.schemas import Input, example
from app.software import site_entries

CORRECTABLE = ("timeout", "out_of_memory")

_OF_ITS_MOMENT = {"dependency", "begin", "deadline", "hold"}
_NOT_IN_OPTIONS = {*JobRequest.model_fields} - {*JobNeeds.model_fields, "interpreter"} | {"comment"}


class Again(BaseModel):
    request: JobRequest
    """For `POST /jobs`. It has a field only where the script does not say the same."""
    corrected: bool = False
    notes: list[str] = []
    """What was corrected, or why it could not be."""


class RunAgain(Input):
    corrected: bool = False
    """After a time-out or memory failure, ask for more. Refused if no more can be had."""

    model_config = example(corrected=True)


def to_submit(tx: Tx, caller: Caller, reference: str, asked: RunAgain) -> JobRequest:
    found = prepare(tx, caller, reference, corrected=asked.corrected)
    if asked.corrected and not found.corrected:
        nothing = f"Job {reference} ran out of neither time nor memory, so nothing is corrected."
        raise Conflict(" ".join(found.notes) or nothing, field="corrected")
    return found.request


def prepare(tx: Tx, caller: Caller, reference: str, *, corrected: bool = False) -> Again:
    """An array's id stands for all of its tasks or, if corrected, for those that ran out."""
    job = lookup.find(tx, reference)
    if caller.id != job.user_id:
        raise Forbidden("Only its owner may run a job again, since it would run as whoever asks.")
    submission = tx.run(select(submissions).where(submissions.c.id == job.submission_id)).first()
    if submission is None or submission.script is None:
        raise Conflict(f"Job {job.label} came without its script, so it cannot be run again.")
    whole = job.array_index is not None and lookup.means_whole_array(job, reference)
    its = jobs.c.submission_id == job.id if whole else jobs.c.id == job.id
    ran_out = select(jobs).where(its, jobs.c.state.in_(CORRECTABLE)).order_by(jobs.c.id)
    short = tx.run(ran_out).all() if corrected else []
    job = short[0] if short else job
    fields = _as_asked(tx, job, submission)
    if job.array_index is not None and (short or not whole):
        indexes = tuple(sorted(task.array_index for task in short or [job]))
        fields["array"] = str(ArraySpec(indexes, submission.throttle if whole else None))
    again = Again(request=_request(fields))
    for state, correct in (("timeout", _more_time), ("out_of_memory", _more_memory)):
        if tasks := [task for task in short if task.state == state]:
            correct(tx, caller, again, tasks)
    return again


def has_script(tx: Tx, job_id: int) -> bool:
    query = select(submissions.c.id).join(jobs, jobs.c.submission_id == submissions.c.id)
    return bool(tx.run(query.where(jobs.c.id == job_id, submissions.c.script.is_not(None))).first())


def overridden(request: JobRequest, changes: dict[str, Any]) -> JobRequest:
    """Another way of asking for the same thing gives way."""
    given = request.model_dump(exclude_unset=True)
    return JobRequest.model_validate(merge(cast(Options, given), cast(Options, changes)))


def _as_asked(tx: Tx, job: Record, submission: Record) -> dict[str, Any]:
    stored = lookup.request_of(tx, job) or submission
    resolved = stored.resolved
    fields = {name: resolved[name] for name in _NOT_IN_OPTIONS & resolved.keys() if resolved[name]}
    fields |= stored.options | {"script": submission.script}
    if job.source == OWN_SOURCE:  # Slurm may not know the account that was chosen for it here
        fields["account"] = resolved["account"]
    if "name" not in fields:
        fields["script_name"] = resolved["name"]
    implied = implied_interpreter(submission.script, fields.get("script_name"))
    if submission.script.startswith("#!") or implied == fields.get("interpreter"):
        fields.pop("interpreter", None)
    if submission.environment:
        brought = resolved.get("os", "linux") == "linux" and not submission.login
        fields["submit_environment" if brought else "environment"] = submission.environment
    if spec := site_entries.find(tx, fields.get("software", "")):
        for name in ("os", "image") if spec.image else ("os",):
            fields.pop(name, None)  # it may need others by now
    return {name: value for name, value in fields.items() if name not in _OF_ITS_MOMENT}


def _request(fields: dict[str, Any]) -> JobRequest:
    """Without what its script says anyway, so that an edit of the script has its effect."""
    said = reading.script_of(JobRequest.model_validate(fields)).options
    wanted = {name: fields[name] for name in JobOptions.model_fields if name in fields}
    kept = {name: value for name, value in wanted.items() if name in ("os", "interpreter")}
    for _ in range(2):  # the first round can displace a directive, which the second puts back
        merged = dict(merge(said, cast(Options, kept)))
        kept |= {name: value for name, value in wanted.items() if merged.get(name) != value}
    return JobRequest.model_validate({k: v for k, v in fields.items() if k not in wanted} | kept)


def _more_time(tx: Tx, caller: Caller, again: Again, tasks: Sequence[Record]) -> None:
    job = max(tasks, key=lambda task: task.time_limit_s or 0)
    partition, had = catalog.load(tx).partitions.get(job.partition), job.time_limit_s or 0
    wanted = use.longer_limit_s(had, partition.max_time_s if partition else None)
    if more := _raise(tx, caller, again, job, "time_limit_s", range(wanted, had, -60)):
        again.notes.append(_raised("time limit", units.human_duration, had, more))
    else:
        limit = f"{job.partition} gives it no more than the {units.human_duration(had)} that it had"
        again.notes.append(f"{limit}. Have it save and resume, or choose another partition.")


def _more_memory(tx: Tx, caller: Caller, again: Again, tasks: Sequence[Record]) -> None:
    job = tasks[-1]
    held = holdings.of_attempts(tx, [job.attempt_id]).get(job.attempt_id, ())
    recorded = (job.asked_memory_mb or 0) // (job.asked_nodes or 1)
    had = max((each.memory_mb for each in held), default=recorded)
    nodes = (node for node in catalog.load(tx).nodes.values() if job.partition in node.partitions)
    wanted = min(sizing.round_memory(2 * had), max((n.memory_mb for n in nodes), default=0))
    steps = range(wanted, had, -1024 if had >= 1024 else -100)
    if not had:
        again.notes.append("How much memory it had is not on record. Choose an amount yourself.")
    elif more := _raise(tx, caller, again, job, "memory_mb", steps):
        again.notes.append(_raised("memory", units.human_memory, had, more))
    else:
        limit = f"{job.partition} gives it no more than the {units.human_memory(had)} that it had"
        again.notes.append(f"{limit}. Split the work, or choose another partition.")


def _raised(what: str, written: Callable[[int], str], had: int, more: int) -> str:
    return f"Its {what} is raised from {written(had)} to {written(more)}."


def _raise(
    tx: Tx, caller: Caller, again: Again, job: Record, option: str, amounts: range
) -> int | None:
    """To the first of the amounts, largest first, that every limit on the job admits."""
    pinned = again.request
    if not reading.read(pinned).options.partition:
        pinned = overridden(pinned, {"partition": job.partition})

    def is_admitted(request: JobRequest) -> bool:
        try:
            asked = reading.read(request)
            asked.trial = True
            handover.admit(tx, caller, asked)
        except Refusal:
            return False
        return True

    place = 0
    # One that is refused as it stands has another fault, which its submission will name.
    if is_admitted(pinned):
        place = bisect_left(
            amounts, True, key=lambda n: is_admitted(overridden(pinned, {option: n}))
        )
    if place == len(amounts):
        return None
    again.request, again.corrected = overridden(pinned, {option: amounts[place]}), True
    return amounts[place]
