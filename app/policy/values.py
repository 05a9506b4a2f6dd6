"""The kinds of value that a policy document holds."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from app import protocol
from app.formats import units
from app.identity.schemas import AccountName
from app.inventory.schemas import MAX_MEMORY_MB, MAX_TIME_S, listed
from app.platform.schemas import matching


def _seconds(value: Any) -> Any:
    """Bare digits are seconds here, as the field's name says, and not minutes as in sbatch."""
    return units.parse_duration(value) if isinstance(value, str) and not value.isdigit() else value


def _megabytes(value: Any) -> Any:
    return units.parse_memory_mb(value) if isinstance(value, str) else value


def _signal(value: Any) -> Any:
    return value.strip().upper().removeprefix("SIG") if isinstance(value, str) else value


def _distinct(value: Any) -> Any:
    """Tags ignore case, so of two keys that differ only in that, one would be lost."""
    seen: dict[str, str] = {}
    for key in map(str, value) if isinstance(value, dict) else ():
        if (first := seen.setdefault(key.strip().lower(), key)) != key:
            raise ValueError(f"{first[:80]} and {key[:80]} are the same name; keep one")
    return value


DISTINCT = BeforeValidator(_distinct)
Weight = Annotated[float, Field(ge=0, le=1e6)]
Points = Annotated[float, Field(ge=0, le=1e9)]
Seconds = Annotated[int, BeforeValidator(_seconds), Field(ge=0, le=MAX_TIME_S)]
Time = Annotated[Seconds, Field(ge=1)]
Megabytes = Annotated[int, BeforeValidator(_megabytes), Field(ge=0, le=MAX_MEMORY_MB << 10)]
Count = Annotated[int, Field(ge=0, le=100_000_000)]
Accounts = Annotated[
    list[AccountName], Field(fail_fast=True), BeforeValidator(listed), Field(max_length=10_000)
]
Signal = Annotated[
    str,
    BeforeValidator(_signal),
    matching("|".join(protocol.WARNING_SIGNALS), f"use {', '.join(protocol.WARNING_SIGNALS)}"),
]
