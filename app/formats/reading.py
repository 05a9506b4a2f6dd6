"""Gathering the options of one dialect: repeats, clashes, and which line set what."""

import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

from app.formats.errors import FormatError
from app.formats.messages import Warnings, shown

MAX_REPEATS = 20

Fields = dict[str, Any]  # keys of Options
Warn = Callable[[str], None]
Reader = Callable[[str, Warn], Fields]

_VARIABLE = re.compile(r"\$(?:\{?[A-Za-z_0-9]{1,60}\}?|\()")
# Slurm refuses these together in one script.
EXCLUSIVE = (
    ("memory_mb", "memory_per_cpu_mb", "memory_per_gpu_mb"),
    ("cpus_per_task", "cpus_per_gpu"),
)


class Setting(NamedTuple):
    """One option as it was given."""

    option: str
    text: str
    line: int | None
    fields: Fields

    @property
    def place(self) -> str:
        return self.option if self.line is None else f"{self.option} on line {self.line}"


class Reading:
    """The last setting of each option, in the order given.

    Options that are `taken` are the caller's to act on: only their text is kept.
    """

    def __init__(self, warnings: Warnings, taken: Collection[str] = ()) -> None:
        self._taken = taken
        self.warnings = warnings
        self.settings: dict[str, Setting] = {}
        self._times_given: dict[str, int] = {}

    def read(self, option: str, text: str, line: int | None, reader: Reader) -> None:
        """Read one value. It replaces whatever an earlier use of the option asked for."""
        fields = {} if option in self._taken else self.convert(option, text, line, reader)
        earlier = self.settings.pop(option, None)
        # A flag is meant to override a directive.
        repeated = earlier and (earlier.line is None or line is not None)
        if earlier and repeated and earlier.fields and earlier.fields != fields:
            self.warnings.add(
                line,
                f"{shown(text)} replaces {shown(earlier.text)}, given for {earlier.place}. "
                "Keep only one.",
            )
        self.settings[option] = Setting(option, text, line, fields)

    def add(self, option: str, text: str, line: int | None, reader: Reader) -> None:
        """Read more items of a comma list that grows with each use of its option."""
        self.convert(option, text, line, reader)
        if earlier := self.settings.get(option):
            text = f"{earlier.text},{text}"
        fields = self.convert(option, text, line, reader, again=True)
        self.settings[option] = Setting(option, text, line, fields)

    def convert(
        self, option: str, text: str, line: int | None, reader: Reader, *, again: bool = False
    ) -> Fields:
        """Run a reader, putting the line and the option into what it has to say."""
        self._times_given[option] = self._times_given.get(option, 0) + (not again)
        if self._times_given[option] > MAX_REPEATS:
            raise FormatError(
                f"{option} is given more than {MAX_REPEATS} times. Keep only one.", line=line
            )
        warn = partial((Warnings() if again else self.warnings).add, line)
        try:
            fields = reader(text, warn)
        except FormatError as error:
            hint = " Variables are not expanded in directives." if line and "$" in text else ""
            raise FormatError(f"{option}: {error}{hint}", line=line) from None
        if line and "$" in text and (variable := _VARIABLE.search(str(fields))):
            warn(
                f"{variable[0]} in {option} is used as written, because variables are not "
                "expanded in directives. Write the value itself."
            )
        return fields

    def resolve(self) -> tuple[Fields, dict[str, Setting]]:
        """The fields asked for, and the setting that each came from."""
        fields: Fields = {}
        sources: dict[str, Setting] = {}
        for setting in self.settings.values():
            for key, value in setting.fields.items():
                if key in fields and fields[key] != value:
                    self._clash(key, sources[key], setting)
                fields[key], sources[key] = value, setting
        for keys in EXCLUSIVE:
            rivals = [setting for key, setting in sources.items() if key in keys]
            if len(rivals) > 1:
                raise FormatError(
                    f"{rivals[1].option} cannot be combined with {rivals[0].place}. Keep only one.",
                    line=rivals[1].line,
                )
        return fields, sources

    def _clash(self, key: str, earlier: Setting, later: Setting) -> None:
        if key == "gpu_type":
            raise FormatError(
                f"{later.option} {shown(later.text)} names another GPU type than {earlier.place}. "
                "Ask for one type.",
                line=later.line,
            )
        self.warnings.add(
            later.line, f"{later.option} overrides {key} from {earlier.place}. Keep only one."
        )
