"""Reads a site file, and points at the line of whatever is wrong with it."""

import re
import tomllib
from dataclasses import dataclass
from datetime import time
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from app.formats import units
from app.identity.schemas import AccountSpec, UserSpec
from app.inventory.schemas import (
    Cpus,
    HostList,
    Megabytes,
    NodeDetails,
    NodeSpec,
    PartitionDetails,
    PartitionSpec,
    Seconds,
    SiteSpec,
    StorageTierSpec,
    Systems,
)
from app.platform.errors import Invalid
from app.platform.schemas import Input, Name, describe
from app.policy.schemas import Policy

MAX_FILE_BYTES = 4 << 20
MAX_ENTRIES = 100_000

Place = tuple[str | int, ...]

FILE_KEYS = {
    "memory_mb": "memory",
    "bootable": "os",
    "reboot_time_s": "reboot_time",
    "max_time_s": "max_time",
    "default_time_s": "default_time",
    "default_memory_per_cpu_mb": "default_memory_per_cpu",
}
"""The file's word for each REST field that has another."""

_HEADER = re.compile(r"\s*\[\[?\s*([\w.]+)\s*\]")
_PASTED = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'", "\u00a0": " "})  # noqa: RUF001


def _duration(value: Any) -> int | None:
    if isinstance(value, time):  # TOML's reading of an unquoted 01:30:00
        value = value.isoformat()
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise ValueError('write a time such as "01:30:00" or "7-00:00:00"')
    return units.parse_duration(str(value)) or None


def _memory(value: Any) -> int:
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise ValueError('write a size with its unit, such as "8G"')
    return units.parse_memory_mb(str(value))


Duration = Annotated[Seconds | None, BeforeValidator(_duration)]
Memory = Annotated[Megabytes, BeforeValidator(_memory)]


def _as_fields(entry: Input) -> dict[str, Any]:
    fields = {key: field for field, key in FILE_KEYS.items()}
    return {fields.get(key, key): value for key, value in entry}


class NodeEntry(NodeDetails):
    names: HostList
    cpus: Cpus
    memory: Memory
    os: Systems = ["linux"]
    reboot_time: Duration = None

    def spec(self) -> NodeSpec:
        return NodeSpec(**{key: value for key, value in _as_fields(self).items() if key != "names"})


class PartitionEntry(PartitionDetails):
    name: Name
    nodes: HostList = ""
    max_time: Duration = None
    default_time: Duration = None
    default_memory_per_cpu: Memory | None = None

    def spec(self) -> PartitionSpec:
        return PartitionSpec(**_as_fields(self))


_MANY: Any = Field(default_factory=list, max_length=MAX_ENTRIES)


class Document(Input):
    site: SiteSpec | None = None
    nodes: Annotated[list[NodeEntry], _MANY]
    partitions: Annotated[list[PartitionEntry], _MANY]
    users: Annotated[list[UserSpec], _MANY]
    accounts: Annotated[list[AccountSpec], _MANY]
    storage_tiers: Annotated[list[StorageTierSpec], _MANY]
    policy: Policy | None = None


@dataclass(frozen=True)
class SiteFile:
    text: str
    document: Document

    def refuse(self, place: Place, message: str) -> Invalid:
        return Invalid(_pointing(self.text, place, message), field="file")


def read_site_file(text: str) -> SiteFile:
    if len(text) > MAX_FILE_BYTES:
        raise Invalid(f"A site file may be at most {MAX_FILE_BYTES >> 20} MiB.", field="file")
    text = re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))
    if not text.strip():
        raise Invalid("The file is empty. `fairgate site export` prints a site file.", field="file")
    try:
        return SiteFile(text, Document.model_validate(_parse(text)))
    except ValidationError as error:
        found = describe(error.errors(include_input=False))  # the line number shows the value
        lines = [_pointing(text, place, message) for place, message in found[:10]]
        raise Invalid("\n".join(lines), field="file") from None


def _number(text: str) -> Decimal | float:
    """Exact, unless it is absurd: 1e99999999 would take hours to turn into an integer."""
    rough = float(text)
    return Decimal(text) if 1e-30 < abs(rough) < 1e30 else rough


def _parse(text: str) -> dict[str, Any]:
    try:
        try:
            return tomllib.loads(text, parse_float=_number)
        except tomllib.TOMLDecodeError:
            # Only now, since in a file that reads as it is these characters are part of a value.
            return tomllib.loads(text.translate(_PASTED), parse_float=_number)
    except (ValueError, RecursionError) as error:
        found = re.fullmatch(r"(.*) \(at (?:line (\d+), column \d+|end of document)\)", str(error))
        if found is None:
            raise Invalid(
                "The file holds a value too long or deep to read.", field="file"
            ) from None
        lines = text.rstrip().split("\n")
        number = min(int(found[2] or len(lines)), len(lines))
        raise Invalid(
            f"Line {number}: {found[1]}, in: {lines[number - 1].strip()[:80]}\n"
            'Write each setting once, as key = value, with text in quotes: memory = "8G".',
            field="file",
        ) from None


def _pointing(text: str, place: Place, message: str) -> str:
    key = re.match(r"unknown field '([^']*)'", message)
    line = _line_of(text, (*place, key[1]) if key else place)
    where = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in place)
    if len(place) == 1 and "valid list" in message:
        message = f"write each as [[{place[0]}]], with two pairs of brackets"
    elif len(place) == 1 and "valid dictionary" in message:
        message = f"write it once, as [{place[0]}], with one pair of brackets"
    joint = " " if message.startswith(("is ", "should ", "must ", "cannot ", "holds ")) else ": "
    sentence = (where + joint + message if where else message).rstrip(".?")
    ending = "?" if message.endswith("?") else "."
    return f"Line {line}: {sentence}{ending}" if line else sentence + ending


def _line_of(text: str, place: Place) -> int | None:
    """The line of the key at `place` or, where it is missing, of its table's header."""
    names = [part for part in place if isinstance(part, str)]
    wanted = next((part for part in place[1:2] if isinstance(part, int)), 0)
    keys = "|".join(map(re.escape, names[1:] or names))
    setting = re.compile(rf"\s*[\"']?({keys})[\"']?\s*[=.]")
    header_line, seen, inside = None, -1, len(names) == 1
    for number, line in enumerate(text.split("\n"), start=1):
        if header := _HEADER.match(line):
            seen += header[1] == names[0] if names else 0
            inside = bool(names) and header[1].split(".")[0] == names[0] and max(seen, 0) == wanted
            header_line = header_line or (number if inside else None)
        elif inside and setting.match(line):
            return number
    return header_line
