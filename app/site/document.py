"""Reads a site file, and points at the line of whatever is wrong with it."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from app.directory.schemas import SignInSpec, UserEntry
from app.files.schemas import FilesSpec
from app.formats import units
from app.formats.errors import FormatError
from app.formats.moments import FIRST_YEAR, LAST_YEAR
from app.formats.toml_text import read_toml
from app.identity.schemas import AccountSpec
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
    SlurmSpec,
    Systems,
)
from app.job_templates.schemas import TemplateSpec
from app.notifications.schemas import NotificationsSpec
from app.platform.errors import Invalid
from app.platform.schemas import Input, Name, describe
from app.policy.schemas import Policy
from app.retention.schemas import RetentionSpec
from app.software.schemas import MAX_APPLICATIONS, SoftwareSpec
from app.storage.schemas import StorageTierSpec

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

_KEY = r"""[\w-]++|"[^"]*+"|'[^']*+'"""
_DOTTED = rf"\s*+((?:{_KEY})(?>(?:\s*+\.\s*+(?:{_KEY}))*))\s*+"
_HEADER = re.compile(rf"\s*+(\[\[?){_DOTTED}\]\]?\s*+(?:#|$)")
_SETTING = re.compile(rf"{_DOTTED}=")
_POLICY_KEY = re.compile(
    r"limits #\d+|(?:priority|qos|partitions)\.[\w.@-]*\w|backfill_depth|idle_slots|default_qos"
)
_QOS_NAMED = re.compile(r"(?:^QOS|form a loop:) (\S+) (?:is|preempts) ")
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


def _expiry(value: Any) -> datetime:
    """A date alone is that day's start. TOML's own dates and times do as well as text."""
    try:
        text = value.isoformat() if isinstance(value, date) else value.strip()
        moment = datetime.fromisoformat(text)
    except (ValueError, AttributeError):
        raise ValueError("write a date such as 2030-01-31, or 2030-01-31T17:00:00") from None
    if not FIRST_YEAR <= moment.year <= LAST_YEAR:
        raise ValueError(f"must be in a year from {FIRST_YEAR} to {LAST_YEAR}")
    return moment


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


class AccountEntry(AccountSpec):
    expires_at: Annotated[datetime | None, BeforeValidator(_expiry)] = None

    def spec(self, zone: tzinfo) -> AccountSpec:
        """An expiry without an offset is in `zone`."""
        at = self.expires_at
        in_utc = at and at.replace(tzinfo=at.tzinfo or zone).astimezone(UTC)
        fields: dict[str, Any] = {**dict(self), "expires_at": in_utc}
        return AccountSpec.model_construct(**fields)


_MANY: Any = Field(default_factory=list, max_length=MAX_ENTRIES)


class Document(Input):
    site: SiteSpec | None = None
    slurm: SlurmSpec | None = None
    nodes: Annotated[list[NodeEntry], _MANY]
    partitions: Annotated[list[PartitionEntry], _MANY]
    users: Annotated[list[UserEntry], _MANY]
    accounts: Annotated[list[AccountEntry], _MANY]
    storage_tiers: Annotated[list[StorageTierSpec], _MANY]
    software: Annotated[list[SoftwareSpec], Field(max_length=MAX_APPLICATIONS)] = []
    templates: Annotated[list[TemplateSpec], _MANY]
    sign_in: SignInSpec | None = None
    notifications: NotificationsSpec | None = None
    files: FilesSpec | None = None
    retention: RetentionSpec | None = None
    policy: Policy | None = None


@dataclass(frozen=True)
class SiteFile:
    text: str
    document: Document
    root: Place = ()
    """The table that the text is the inside of, if it is not a whole site file."""

    def refuse(self, place: Place, message: str) -> Invalid:
        return Invalid(_pointing(self.text, place, message, self.root), field="file")


def read_site_file(text: str) -> SiteFile:
    text = _tidied(text)
    if not text.strip():
        raise Invalid("The file is empty. `fairgate site export` prints a site file.", field="file")
    return _validated(text, _parse(text))


def read_policy_file(text: str) -> SiteFile:
    """A site file's `[policy]` tables alone, or their contents without that name."""
    text = _tidied(text)
    tables = _parse(text)
    if not tables:
        raise Invalid('The policy is empty. The least is preset = "fairshare".', field="file")
    if "policy" not in tables:
        return _validated(text, {"policy": tables}, ("policy",))
    for name in sorted(tables.keys() - {"policy"}):
        message = "belongs under [policy], or in a site file"
        raise Invalid(_pointing(text, (name[:60],), message), field="file")
    return _validated(text, tables)


