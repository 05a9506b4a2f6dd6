"""Times as logs write them, in a stated zone unless they carry an offset."""

from datetime import datetime, timedelta
from itertools import product
from zoneinfo import ZoneInfo

from app.formats.counts import is_digits
from app.formats.errors import FormatError
from app.formats.messages import shown
from app.formats.moments import FIRST_YEAR, LAST_YEAR

NO_TIME = frozenset(("", "Unknown", "None", "N/A", "0", "4294967294", "4294967295"))

_PAST_THE_HOUR = {f":{s // 60:02d}:{s % 60:02d}": s for s in range(3600)}
_MAX_HOURS_KEPT = 200_000

Seconds = int | None


class LocalTimes:
    def __init__(self, zone: ZoneInfo) -> None:
        self._zone = zone
        self._hours: dict[str, int] = {}
        """The start of each hour seen so far in which the clocks do not change."""

    def of_run(
        self, submit: str, eligible: str, start: str, end: str, elapsed_s: Seconds
    ) -> tuple[Seconds, ...]:
        """In the hour that the clocks repeat, the reading that fits the job's other times."""
        hours, rest = self._hours, _PAST_THE_HOUR
        try:
            return (
                hours[submit[:13]] + rest[submit[13:]],
                hours[eligible[:13]] + rest[eligible[13:]] if eligible else None,
                hours[start[:13]] + rest[start[13:]],
                hours[end[:13]] + rest[end[13:]],
            )
        except KeyError:
            readings = [self._readings(each) for each in (submit, eligible, start, end)]
        if all(len(each) == 1 for each in readings):
            return tuple(each[0] for each in readings)
        return min(product(*readings), key=lambda times: _misfit(times, elapsed_s))

    def _readings(self, text: str) -> tuple[Seconds, ...]:
        if text in NO_TIME:
            return (None,)
        if is_digits(text) and 9 <= len(text) <= 11:
            return (int(text),)
        try:
            moment = datetime.fromisoformat(text.replace("/", "-"))
        except ValueError:
            moment = None
        if moment is None or len(text) <= 10 or not FIRST_YEAR <= moment.year <= LAST_YEAR:
            raise FormatError(
                f"{shown(text)} is not a time. Write it as 2030-01-31T16:00:00, or in seconds "
                "since 1970."
            )
        if moment.tzinfo:
            return (int(moment.timestamp()),)
        if text[13:] in _PAST_THE_HOUR and len(self._hours) < _MAX_HOURS_KEPT:
            hour = moment.replace(minute=0, second=0)
            first, last = self._local(hour), self._local(hour + timedelta(seconds=3599))
            if len(first) == len(last) == 1 and last[0] - first[0] == 3599:
                self._hours[text[:13]] = first[0]
        return self._local(moment)

    def _local(self, moment: datetime) -> tuple[int, ...]:
        first, second = (int(moment.replace(tzinfo=self._zone, fold=n).timestamp()) for n in (0, 1))
        return (first, second) if second > first else (first,)


def _misfit(times: tuple[Seconds, ...], elapsed_s: Seconds) -> tuple[int, ...]:
    known, (*_, start, end) = [each for each in times if each], times
    off_s = abs(end - start - elapsed_s) if start and end and elapsed_s is not None else 0
    return off_s, known != sorted(known), known[-1] - known[0]
