"""Refuses a template that could not be filled in, or that would let a value become a command."""

import re
from collections import Counter

from pydantic import ValidationError

from app.formats.errors import FormatError
from app.formats.messages import shown
from app.formats.sbatch_options import abbreviated_by
from app.formats.script import read_arguments
from app.job_templates import filling, values
from app.job_templates.filling import PLACEHOLDER, SWITCH
from app.job_templates.schemas import FieldSpec, TemplateSpec
from app.platform.database import Tx
from app.platform.errors import Invalid, suggest
from app.platform.schemas import invalid

_FLAG = re.compile(r"--([a-z][a-z-]*)(?:=.+)?")
# The first takes a list of variables, and the others choose what reads the script.
_FIXED_ONLY = ("--export", "--os", "--interpreter", "--licenses")


def check(tx: Tx, spec: TemplateSpec) -> None:
    _check_variables(spec)
    for flag in spec.flags:
        try:
            _check_flag(flag, {field.name: field for field in spec.fields})
        except FormatError as error:
            raise Invalid(f"{shown(flag)}: {error}", field="flags") from None
    try:
        in_batch_file = filling.is_batch_file(tx, filling.unfilled(spec))
    except FormatError as error:
        raise Invalid(str(error), field="flags") from None
    except ValidationError as error:
        raise Invalid(invalid(error.errors()).message, field="flags") from None
    for place, field in enumerate(spec.fields):
        _check_field(field, f"fields.{place}", in_batch_file)
    _check_script(spec, in_batch_file)


def _check_variables(spec: TemplateSpec) -> None:
    seen: Counter[str] = Counter()
    for place, field in enumerate(spec.fields):
        seen.update(values.variables(field, "").keys())
        if (most := seen.most_common(1)[0])[1] > 1:
            message = f"Two fields would both set {most[0]}. Rename one."
            raise Invalid(message, field=f"fields.{place}.name")


def _check_flag(flag: str, fields: dict[str, FieldSpec]) -> None:
    names, switch = PLACEHOLDER.findall(flag), SWITCH.fullmatch(flag)
    for name in names:
        if name not in fields:
            raise FormatError(f"There is no field {name}.{suggest(name, fields)}")
    if switch and fields[switch[2]].type == "boolean":
        flag, names = switch[1], []
    if not (written := _FLAG.fullmatch(flag)):
        raise FormatError("Write --option=value, --switch, or --switch {{boolean_field}}.")
    if "{{" in PLACEHOLDER.sub("", flag):
        raise FormatError("Only a field's name may stand between {{ and }}.")
    meant = abbreviated_by(written[1])
    if len(meant) != 1:
        raise FormatError("sbatch has no such option.")
    if names and meant[0].name in _FIXED_ONLY:
        raise FormatError(f"A field cannot set {meant[0].name}.")
    if not names:
        read_arguments([flag])  # alone, so that it cannot take the next flag for its value


def _check_field(field: FieldSpec, place: str, in_batch_file: bool) -> None:
    if bool(field.choices) != (field.type == "choice"):
        raise Invalid(
            "A choice needs choices, and no other type has them.", field=f"{place}.choices"
        )
    if field.type not in values.BOUNDED and (field.min, field.max) != (None, None):
        raise Invalid("Only an integer, a number or a range has bounds.", field=f"{place}.min")
    if field.min is not None and field.max is not None and field.min > field.max:
        raise Invalid("The least is more than the most.", field=f"{place}.min")
    try:
        if field.default:
            values.read(field, str(field.default), in_batch_file=in_batch_file)
    except FormatError as error:
        raise Invalid(f"The default of {field.name}: {error}", field=f"{place}.default") from None


def _check_script(spec: TemplateSpec, in_batch_file: bool) -> None:
    fields = {field.name: field for field in spec.fields}
    free = "|".join(each.variable for each in spec.fields if each.type in values.FREE_TEXT)
    expanded = re.compile(rf'"|%({free})[%:]', re.IGNORECASE)
    for number, line in enumerate(spec.script.split("\n"), start=1):
        for name in fields.keys() & set(PLACEHOLDER.findall(line)):
            raise Invalid(
                f"Line {number}: Nothing is written into a script. Read the variable "
                f"{fields[name].variable} there or, for a directive, move the line to the flags.",
                field="script",
            )
        quoted = False
        for found in expanded.finditer(line) if in_batch_file and free else ():
            quoted ^= not found[1]
            if found[1] and not quoted:
                raise Invalid(
                    f'Line {number}: Write "%{found[1]}%" in quotes, or a bracket in its value '
                    "could start a command.",
                    field="script",
                )