def _tidied(text: str) -> str:
    if len(text) > MAX_FILE_BYTES:
        raise Invalid(f"A site file may be at most {MAX_FILE_BYTES >> 20} MiB.", field="file")
    return re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))


def _validated(text: str, tables: dict[str, Any], root: Place = ()) -> SiteFile:
    try:
        return SiteFile(text, Document.model_validate(tables), root)
    except ValidationError as error:
        found = describe(error.errors(include_input=False))  # the line number shows the value
        lines = [_pointing(text, place, message, root) for place, message in found[:10]]
        raise Invalid("\n".join(lines), field="file") from None


def policy_place(name: str) -> Place:
    """From the policy's own words for a setting, such as `qos.high.preempts` or `limits #2`."""
    table, mark, number = name.partition(" #")
    return ("policy", table, int(number) - 1) if mark else ("policy", *name.split("."))


def _number(text: str) -> Decimal | float:
    """Exact, unless it is absurd: 1e99999999 would take hours to turn into an integer."""
    rough = float(text)
    return Decimal(text) if 1e-30 < abs(rough) < 1e30 else rough


def _parse(text: str) -> dict[str, Any]:
    try:
        try:
            return read_toml(text, _number)
        except tomllib.TOMLDecodeError:
            # Only now, since in a file that reads as it is these characters are part of a value.
            return read_toml(text.translate(_PASTED), _number)
    except FormatError as error:
        raise Invalid(str(error), field="file") from None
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


def _pointing(text: str, place: Place, message: str, root: Place = ()) -> str:
    line = _line_of(text, _blamed(place, message)[len(root) :])
    where = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in place)
    if len(place) == 1 and "valid list" in message:
        message = f"write each as [[{place[0]}]], with two pairs of brackets"
    elif place == ("policy", "limits") and "valid list" in message:
        message = "write each with two pairs of brackets around its header"
    elif len(place) == 1 and "valid dictionary" in message:
        message = f"write it once, as [{place[0]}], with one pair of brackets"
    joint = " " if message.startswith(("is ", "should ", "must ", "cannot ", "holds ")) else ": "
    sentence = (where + joint + message if where else message).rstrip(".?")
    ending = "?" if message.endswith("?") else "."
    return f"Line {line}: {sentence}{ending}" if line else sentence + ending


def _blamed(place: Place, message: str) -> Place:
    """A mistake in a whole table is pinned on the setting that its message names."""
    if key := re.match(r"unknown field '([^']*)'", message):
        return (*place, key[1])
    if place == ("policy",):
        if key := _POLICY_KEY.search(message):
            return (*policy_place(key[0]), *(["qos"] if "#" in key[0] else []))
        if key := _QOS_NAMED.search(message):
            return ("policy", "qos", key[1], "preempts")
    return place


def _line_of(text: str, place: Place) -> int | None:
    """The line of the key at `place` or, where it is missing, of the nearest table around it."""
    wanted = _in_steps(place)
    best, depth = None, 0
    for number, found in _places(text):
        pairs = list(zip(wanted, found, strict=False))
        shared = next((n for n, (a, b) in enumerate(pairs) if a != b), len(pairs))
        if shared > depth:
            best, depth = number, shared
    return best


def _in_steps(place: Place) -> Place:
    """A dot parts steps even inside a name, since the policy's words for a place do not quote."""
    steps = (part.split(".") if isinstance(part, str) else [part] for part in place)
    return tuple(step for some in steps for step in some)


def _places(text: str) -> Iterator[tuple[int, Place]]:
    """Each header and setting, by line."""

    def keys(dotted: str) -> Place:
        return _in_steps(tuple(key.strip("\"'") for key in re.findall(_KEY, dotted)))

    table: Place = ()
    seen: Counter[Place] = Counter()
    for number, line in enumerate(text.split("\n"), start=1):
        if header := _HEADER.match(line):
            table = name = keys(header[2])
            if header[1] == "[[":
                table = (*name, seen[name])
                seen[name] += 1
            yield number, table
        elif setting := _SETTING.match(line):
            yield number, (*table, *keys(setting[1]))
