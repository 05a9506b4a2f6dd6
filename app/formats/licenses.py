"""Lists of software licences, as `--licenses` takes them: `matlab:2,ansys`."""

import re

from app.formats.counts import parse_count
from app.formats.errors import FormatError
from app.formats.messages import shown

_ITEM = re.compile(r"([a-z0-9_][a-z0-9_.@-]{0,63})(?: *[:*=] *([0-9]+))?")


def parse_licenses(text: str) -> tuple[tuple[str, int], ...]:
    """By name. One that is listed twice is wanted twice."""
    counts: dict[str, int] = {}
    for item in filter(None, map(str.strip, re.split("[,;]", text.lower()))):
        match = _ITEM.fullmatch(item)
        if match is None:
            raise FormatError(
                f"{shown(item)} is not a licence. Write NAME or NAME:COUNT, with commas."
            )
        count = parse_count(match[2] or "1", "number of licences", least=0, most=100_000_000)
        counts[match[1]] = counts.get(match[1], 0) + count
    return tuple(sorted(each for each in counts.items() if each[1]))
