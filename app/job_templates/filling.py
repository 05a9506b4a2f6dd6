"""Makes a job's request from a template and the values of its fields.

Nothing is ever written into the script. It gets each value as an environment variable, and a flag
gets it inside one word that has been split from the others already. So no value is read as a
directive or as code, and there is no quoting to get wrong.
"""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from app.formats.errors import FormatError
from app.formats.licenses import parse_licenses
from app.formats.script import read_arguments
from app.formats.windows_scripts import POWERSHELL
from app.job_templates import values
from app.job_templates.schemas import Filling, TemplateSpec
from app.jobs import again, applications, reading
from app.jobs.schemas import JobRequest
from app.platform.database import Tx
from app.platform.errors import Invalid, suggest
from app.platform.schemas import invalid
from app.policy import versions

PLACEHOLDER = re.compile(r"\{\{ *(\w{1,40}) *\}\}")
SWITCH = re.compile(rf"(--[a-z-]+) +{PLACEHOLDER.pattern}")
"""A flag without a value, and the boolean field that turns it on."""


class BadValues(Invalid):
    def __init__(self, errors: Mapping[str, str]) -> None:
        message = " ".join(f"{name}: {error}" for name, error in errors.items())
        super().__init__(message, field=f"values.{next(iter(errors))}")
        self.errors = errors


def fill(tx: Tx, spec: TemplateSpec, given: Filling) -> JobRequest:
    if "script" in given.overrides:
        raise Invalid("A template has its own script. Leave that out.", field="overrides.script")
    try:
        plain = unfilled(spec)
        in_batch_file = is_batch_file(tx, plain)
        read = _read_all(spec, given, in_batch_file)
        request = again.overridden(again.overridden(plain, _options(spec, read)), given.overrides)
        environment = dict(request.environment or {})
        for field in spec.fields:
            environment |= values.variables(field, read[field.name])
        request = again.overridden(request, {"environment": environment})
    except ValidationError as error:
        raise invalid(error.errors()) from None
    if is_batch_file(tx, request) and not in_batch_file:
        raise Invalid("The template was not written, or checked, as a batch file.", field="os")
    return request


def unfilled(spec: TemplateSpec) -> JobRequest:
    """With those of its flags that name no field."""
    given = _read_flags([each for each in spec.flags if not PLACEHOLDER.search(each)])
    given |= {"software": spec.software, "script_name": spec.script_name}
    request = JobRequest(script=spec.script, **{k: v for k, v in given.items() if v is not None})
    if not reading.read(request).options.name:
        request.name = spec.name
    return request


def is_batch_file(tx: Tx, request: JobRequest) -> bool:
    asked = reading.read(request)
    applications.lay_on(tx, asked)
    options = asked.options
    if options.interpreter:
        return options.interpreter != POWERSHELL
    counted = versions.in_force(tx).policy.licenses
    wanted = (counted.get(name) for name, _ in asked.parse("licenses", parse_licenses) or ())
    return options.os == "windows" or any(each and each.os == "windows" for each in wanted)


def _read_flags(words: list[str]) -> dict[str, Any]:
    return dict(read_arguments(words)[0])


def _word_of(flag: str, read: Mapping[str, str]) -> str | None:
    """None if one of its fields is blank or off."""
    if switch := SWITCH.fullmatch(flag):
        return switch[1] if read[switch[2]] == "true" else None
    if all(read[name] for name in PLACEHOLDER.findall(flag)):
        return PLACEHOLDER.sub(lambda found: read[found[1]], flag)
    return None


def _read_all(spec: TemplateSpec, given: Filling, in_batch_file: bool) -> dict[str, str]:
    names = [field.name for field in spec.fields]
    errors = {
        name: f"The template has no such field.{suggest(name, names)}"
        for name in given.values
        if name not in names
    }
    read = {}
    for field in spec.fields:
        typed = given.values.get(field.name, field.default or "")
        try:
            read[field.name] = values.read(field, str(typed), in_batch_file=in_batch_file)
        except FormatError as error:
            errors[field.name] = str(error)
    if errors:
        raise BadValues(errors)
    return read


def _options(spec: TemplateSpec, read: Mapping[str, str]) -> dict[str, Any]:
    words: list[str] = []
    options: dict[str, Any] = {}
    for flag in spec.flags:
        if word := _word_of(flag, read):
            words.append(word)
            try:
                options = _read_flags(words)
            except FormatError as error:
                if names := PLACEHOLDER.findall(flag):
                    raise BadValues({names[0]: str(error)}) from None
                raise Invalid(str(error)) from None
    return options
