"""Decides whether a job's files are staged, and checks what it names."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import select

from app.engine.model import Shape
from app.identity.caller import Caller
from app.jobs.file_models import bundles
from app.jobs.reading import Reading
from app.jobs.schemas import ResolvedJob
from app.platform import counters, saved_settings
from app.platform.database import Tx
from app.protocol import name_fault

SETTINGS = "files"

_UPLOAD = re.compile("upload:([0-9]{1,18})/(.+)")


class Source(NamedTuple):
    """One of a job's inputs."""

    name: str
    """What it is called in the job's folder."""
    upload_id: int | None
    path: str | None


def source_of(text: str) -> Source:
    if upload := _UPLOAD.fullmatch(text):
        return Source(upload[2], int(upload[1]), None)
    return Source(text.rstrip("/").rpartition("/")[2], None, text)


def stored_settings(tx: Tx) -> dict[str, Any]:
    return counters.cached(tx, SETTINGS, _read_settings)


def _read_settings(tx: Tx) -> dict[str, Any]:
    return saved_settings.read(tx, SETTINGS)


def settle(
    tx: Tx, caller: Caller, reading: Reading, shape: Shape, *, mock: bool, may_use_local: bool
) -> dict[str, Any]:
    """The job's `inputs`, `results` and `stage`."""
    request, settings, windows = reading.request, stored_settings(tx), shape.os == "windows"
    sources, results = _sources(reading), _patterns(reading)
    staged = bool(
        request.stage
        or any(each.upload_id is not None for each in sources)
        or (windows and (sources or results))
        or {*shape.partitions} & {*settings.get("unshared_partitions", ())}
    )
    if staged:
        _check_names(reading, sources, windows)
        _check_uploads(tx, caller, reading, sources)
        if any(each.path for each in sources) and not (settings.get("agents") or may_use_local):
            raise reading.refuse(
                "inputs", "No agent serves your folders, so it cannot be copied. Upload it instead."
            )
        if reading.options.workdir:
            message = "A job whose files are staged starts in a folder of its own, not this one."
            reading.warn("workdir", message)
        if shape.max_nodes > 1:
            reading.warnings.append("Files are staged to and from the job's first node alone.")
        if mock:
            reading.warnings.append("Simulated nodes stage no inputs and send no results.")
    return {"inputs": request.inputs or None, "results": results or None, "stage": staged}


def for_slurm(reading: Reading, resolved: ResolvedJob) -> ResolvedJob:
    """Its nodes share storage, and run no agent that could stage anything."""
    if reading.request.stage or reading.request.inputs:
        raise reading.refuse(
            "inputs" if reading.request.inputs else "stage",
            f"{resolved.partition} is Slurm's, whose nodes share storage, so nothing is staged. "
            "Put the files in the job's working folder, under Files, and name no inputs.",
        )
    return resolved.model_copy(update={"results": _patterns(reading) or None})


def upload_rows(submission_id: int, job: ResolvedJob) -> list[dict[str, int]]:
    """For `job_inputs`."""
    return [
        {"submission_id": submission_id, "position": position, "bundle_id": source.upload_id}
        for position, source in enumerate(map(source_of, job.inputs or ()))
        if source.upload_id is not None
    ]


def variables(job: ResolvedJob) -> dict[str, str]:
    if not job.inputs:
        return {}
    names = [source_of(each).name if job.stage else each for each in job.inputs]
    return {"FAIRGATE_INPUTS": ("|" if job.os == "windows" else "\n").join(names)}


def _sources(reading: Reading) -> list[Source]:
    sources = [source_of(each) for each in reading.request.inputs or ()]
    for path in filter(None, (each.path for each in sources)):
        if not path.startswith(("/", "~/")) or ".." in path.split("/"):
            raise reading.refuse(
                "inputs",
                f"{path[:200]} is not an input. Give a path that starts with / or ~/ and has no "
                "'..', or an upload, as in upload:7/scene.blend.",
            )
    return sources


def _patterns(reading: Reading) -> list[str]:
    patterns = [
        each.replace("\\", "/").removeprefix("./").removesuffix("/")
        for each in reading.request.results or ()
    ]
    for pattern in patterns:
        if fault := name_fault(pattern):
            message = f"The pattern '{pattern[:200]}' {fault}. Give one such as frames/*.png."
            raise reading.refuse("results", message)
    return patterns


def _check_names(reading: Reading, sources: Sequence[Source], windows: bool) -> None:
    taken: list[str] = []
    for name in (each.name for each in sources):
        if fault := name_fault(name, windows=windows):
            raise reading.refuse("inputs", f"The name '{name[:200]}' {fault}. Rename it.")
        place = f"{name.lower() if windows else name}/"
        if any(place.startswith(other) or other.startswith(place) for other in taken):
            raise reading.refuse("inputs", f"Two inputs would be {name[:200]} in the job's folder.")
        taken.append(place)


def _check_uploads(tx: Tx, caller: Caller, reading: Reading, sources: Sequence[Source]) -> None:
    if wanted := {each.upload_id: each.name for each in sources if each.upload_id is not None}:
        own = (bundles.c.id.in_(wanted), bundles.c.user_id == caller.id, bundles.c.kind == "upload")
        whole = set(tx.run(select(bundles.c.id).where(*own, bundles.c.complete)).scalars())
        if missing := sorted(wanted.keys() - whole):
            raise reading.refuse(
                "inputs",
                f"You have no finished upload {missing[0]} ({wanted[missing[0]][:200]}). "
                "It may have expired: upload it again.",
            )
