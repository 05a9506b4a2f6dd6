"""What every schema shares: strict input, plain messages about it, and pages of results."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from types import UnionType
from typing import Annotated, Any, Generic, TypeVar, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo

from app.platform.errors import Invalid, suggest

Item = TypeVar("Item")
Row = TypeVar("Row")

DEFAULT_LIMIT = 100
MAX_LIMIT = 1000

_FEW_ITEMS = 1000
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def _check_storable(value: Any) -> None:
    if isinstance(value, str):
        if _UNSTORABLE.search(value):
            raise ValueError("holds a NUL or a broken character; send plain UTF-8 text")
    elif isinstance(value, dict):
        _check_storable([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            if isinstance(item, str):
                _check_storable(item)


def _max_length(part: Any) -> int | None:
    """That of a field, or of a part of its annotation."""
    if isinstance(part, FieldInfo):
        inner = (*part.metadata, part.annotation)
    elif get_origin(part) in (Annotated, Union, UnionType):
        inner = get_args(part)
    else:
        return getattr(part, "max_length", None)
    return next(filter(None, map(_max_length, inner)), None)


def _too_long(most: int) -> str:
    return f"is too long: the most is {most:,}"


class Input(BaseModel):
    """Refuses unknown fields, and text that a database could not store."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for key in given.keys() - cls.model_fields.keys():
                name = str(key)[:60].encode(errors="replace").decode()
                raise ValueError(f"unknown field '{name}'.{suggest(name, cls.model_fields)}")
        return given

    @field_validator("*", mode="before")
    @classmethod
    def _plain(cls, value: Any, info: ValidationInfo) -> Any:
        given = type(value)
        if given is int or (given is str and not _UNSTORABLE.search(value)):
            return value
        if isinstance(value, list | dict) and len(value) > _FEW_ITEMS:
            # Pydantic may check every item, and keep an error for each, before it counts them.
            most = _max_length(cls.model_fields[info.field_name or ""])
            if most and len(value) > most:
                raise ValueError(_too_long(most))
        _check_storable(value)
        if isinstance(value, bool):  # which pydantic would otherwise take for 1 or 0
            kind = cls.model_fields[info.field_name or ""].annotation
            if "bool" not in str(kind):
                raise ValueError("cannot be true or false")
        return value


def example(**fields: Any) -> ConfigDict:
    """As a model's `model_config`: the body that the OpenAPI document shows for it."""
    return ConfigDict(json_schema_extra={"examples": [fields]})


def _one_line(text: str) -> str:
    if _CONTROL.search(text):
        raise ValueError("must be one line, with no control characters")
    return text


def matching(pattern: str, rule: str) -> AfterValidator:
    """Like `Field(pattern=)`, with a message for people."""
    compiled = re.compile(pattern)

    def check(text: str) -> str:
        if not compiled.fullmatch(_one_line(text)):
            raise ValueError(f"'{text[:80]}' will not do: {rule}")
        return text

    return AfterValidator(check)


def _in_utc(moment: datetime) -> datetime:
    if moment.tzinfo is None:
        raise ValueError("needs an offset, as in 2030-01-31T00:00:00-05:00 or 2030-01-31T05:00:00Z")
    if not 1970 <= moment.year <= 2999:
        raise ValueError("must be in a year from 1970 to 2999")
    return moment.astimezone(UTC)


Moment = Annotated[datetime, AfterValidator(_in_utc)]
ONE_LINE = AfterValidator(_one_line)
Line = Annotated[str, Field(max_length=200), ONE_LINE]
Name = Annotated[
    str,
    matching(
        r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}",
        "use up to 64 letters, digits, dots, dashes and underscores",
    ),
]


def describe(errors: Iterable[Mapping[str, Any]]) -> list[tuple[tuple[str | int, ...], str]]:
    """Pydantic's errors as (place, what is wrong), without its jargon."""
    described = []
    for error in errors:
        message = str(error["msg"]).removeprefix("Value error, ").removeprefix("Input ")
        if error["type"] == "missing":
            message = "is required"
        elif error["type"] in ("too_short", "string_too_short"):
            message = "cannot be empty"
        elif error["type"] in ("too_long", "string_too_long"):
            message = _too_long(error["ctx"]["max_length"])
        elif error["type"] != "value_error" and isinstance(error.get("input"), str | int | float):
            message += f" (got {error['input']!r:.60})"
        described.append((tuple(error["loc"]), message))
    return described


def invalid(errors: Iterable[Mapping[str, Any]]) -> Invalid:
    """One refusal for pydantic's errors, which names every field and points at the first."""
    found = [(".".join(map(str, at)), message) for at, message in describe(islice(errors, 20))]
    text = "; ".join(f"{field}: {message}" if field else message for field, message in found)
    return Invalid(text, field=found[0][0] or None)


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = None


def page_of(
    rows: Sequence[Row], limit: int, cursor_of: Callable[[Row], object]
) -> tuple[Sequence[Row], str | None]:
    """Cuts the rows of a query that asked for `limit + 1` into a page and its next cursor."""
    return rows[:limit], str(cursor_of(rows[limit - 1])) if len(rows) > limit else None


def number_cursor(cursor: str) -> int:
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 20 and int(cursor) < 2**63):
        raise Invalid("cursor: pass the `next` of the page before, unchanged.", field="cursor")
    return int(cursor)


def slice_page(items: Sequence[Item], limit: int, cursor: str | None) -> Page[Item]:
    """Pages a list that is short enough to be built whole."""
    start = number_cursor(cursor) if cursor else 0
    end = start + limit
    return Page(items=list(items[start:end]), next=str(end) if end < len(items) else None)
