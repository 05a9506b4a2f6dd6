"""Which of the submitter's variables a job gets, as sbatch's `--export` says."""

import re
from collections.abc import Mapping

from app.formats.errors import FormatError
from app.formats.messages import shown

MAX_EXPORT_CHARS = 100_000

_ITEM = re.compile(r"""([^,=]*+)(?:=(?:"([^"]*+)"|'([^']*+)'|([^,]*+)))?(?:,|\Z)""")
_NAME = re.compile(r"[^\s\0]+")


def exported(export: str | None, environment: Mapping[str, str]) -> dict[str, str]:
    """`ALL`, `NONE`, `NAME` and `NAME=value`, with commas. A value given here always wins."""
    if export is None or not export.strip():
        return dict(environment)
    if len(export) > MAX_EXPORT_CHARS:
        raise FormatError(
            f"The export list {shown(export)} is over {MAX_EXPORT_CHARS:,} characters. "
            "Put long values in a file."
        )
    everything = False
    named: dict[str, str] = {}
    for item in _ITEM.finditer(export):
        name = item[1].strip()
        value = next((value for value in item.groups()[1:] if value is not None), None)
        if value is not None:
            if not _NAME.fullmatch(name) or "\0" in value:
                raise FormatError(
                    f"{shown(item[0].removesuffix(','))} cannot be exported. Write NAME=value."
                )
            named[name] = value
        elif name.upper() == "ALL":
            everything = True
        elif name.upper() not in ("NONE", "NIL") and name in environment:
            named.setdefault(name, environment[name])
    return {**environment, **named} if everything else named
