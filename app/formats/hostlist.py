"""Host lists in Slurm's notation, such as `gpu[01-04,07],login`."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import groupby, product
from typing import NamedTuple

from app.formats.counts import MAX_DIGITS, is_digits
from app.formats.errors import FormatError
from app.formats.messages import shown

MAX_NAMES = 100_000
MAX_NAME_CHARS = 255
MAX_LIST_CHARS = 4 * 1024**2

_ITEM = re.compile(r"(?>(?:[^\s,\[\]]++|\[[^\[\]]*+\])+)|[\[\]]")
_BRACKET = re.compile(r"\[([^\[\]]*+)\]")
_NAME_TEXT = re.compile(r"[A-Za-z0-9._-]*")
_DIGIT_RUN = re.compile(r"[0-9]+")


class _Span(NamedTuple):
    numbers: range
    width: int


class _Item(NamedTuple):
    texts: list[str]  # what stands before, between and after the brackets
    brackets: list[list[_Span]]

    @property
    def size(self) -> int:
        return math.prod(sum(len(span.numbers) for span in spans) for spans in self.brackets)


def expand(text: str) -> list[str]:
    """Every name, in Slurm's order, repeats included."""
    return [name for item in _read_items(text) for name in _names(item)]


def count_names(text: str) -> int:
    """Check a list and count its names without building them."""
    return sum(item.size for item in _read_items(text))


def _read_items(text: str) -> list[_Item]:
    if len(text) > MAX_LIST_CHARS or text.count(",") + text.count("[") > 2 * MAX_NAMES:
        raise _too_many(text)
    items, total = [], 0
    for match in _ITEM.finditer(text):
        if match[0] in "[]":
            raise FormatError(
                f"The brackets in the host list {shown(text)} do not pair up. "
                "Write ranges as in n[1-3,7]."
            )
        items.append(_read_item(match[0]))
        total += items[-1].size
        if total > MAX_NAMES:
            raise _too_many(text)
    return items


def _too_many(text: str) -> FormatError:
    return FormatError(
        f"The host list {shown(text)} has more than {MAX_NAMES:,} names or "
        f"{MAX_LIST_CHARS >> 20} MiB of text. Name fewer, with ranges as in n[1-64]."
    )


def _read_item(item: str) -> _Item:
    if item.count("[") > MAX_NAME_CHARS:
        raise _too_long(item)
    pieces = _BRACKET.split(item)
    texts = pieces[::2]
    fixed = "".join(texts)
    if not _NAME_TEXT.fullmatch(fixed):
        raise FormatError(
            f"{shown(item)} is not a host name. Use letters, digits, dots, hyphens and underscores."
        )
    brackets = [[_read_span(part, item) for part in inside.split(",")] for inside in pieces[1::2]]
    digits = sum(
        max(max(span.width, len(str(span.numbers[-1]))) for span in spans) for spans in brackets
    )
    if len(fixed) + digits > MAX_NAME_CHARS:
        raise _too_long(item)
    return _Item(texts, brackets)


def _too_long(item: str) -> FormatError:
    return FormatError(
        f"The host name {shown(item)} is longer than {MAX_NAME_CHARS} characters. Shorten it."
    )


def _read_span(part: str, item: str) -> _Span:
    low, dash, high = part.strip().partition("-")
    high = high if dash else low
    if not all(is_digits(end) and len(end) <= MAX_DIGITS for end in (low, high)):
        raise FormatError(
            f"{shown(part)} in {shown(item)} is not a number or a range. "
            "Write ranges as in n[1-3,7]."
        )
    if int(low) > int(high):
        raise FormatError(f"The range in {shown(item)} runs backwards. Write {high}-{low}.")
    return _Span(range(int(low), int(high) + 1), len(low))


def _names(item: _Item) -> Iterator[str]:
    if not item.brackets:
        yield item.texts[0]
        return
    *leading, last = (
        [f"{text}{number:0{span.width}d}" for span in spans for number in span.numbers]
        for text, spans in zip(item.texts, item.brackets, strict=False)
    )
    # Slurm turns the last bracket fastest, then the first, the second and so on.
    for backwards in product(*reversed(leading)):
        prefix = "".join(reversed(backwards))
        for ending in last:
            yield prefix + ending + item.texts[-1]


def fold(names: Iterable[str], *, sort: bool = True) -> str:
    """Join names, folding the numbers at their ends into ranges."""
    hosts = [_split_number(name) for name in names]
    if sort:
        keys = {prefix: natural_key(prefix) for prefix in {prefix for prefix, _ in hosts}}
        hosts.sort(key=lambda host: (keys[host[0]], len(host[1]), host[1]))
    parts = []
    for (prefix, numbered), group in groupby(hosts, key=lambda host: (host[0], bool(host[1]))):
        numbers = [number for _, number in group]
        if numbered and len(numbers) > 1:
            parts.append(f"{prefix}[{_fold_numbers(numbers)}]")
        else:
            parts.extend(prefix + number for number in numbers)
    return ",".join(parts)


def _split_number(name: str) -> tuple[str, str]:
    prefix = name.rstrip("0123456789")
    return (prefix, name[len(prefix) :]) if len(name) - len(prefix) <= MAX_DIGITS else (name, "")


def _fold_numbers(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(low if low == high else f"{low}-{high}" for low, high in runs)


def natural_key(name: str) -> str:
    """A string that sorts n2 before n10. It is about three times as long as the name at most."""
    # The name itself breaks the tie between n1 and n01, so that a key can serve as a cursor.
    return f"{_DIGIT_RUN.sub(_led_by_length, name)} {name}"


def _led_by_length(run: re.Match[str]) -> str:
    digits = run[0].lstrip("0")
    return f"{min(len(digits), 99):02d}{digits}"
