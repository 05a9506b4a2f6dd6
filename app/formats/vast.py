"""VAST's quota records, as `/api/quotas/` answers with them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from app.formats.cells import Cells
from app.formats.errors import FormatError
from app.formats.sizes import read_size
from app.formats.storage_report import Hints, Quota, Report
from app.formats.text import MAX_JSON_VALUES, count_json_values

USED_FIELDS = ("used_effective_capacity", "used_capacity")
"""The first is what sites hold against a quota's limits. The second stands in for it."""

_GAP = re.compile(r"[\s,]*")
_RESULTS = re.compile(r'"results"\s*:\s*\[')


def add_quota(report: Report, line: int, quota: Any) -> None:
    with report.reading(line):
        if not isinstance(quota, dict):
            raise FormatError("It is not a quota, which is an object with a path.")
        used = next((quota[key] for key in USED_FIELDS if quota.get(key) is not None), None)
        if used is None:
            raise FormatError(f"The quota has no {' or '.join(USED_FIELDS)}.")
        size = read_size(str(used), Cells("."), 1)
        if isinstance(path := quota.get("path"), str) and path.strip():
            report.add(line, path, size)
        elif label := quota.get("name") or quota.get("id"):
            report.add(line, Quota("quota", str(label)), size)
        else:
            raise FormatError("The quota has no path, name or id.")


def read_vast(text: str, hints: Hints) -> Report:
    """A list, a page or one quota, or several of those in a row."""
    if count_json_values(text) > MAX_JSON_VALUES:
        raise FormatError(f"The JSON has over {MAX_JSON_VALUES:,} values. Split it.")
    report, line, counted = Report("vast", hints), 1, 0
    try:
        for place, _, quota in _quotas(text):
            line, counted = line + text.count("\n", counted, place), place
            add_quota(report, line, quota)
    except json.JSONDecodeError as error:
        raise FormatError(f"The JSON is broken: {error.msg}.", line=error.lineno) from None
    except FormatError:
        raise
    except (RecursionError, ValueError):
        raise FormatError("The JSON nests too deeply, or holds a huge number.") from None
    return report


def _quotas(text: str) -> Iterator[tuple[int, int, Any]]:
    for start, end, value in _values(text, 0):
        if isinstance(value, list):
            yield from _values(text, start + 1)
        elif isinstance(value, dict) and isinstance(value.get("results"), list):
            found = _RESULTS.search(text, start, end)
            yield from _values(text, found.end()) if found else [(start, end, value)]
        else:
            yield start, end, value


def _values(text: str, place: int) -> Iterator[tuple[int, int, Any]]:
    """Each with its span, which `json.loads` does not tell, up to the end of the text or list."""
    decode = json.JSONDecoder().raw_decode
    while True:
        gap = _GAP.match(text, place)
        start = gap.end() if gap else place
        if text[start : start + 1] in ("", "]"):
            return
        value, place = decode(text, start)
        yield start, place, value
