"""Numbers, lengths of time and moments, as spreadsheets and scripts write them in a table."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal, InvalidOperation
from math import isfinite

from app.formats import units
from app.formats.errors import FormatError
from app.formats.messages import shown

MAX_CELL_CHARS = 200

_PLAIN = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_EITHER = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_SPACERS = re.compile("(?<=[0-9])[ '_\u2019\u00a0\u202f](?=[0-9]{3}(?![0-9]))")
_BY_MARK = {
    mark: re.compile(
        rf"[-+]?([0-9]+|[1-9][0-9]{{0,2}}([{other}][0-9]{{2,3}})*[{other}][0-9]{{3}})"
        rf"([{mark}][0-9]+)?([eE][-+]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_CLOCK = re.compile(r"(?:([0-9]+)(?:-| days?,? ))?([0-9]+):([0-9]{1,2}):([0-9]{1,2}(?:\.[0-9]+)?)")
_DATE = re.compile(
    r"""([0-9]{1,4})([-/.])([0-9]{1,2})\2([0-9]{1,4})
    (?:,?[ t_]+([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:\.[0-9]+)?))?\ ?([ap]m)?)?""",
    re.VERBOSE | re.IGNORECASE,
)
_WORDED = [
    f"{day}{clock}"
    for day in ("%d %b %Y", "%d %b %y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%d%b%Y")
    for clock in (" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S %z", "")
] + ["%b %d %H:%M:%S %Y"]
_MONTH_NAME = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]* ", re.IGNORECASE)
_SEPT = re.compile(r"(?<=\bsep)t\b", re.IGNORECASE)
_PACKED = re.compile("[0-9]{8}")
_ORDINAL = re.compile(r"(?<=[0-9])(st|nd|rd|th)\b")
_ZONE_WORD = re.compile(r" ?(UTC|GMT)$| ([A-Z]{2,4}T|UTC|MSK)(?=( [0-9]{4})?$)")
"""At the end, or before the year as `date` prints it."""
_DAY_ZERO = datetime(1899, 12, 30)  # noqa: DTZ001


class Ambiguous(FormatError):
    """A cell with two readings, which the rest of the table may yet decide between."""


class Cells:
    """Reads the cells of one table, and learns its habits from those that have one reading."""

    def __init__(self, decimal_mark: str | None) -> None:
        self.decimal_mark = decimal_mark
        self.day_first: bool | None = None
        self._worded = _WORDED[0]

    def number(self, text: str) -> float | None:
        """None if it is not written as one."""
        plain = self._plain(text)
        return None if plain is None else float(plain)

    def decimal(self, text: str) -> Decimal | None:
        """As `number`, but exact."""
        with suppress(InvalidOperation):  # an exponent of twenty digits
            return Decimal(self._plain(text) or "")
        return None

    def _plain(self, text: str) -> str | None:
        if text.isascii() and text.isdigit():
            return text
        if either := _EITHER.fullmatch(text):
            if self.decimal_mark is None:
                raise Ambiguous(
                    f"{shown(text)} may have a decimal mark or a thousands separator. "
                    "Save the file with commas between its columns, points in its decimals and "
                    "no thousands separators."
                )
            return text.replace(either[1], "." if either[1] == self.decimal_mark else "")
        if _PLAIN.fullmatch(text):
            if "." in text:
                self.decimal_mark = self.decimal_mark or "."
            return text
        text = _SPACERS.sub("", text)
        for mark, other in (".,", ",."):
            if _BY_MARK[mark].fullmatch(text):
                if mark in text or other in text:
                    self.decimal_mark = self.decimal_mark or mark
                return text.replace(other, "").replace(mark, ".")
        return None

    def seconds(self, text: str, unit_s: float) -> float:
        """A bare number is in `unit_s`."""
        if (number := self.number(text)) is not None:
            seconds = number * unit_s
        elif clock := _CLOCK.fullmatch(text):
            days, hours, minutes, rest = (float(part or 0) for part in clock.groups())
            seconds = ((days * 24 + hours) * 60 + minutes) * 60 + rest
        else:
            try:
                seconds = units.parse_duration(re.sub("^PT", "", text))
            except FormatError:
                raise FormatError(
                    f"{shown(text)} is not a length of time. Write 5400, 1:30:00 or 1h30m."
                ) from None
        if abs(seconds) > units.MAX_DURATION_S:
            raise FormatError(f"{shown(text)} is longer than {units.MAX_DURATION_YEARS} years.")
        return seconds

    def moment(self, text: str, unit_s: float | None) -> float:
        """In seconds. A date without an offset is in UTC."""
        if text[4:5] != "-" and (number := self.number(text)) is not None:
            if unit_s is None:  # counted from 1970, each unit has its own order of magnitude
                unit_s = next((unit for unit in (1, 1e-3, 1e-6) if number * unit < 1e11), 1e-9)
            if isfinite(number):
                return number * unit_s
        try:
            found = self._date(text.removesuffix("UTC").removesuffix("GMT").strip())
            return (found if found.tzinfo else found.replace(tzinfo=UTC)).timestamp()
        except Ambiguous:
            raise
        except (ValueError, OverflowError):
            raise FormatError(
                f"{shown(text)} is not a time. Write seconds, or a date such as 2024-03-31 14:05."
            ) from None

    def local(self, text: str, zone: tzinfo) -> datetime:
        """A date or time in `zone`. A number is 20240331, a spreadsheet's day, or Unix time."""
        try:
            if text[4:5] == "-" or _PACKED.fullmatch(text) or (count := self.number(text)) is None:
                found = self._zoned(_ORDINAL.sub("", text), zone)
            elif count < 1e6:
                found = _DAY_ZERO + timedelta(days=count)
            else:
                found = datetime.fromtimestamp(self.moment(text, None), UTC)
            return found.astimezone(zone) if found.tzinfo else found.replace(tzinfo=zone)
        except Ambiguous:
            raise
        except (ValueError, OverflowError, OSError):
            raise FormatError(f"{shown(text)} is not a date. Write one as 2024-03-31.") from None

    def _zoned(self, text: str, zone: tzinfo) -> datetime:
        """Abbreviations are not unique, so the only ones known are UTC's and those of `zone`."""
        named = _ZONE_WORD.search(text) if ":" in text or text.endswith("UTC") else None
        found = self._date(_ZONE_WORD.sub("", text) if named else text)
        if not named or found.tzinfo:
            return found
        if (word := named[1] or named[2]) in ("UTC", "GMT"):
            return found.replace(tzinfo=UTC)
        for fold in (0, 1):
            if (here := found.replace(tzinfo=zone, fold=fold)).tzname() == word:
                return here
        raise ValueError(text)

    def _date(self, text: str) -> datetime:
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        if found := _DATE.fullmatch(text):
            year, month, day = self._day(found)
            hour, half = int(found[5] or 0), (found[8] or "").lower()
            if half:
                hour = hour % 12 + 12 * (half == "pm")
            second, micro = divmod(round(float(found[7] or 0) * 1e6), 10**6)
            return datetime(year, month, day, hour, int(found[6] or 0), second, micro)  # noqa: DTZ001
        words = " ".join(re.sub(r",|(?<=\w)[-/](?=\w)|\.(?= )", " ", text).split())
        words = _SEPT.sub("", _WEEKDAY.sub("", words))
        may_be = _MONTH_NAME.search(words) and re.search("[0-9]:|[0-9]{2}$", words)
        for form in (self._worded, *_WORDED) if may_be else ():  # trying them all is slow
            with suppress(ValueError):
                moment, self._worded = datetime.strptime(words, form), form  # noqa: DTZ007
                return moment
        raise ValueError(text)

    def _day(self, found: re.Match[str]) -> tuple[int, int, int]:
        first, second, third = int(found[1]), int(found[3]), int(found[4])
        if len(found[1]) == 4:
            return first, second, third
        year = third if len(found[4]) == 4 else third + (1900 if third >= 70 else 2000)
        short = found[2] == "-" and len(found[1]) == len(found[4]) == 2
        if self.day_first is None and short and 1 <= second <= 12 < first and 1 <= third <= 31:
            raise Ambiguous(
                f"{shown(found[0])} may have its day or its year first. "
                "Write the year with four digits, or say --dates dmy."
            )
        if self.day_first is None and first != second:
            if found[2] != "." and max(first, second) <= 12:
                raise Ambiguous(
                    f"{shown(found[0])} may have its day or its month first. "
                    "Say which with --dates dmy or --dates mdy."
                )
            if max(first, second) > 31 or min(first, second) > 12:
                raise ValueError(found[0])
            self.day_first = second <= 12
        return (year, second, first) if self.day_first else (year, first, second)
