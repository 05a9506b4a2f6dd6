"""A template that would make a given request, with its sizes as fields."""

import re
from typing import Any

from pydantic import ValidationError

from app.formats import units
from app.job_templates.schemas import (
    MAX_FIELDS,
    MAX_SCRIPT_CHARS,
    Draft,
    FieldSpec,
    Kind,
    NewTemplate,
)
from app.jobs import handover, reading
from app.jobs.schemas import JobRequest
from app.platform.errors import Invalid
from app.platform.schemas import invalid

_FIXED = handover.FLAGS | {
    "name": "--job-name={}",
    "partition": "--partition={}",
    "os": "--os={}",
    "image": "--image={}",
    "interpreter": "--interpreter={}",
    "cpus_per_task": "--cpus-per-task={:g}",
    "gpus_per_job": "--gpus={}",
    "gpus_per_task": "--gpus-per-task={}",
    "array": "--array={}",
    "export": "--export={}",
    "comment": "--comment={}",
    "exclusive": "--exclusive",
}
# A template is for any lab, and for no shell in particular.
_NOT_MISSED = {"script", "script_name", "software", "account", "submit_environment", "environment"}
_WHOLE = re.compile("0|[1-9][0-9]{0,14}")
_OF_A_FIELD = re.compile("FIELD_([A-Z][A-Z0-9_]{0,31})")


def of_request(request: JobRequest) -> Draft:
    if len(request.script) > MAX_SCRIPT_CHARS:
        limit = f"{MAX_SCRIPT_CHARS >> 10} KiB"
        raise Invalid(f"A template's script may be at most {limit}.", field="script")
    try:
        return _draft(request)
    except ValidationError as error:  # some of a template's limits are tighter than a job's
        raise Invalid(f"A template cannot hold this. {invalid(error.errors()).message}.") from None


def _draft(request: JobRequest) -> Draft:
    options = reading.read(request).options
    given = request.model_dump(exclude_defaults=True, exclude=_NOT_MISSED)
    if folder := given.pop("submit_dir", None):
        given["workdir"] = options.workdir or folder
    fields, flags = [], []

    def offer(flag: str, covers: str, default: object, **spec: Any) -> None:
        fields.append(FieldSpec(default=str(default), **spec))
        flags.append(f"{flag}{{{{{spec['name']}}}}}")
        for name in covers.split():
            given.pop(name, None)

    if seconds := options.time_limit_s:
        time = units.format_duration(seconds)
        offer("--time=", "time_limit_s", time, name="time", type="duration", label="Time limit")
    if options.memory_mb:
        size = units.format_memory(options.memory_mb)
        offer("--mem=", "memory_mb", size, name="memory", type="size", label="Memory per node")
    if cpus := options.cpus_per_task:
        flag, label = "--cpus-per-task=", "CPUs per task"
        offer(flag, "cpus_per_task", f"{cpus:g}", name="cpus", type="number", label=label)
    if options.gpus:
        flag = "--gres=gpu:" + (f"{options.gpu_type}:" if options.gpu_type else "")
        offer(flag, "gpus gpu_type", options.gpus, name="gpus", type="integer", label="GPUs", min=1)
    if nodes := given.pop("nodes", None):
        flags.append(f"--nodes={nodes}-{given.pop('max_nodes', nodes)}")
    flags += [_FIXED[name].format(given.pop(name)) for name in _FIXED if given.get(name)]
    lost = [*given]
    for variable, value in (request.environment or {}).items():
        named = _OF_A_FIELD.fullmatch(variable)
        if named and len(fields) < MAX_FIELDS and value.isprintable() and len(value) < 2000:
            if (name := named[1].lower()) not in {field.name for field in fields}:
                kind: Kind = "integer" if _WHOLE.fullmatch(value) else "text"
                fields.append(FieldSpec(name=name, type=kind, default=value, optional=not value))
        else:
            lost.append(f"the variable {variable}")
    title = options.name or request.script_name or ""
    slug = re.sub("[^a-z0-9]+", "-", title.lower()).lstrip("0123456789-")[:60].rstrip("-")
    definition = NewTemplate(
        name=slug if slug not in ("", "new", "draft") else "my-job",
        title=title,
        software=request.software,
        script=request.script,
        script_name=request.script_name,
        flags=flags,
        fields=fields,
    )
    warning = f"A template does not keep {', '.join(lost[:10])}{', …' * (len(lost) > 10)}."
    return Draft(definition=definition, warnings=[warning] if lost else [])
