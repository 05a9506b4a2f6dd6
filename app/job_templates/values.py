"""Reads what was typed into a field, by its type."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal

from app.formats import units
from app.formats.errors import FormatError
from app.formats.messages import shown
from app.job_templates.schemas import FieldSpec, Kind

FREE_TEXT: tuple[Kind, ...] = ("text", "path")
BOUNDED: tuple[Kind, ...] = ("integer", "number", "range")

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_INTEGER = re.compile(r"[-+]?[0-9]{1,15}")
_NUMBER = re.compile(
    r"[-+]?(?:[0-9]{1,15}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(?:[eE][-+]?[0-9]{1,2})?"
)
_RANGE = re.compile(r"([0-9]{1,9})(?: *(?:[-\u2013]|\.\.|to) *([0-9]{1,9}))?")
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), "true")
_BOOLEANS |= dict.fromkeys(("false", "no", "off", "0"), "false")
# cmd.exe puts a variable's value into a line before it reads that line.
_LIVE_IN_CMD = re.compile(r'["&|<>^%!]')


def read(field: FieldSpec, typed: str, *, in_batch_file: bool = False) -> str:
    """In one spelling, so that no script need mind leading zeros or units. Blank: not given."""
    text = typed.strip()
    if _CONTROL.search(text):
        raise FormatError("This must be one line, with no control characters.")
    if not text and field.type == "boolean":
        return "false"
    if not text and not field.optional:
        raise FormatError("This needs a value.")
    value = text and _READERS[field.type](field, text)
    return _for_cmd(field, value) if in_batch_file and field.type in FREE_TEXT else value


def variables(field: FieldSpec, value: str) -> dict[str, str]:
    found = {field.variable: value}
    if field.type == "range":
        first, _, last = value.partition("-")
        found |= {f"{field.variable}_FIRST": first, f"{field.variable}_LAST": last}
    return found


def _for_cmd(field: FieldSpec, value: str) -> str:
    if live := _LIVE_IN_CMD.search(value):
        raise FormatError(f"A batch file would take {live[0]} for part of a command. Leave it out.")
    if not value.endswith("\\"):
        return value
    # A program would take that backslash to escape the quote that closes the value.
    if field.type == "path":
        return f"{value}."
    raise FormatError("In a batch file, a value cannot end with a backslash.")


def _within(field: FieldSpec, number: float) -> None:
    if field.min is not None and number < field.min:
        raise FormatError(f"The least is {field.min:,.15g}.")
    if field.max is not None and number > field.max:
        raise FormatError(f"The most is {field.max:,.15g}.")


def _integer(field: FieldSpec, text: str) -> str:
    if not _INTEGER.fullmatch(text):
        raise FormatError(f"{shown(text)} is not a whole number. Write one such as 4.")
    _within(field, int(text))
    return str(int(text))


def _number(field: FieldSpec, text: str) -> str:
    if not _NUMBER.fullmatch(text):
        raise FormatError(f"{shown(text)} is not a number. Write one such as 0.5 or 1e-3.")
    _within(field, float(text))
    return f"{Decimal(text):f}"


def _choice(field: FieldSpec, text: str) -> str:
    if text not in field.choices:
        raise FormatError(f"{shown(text)} is not one of {', '.join(field.choices)}.")
    return text


def _boolean(_: FieldSpec, text: str) -> str:
    if text.lower() not in _BOOLEANS:
        raise FormatError(f"{shown(text)} is neither true nor false.")
    return _BOOLEANS[text.lower()]


def _path(_: FieldSpec, text: str) -> str:
    if len(text) > 2 and text[0] == text[-1] == '"':  # as Explorer's "Copy as path" has it
        text = text[1:-1]
    if text.startswith("-"):
        raise FormatError("A program would take this for an option. Put ./ before it.")
    if text.startswith("~"):
        raise FormatError("No shell reads this, so ~ means nothing. Write the folder in full.")
    return text


def _range(field: FieldSpec, text: str) -> str:
    if not (found := _RANGE.fullmatch(text)):
        raise FormatError(f"{shown(text)} is not a range. Write one such as 1-240.")
    first, last = int(found[1]), int(found[2] or found[1])
    if first > last:
        raise FormatError(f"The range runs backwards. Write {last}-{first}.")
    _within(field, first)
    _within(field, last)
    return f"{first}-{last}"


_READERS: Mapping[Kind, Callable[[FieldSpec, str], str]] = {
    "text": lambda _, text: text,
    "integer": _integer,
    "number": _number,
    "choice": _choice,
    "boolean": _boolean,
    "duration": lambda _, text: units.format_duration(units.parse_duration(text)),
    "size": lambda _, text: units.format_memory(units.parse_memory_mb(text)),
    "path": _path,
    "range": _range,
}
