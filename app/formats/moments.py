"""Points in time for `--begin` and `--deadline`: ISO 8601, and the forms that sbatch takes."""

import re
from calendar import isleap
from datetime import UTC, date, datetime, timedelta

from app.formats.counts import is_digits
from app.formats.errors import FormatError
from app.formats.messages import shown
from app.formats.units import parse_duration

MAX_MOMENT_CHARS = 64
FIRST_YEAR, LAST_YEAR = 1970, 2999

_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_NAMED_DAYS = {"today": 0, "tomorrow": 1}
_RELATIVE = re.compile(r"now(?: *([+-]) *([0-9].*))?")
_EPOCH = re.compile(r"uts([0-9]+)")
_ISO_WITH_OFFSET = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[t ][0-9:.]+(?:z|[+-][0-9:]+)")
_DAY_AND_CLOCK = re.compile(
    r"""
    (?: (?P<named_day> today|tomorrow )
      | (?P<iso_day> [0-9]{4}-[0-9]{1,2}-[0-9]{1,2} )
      | (?P<us_day> [0-9]{1,2}[/.][0-9]{1,2} (?:[/.](?:[0-9]{4}|[0-9]{2}))? )
      | (?P<packed_day> [0-9]{4} (?:[0-9]{2})? )
    )?
    (?: (?:^|[t\ -])
        (?: (?P<named_hour> [a-z]+ )
          | (?P<hour> [0-9]{1,2} )
            (?: :(?P<minute> [0-9]{2} ) (?: :(?P<second> [0-9]{2} ) (?:\.[0-9]+)? )? )?
            \ ?(?P<half> am|pm )?
        )
    )?
    """,
    re.VERBOSE,
)
# Whether text is a moment does not depend on the day on which it is read.
_ANY_DAY = datetime(2030, 1, 1, tzinfo=UTC)


def parse_moment(text: str, now: datetime) -> datetime:
    """The moment, in the zone of `now`. A time without a day is the next one to come."""
    value = text.strip().lower()
    try:
        moment = _read(value, now) if 0 < len(value) <= MAX_MOMENT_CHARS else None
    except (ValueError, OverflowError):
        moment = None
    if moment is None:
        raise FormatError(
            f"{shown(text)} is not a date or time. "
            "Write 2030-01-31T16:00, 16:00, tomorrow, midnight or now+2hours."
        )
    if not FIRST_YEAR <= moment.year <= LAST_YEAR:
        raise FormatError(
            f"{shown(text)} is out of range. Use a year from {FIRST_YEAR} to {LAST_YEAR}."
        )
    # Going through UTC turns a time that the clocks skip into one that exists.
    return moment.astimezone(UTC).astimezone(now.tzinfo)


def check_moment(text: str) -> None:
    """Refuse what `parse_moment` refuses, for a caller that has no clock."""
    parse_moment(text, _ANY_DAY)


def _read(value: str, now: datetime) -> datetime | None:
    if relative := _RELATIVE.fullmatch(value):
        amount = relative[2] or "0"
        seconds = parse_duration(amount + "s" if is_digits(amount) else amount)
        # In UTC, an hour from now is an hour even on the night that the clocks change.
        return now.astimezone(UTC) + timedelta(seconds=-seconds if relative[1] == "-" else seconds)
    if epoch := _EPOCH.fullmatch(value):
        return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=int(epoch[1]))
    if _ISO_WITH_OFFSET.fullmatch(value):
        return datetime.fromisoformat(value.upper())
    parts = _DAY_AND_CLOCK.fullmatch(value)
    if parts is None:
        return None
    named_day, clock = _read_day(parts, now.date()), _read_clock(parts, bool(parts["iso_day"]))
    if clock is None:
        return None
    day = named_day or now.date()
    moment = datetime(day.year, day.month, day.day, *clock, tzinfo=now.tzinfo)
    return moment + timedelta(days=1) if named_day is None and moment <= now else moment


def _read_day(parts: re.Match[str], today: date) -> date | None:
    if parts["named_day"]:
        return today + timedelta(days=_NAMED_DAYS[parts["named_day"]])
    if parts["iso_day"]:
        return date(*map(int, parts["iso_day"].split("-")))
    written = parts["us_day"] or parts["packed_day"]
    if written is None:
        return None
    fields = re.split("[/.]", written) if parts["us_day"] else re.findall("..", written)
    month, day, *years = map(int, fields)
    if years:
        return date(years[0] + 2000 if years[0] < 100 else years[0], month, day)
    year = today.year + ((month, day) < (today.month, today.day))
    while (month, day) == (2, 29) and not isleap(year):
        year += 1
    return date(year, month, day)


def _read_clock(parts: re.Match[str], hour_is_enough: bool) -> tuple[int, int, int] | None:
    if name := parts["named_hour"]:
        return (_NAMED_HOURS[name], 0, 0) if name in _NAMED_HOURS else None
    if parts["hour"] is None:
        return 0, 0, 0
    hour = int(parts["hour"])
    if parts["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    elif parts["minute"] is None and not hour_is_enough:
        return None
    return hour, int(parts["minute"] or 0), int(parts["second"] or 0)
