"""Reads a request: the script's directives, with the request's own fields laid over them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar, cast

from pydantic import ValidationError

from app.formats.errors import FormatError
from app.formats.options import Options
from app.formats.reading import EXCLUSIVE
from app.formats.script import Script, merge, read_script
from app.jobs.schemas import JobOptions, JobRequest
from app.platform.errors import Invalid
from app.platform.schemas import describe

Parsed = TypeVar("Parsed")

_OPTIONS = set(JobOptions.model_fields)


@dataclass
class Reading:
    """What was asked for, and where, so that a message can point at the line or the field."""

    request: JobRequest
    script: str
    options: JobOptions
    lines: dict[str, int]
    warnings: list[str] = field(default_factory=list)
    trial: bool = False
    """Nobody will read its refusal, so no time is spent on a helpful one."""

    def warn(self, option: str, message: str) -> None:
        self.warnings.append(self._at(option, message))

    def refuse(self, option: str | None, message: str) -> Invalid:
        return Invalid(
            self._at(option, message), field="script" if option in self.lines else option
        )

    def parse(self, option: str, parser: Callable[[str], Parsed]) -> Parsed | None:
        text = getattr(self.options, option)
        try:
            return None if text is None else parser(text)
        except FormatError as error:
            raise self.refuse(option, str(error)) from None

    def _at(self, option: str | None, message: str) -> str:
        return f"Line {self.lines[option]}: {message}" if option in self.lines else message


def script_of(request: JobRequest) -> Script:
    try:
        return read_script(
            request.script,
            ignore_pbs=request.ignore_pbs,
            name=request.script_name,
            os=request.os,
            interpreter=request.interpreter,
        )
    except FormatError as error:
        raise Invalid(str(error), field="script") from None


def read(request: JobRequest, script: Script | None = None) -> Reading:
    script = script or script_of(request)
    fields = {
        name: value
        for name in request.model_fields_set & _OPTIONS
        if (value := getattr(request, name)) is not None
    }
    refuse_rivals(fields)
    merged = merge(script.options, cast(Options, fields))
    lines = {name: n for name, n in script.lines.items() if name in merged and name not in fields}
    try:
        options = JobOptions.model_validate(merged)
    except ValidationError as error:
        place, message = describe(error.errors())[0]
        line = f"Line {lines[place[0]]}: " if place[0] in lines else ""
        raise Invalid(f"{line}{place[0]} {message}.", field="script") from None
    return Reading(request, script.text, options, lines, list(script.warnings))


def refuse_rivals(given: Iterable[str]) -> None:
    for rivals in EXCLUSIVE:
        if len(both := [name for name in rivals if name in given]) > 1:
            raise Invalid(f"Give {both[0]} or {both[1]}, not both.", field=both[1])
