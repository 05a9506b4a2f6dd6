"""The lines of `slurm.conf` and of `sacctmgr dump`, which may come one after the other."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from app.formats.messages import shown
from app.formats.past import Rejected

_COMMENT = re.compile(r"(?<!\\)#.*")
_SETTING = re.compile(r"""\s*+([A-Za-z][\w.]*+)\s*+[+]?=(?:\s++(?![\w.]++=))?("[^"]*+"|\S*+)""")
_ASSOCIATION = re.compile(
    r"""(cluster|parent|account|user|qos)\s*+-\s*+('[^']*+'|"[^"]*+"|[^:\s]++)(.*)""", re.IGNORECASE
)
# It may hold quotes, but not the start of another, or each unclosed one would read the whole line.
_QUOTED = r"""'(?:(?!=\s*+'\s*+[^:]).)*?'(?=\s*+(?::|$))"""
_OPTION = re.compile(
    rf""":\s*+(\w++)\s*+[+]?=\s*+({_QUOTED}|"[^"]*+"|(?>(?:gres/\w++:|:(?=\d)|[^:])*))"""
)
_PASTED = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'", "\u00a0": " ", "\x1a": " "})  # noqa: RUF001
_BLOCKS = ("nodename", "partitionname", "nodeset", "downnodes", "frontendname", "switchname")
_MAX_LINE_CHARS = 65_536


class Line(NamedTuple):
    number: int
    kind: str
    """In lower case: one of `_BLOCKS` or a dump's word, or empty for the cluster's settings."""
    name: str
    values: dict[str, str]
    """By key, in lower case."""


def read_lines(text: str) -> Iterator[Line | Rejected]:
    for number, line in _joined(text):
        if len(line) > _MAX_LINE_CHARS:
            yield Rejected(number, f"It is over {_MAX_LINE_CHARS:,} characters long.")
        elif entry := _ASSOCIATION.fullmatch(line):
            values = {key.lower(): _bare(value) for key, value in _OPTION.findall(entry[3])}
            yield Line(number, entry[1].lower(), _bare(entry[2]), values)
        elif line.lower().startswith(("include ", "include\t")):
            yield Rejected(number, f"Give {shown(line[8:].strip())} too: no Include is followed.")
        elif settings := _settings(line):
            kind = next(iter(settings))
            named = kind in _BLOCKS
            yield Line(number, kind * named, settings.pop(kind) if named else "", settings)
        else:
            yield Rejected(number, "It is not a setting of slurm.conf, or a line of sacctmgr dump.")


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Without comments. A backslash at a line's end carries it on."""
    held: list[str] = []
    for number, raw in enumerate([*re.split("\r\n?|\n", text.translate(_PASTED)), ""], 1):
        line = raw.strip(" \t\ufeff")
        line = (line if _ASSOCIATION.match(line) else _COMMENT.sub("", line)).rstrip()
        if line.endswith("\\"):
            held.append(" " * raw[:1].isspace() + line[:-1])
            continue
        if whole := "".join([*held, " " * raw[:1].isspace(), line]).strip():
            yield number - len(held), whole
        held = []


def _settings(line: str) -> dict[str, str]:
    found, at = {}, 0
    while setting := _SETTING.match(line, at):
        found[setting[1].lower()], at = _bare(setting[2]), setting.end()
    # The value of a cluster's setting can have spaces, as a program's arguments do.
    return found if at == len(line) or next(iter(found), "nodename") not in _BLOCKS else {}


def _bare(value: str) -> str:
    value = value.strip()
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] in "'\"" else value
