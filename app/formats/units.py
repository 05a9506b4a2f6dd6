"""Durations, memory sizes and counts: as people type them, and as people like to read them."""

import math
import re
from fractions import Fraction

from app.formats.errors import FormatError
from app.formats.messages import shown

MAX_VALUE_CHARS = 64
MAX_DURATION_YEARS = 50  # its seconds still fit a 32-bit column
MAX_DURATION_S = MAX_DURATION_YEARS * 365 * 86_400
MAX_MEMORY_MB = 1024**3

_NUMBER = r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_CLOCK = re.compile(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2}|(?<=-))")
_TERM = re.compile(_NUMBER + r" *([a-z]+) *")
_SIZE = re.compile(r"\+?" + _NUMBER + r" *(?:([kmgtp])(?:i?b|i)?)?")
_AMOUNT = re.compile(
    r"([-+]?(?:(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+)) *([kmgt])?"
)

_UNIT_SECONDS = {
    word: seconds
    for seconds, words in (
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3_600, "h hr hrs hour hours"),
        (86_400, "d day days"),
        (604_800, "w week weeks"),
    )
    for word in words.split()
}
_UNIT_KB = {"k": 1, "m": 1024, "g": 1024**2, "t": 1024**3, "p": 1024**4}


def parse_duration(text: str) -> int:
    """Seconds, from Slurm's forms or plain ones such as `1h30m`. No limit is 0."""
    value = text.strip().lower()
    if value in ("unlimited", "infinite", "-1"):
        return 0
    seconds = None
    if len(value) <= MAX_VALUE_CHARS:
        clock = _CLOCK.fullmatch(value)
        seconds = _clock_seconds(clock[1], clock[2]) if clock else _plain_seconds(value)
    if seconds is None:
        raise FormatError(
            f"{shown(text)} is not a length of time. Write minutes (90), "
            "hours:minutes:seconds (1:30:00), days-hours (2-12), or with units (1h30m)."
        )
    if seconds > MAX_DURATION_S:
        raise FormatError(
            f"{shown(text)} is longer than {MAX_DURATION_YEARS} years. "
            "Write a shorter time, or UNLIMITED."
        )
    return seconds


def _clock_seconds(days: str | None, clock: str) -> int:
    fields = clock.split(":")
    scales = (60, 1) if days is None and len(fields) < 3 else (3_600, 60, 1)
    seconds = sum(int(field or 0) * scale for field, scale in zip(fields, scales, strict=False))
    return int(days or 0) * 86_400 + seconds


def _plain_seconds(value: str) -> int | None:
    total, position = Fraction(0), 0
    while term := _TERM.match(value, position):
        if term[2] not in _UNIT_SECONDS:
            return None
        total += Fraction(term[1]) * _UNIT_SECONDS[term[2]]
        position = term.end()
    return math.ceil(total) if value and position == len(value) else None


def format_duration(seconds: int) -> str:
    """`[D-]HH:MM:SS`, as Slurm prints it."""
    days, rest = divmod(seconds, 86_400)
    clock = f"{rest // 3_600:02d}:{rest // 60 % 60:02d}:{rest % 60:02d}"
    return f"{days}-{clock}" if days else clock


def parse_memory_mb(text: str) -> int:
    """MiB, rounded up. A bare number is MiB, and every unit is a power of 1,024."""
    value = text.strip().lower()
    size = _SIZE.fullmatch(value) if len(value) <= MAX_VALUE_CHARS else None
    if size is None:
        raise FormatError(
            f"{shown(text)} is not a size. Write a number with K, M, G or T, such as 500M or 4G."
        )
    whole, _, decimals = size[1].partition(".")
    scale: int = 1024 * 10 ** len(decimals)
    mb = -(-int(whole + decimals) * _UNIT_KB[size[2] or "m"] // scale)
    if mb > MAX_MEMORY_MB:
        raise FormatError(
            f"{shown(text)} is more than {format_memory(MAX_MEMORY_MB)}. "
            "Write a smaller size; a number without a unit means megabytes."
        )
    return mb


def parse_amount(text: str) -> float:
    """A number as the pages print one, such as `-1,500` or `2.5 M`."""
    found = _AMOUNT.fullmatch(text.strip().lower()) if len(text) <= MAX_VALUE_CHARS else None
    if found is None:
        raise FormatError(f"{shown(text)} is not a number. Write one such as 1500, 1,500 or 2.5M.")
    amount: Fraction = Fraction(found[1].replace(",", "")) * 1000 ** " kmgt".index(found[2] or " ")
    return int(amount) if amount.denominator == 1 else float(amount)


def parse_hours(text: str) -> int:
    """Seconds. A bare number is hours, and all else is as for `parse_duration`."""
    return parse_duration(f"{text}h" if re.fullmatch(_NUMBER, text.strip()) else text)


def format_memory(mb: int) -> str:
    """The largest unit that loses nothing, so that `parse_memory_mb` gives `mb` back."""
    for unit, size in (("T", 1024**2), ("G", 1024)):
        if mb and mb % size == 0:
            return f"{mb // size}{unit}"
    return f"{mb}M"


def human_duration(seconds: float) -> str:
    """At most two neighbouring units, such as "3 h 20 min"."""
    whole = max(0, round(seconds))
    for unit, size, next_unit, next_size in (
        ("d", 86_400, "h", 3_600),
        ("h", 3_600, "min", 60),
        ("min", 60, "s", 1),
    ):
        if whole >= size:
            first, second = whole // size, whole % size // next_size
            return f"{first:,} {unit} {second} {next_unit}" if second else f"{first:,} {unit}"
    return f"{whole} s"


def human_memory(mb: float) -> str:
    amount, unit = float(mb), "MB"
    for larger in ("GB", "TB", "PB"):
        if round(amount, 1) < 1024:
            break
        amount, unit = amount / 1024, larger
    return f"{amount:,.1f}".removesuffix(".0") + f" {unit}"


def human_cpus(millicpus: int) -> str:
    return f"{millicpus / 1000:,.3f}".rstrip("0").removesuffix(".")


def plural(count: int, word: str) -> str:
    """The count and its noun. Only regular English plurals are known."""
    if count == 1:
        return f"1 {word}"
    if word.endswith(("s", "x", "ch", "sh")):
        return f"{count:,} {word}es"
    if word.endswith("y") and word[-2:-1] not in "aeiou":
        return f"{count:,} {word[:-1]}ies"
    return f"{count:,} {word}s"


def percent(fraction: float) -> str:
    """Whole, but for a small one."""
    return f"{fraction * 100:.2g}%" if 0.0001 <= fraction < 0.1 else f"{fraction:.0%}"
