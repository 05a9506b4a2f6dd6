"""Calendar months, and the moments at which they begin and end."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from sqlalchemy import select

from app.billing.models import closed_months
from app.inventory import site
from app.platform.database import Record, Tx
from app.platform.errors import Invalid

_MONTH = re.compile(r"(\d{4})-(\d\d?)", re.ASCII)


class Month(NamedTuple):
    year: int
    number: int

    def __str__(self) -> str:
        return f"{self.year}-{self.number:02}"

    @property
    def name(self) -> str:
        return f"{self.first:%B %Y}"

    @property
    def first(self) -> date:
        return date(self.year, self.number, 1)

    @property
    def end(self) -> date:
        """The first day that is not in it."""
        return self.plus(1).first

    @property
    def days(self) -> int:
        return (self.end - self.first).days

    def plus(self, months: int) -> "Month":
        year, index = divmod(self.year * 12 + self.number - 1 + months, 12)
        return Month(year, index + 1)


def parse(text: str) -> Month:
    found = _MONTH.fullmatch(text.strip())
    if not (found and 1970 <= int(found[1]) <= 2999 and 1 <= int(found[2]) <= 12):
        message = f"'{text[:40]}' is not a month from 1970 to 2999. Write one such as 2026-03."
        raise Invalid(message, field="month")
    return Month(int(found[1]), int(found[2]))


def of(day: date) -> Month:
    return Month(day.year, day.month)


def given(tx: Tx, text: str | None, *, otherwise: int = 0) -> Month:
    """If there is no text, so many months from this one."""
    return parse(text) if text else of(site.today(tx)).plus(otherwise)


def between(first: Month, last: Month) -> list[Month]:
    count = (last.year - first.year) * 12 + last.number - first.number + 1
    return [first.plus(each) for each in range(count)]


def days_from(first: date, end: date) -> list[date]:
    return [first + timedelta(days=each) for each in range((end - first).days)]


def closed(tx: Tx) -> dict[Month, Record]:
    """Those that have been drafted, oldest first."""
    query = select(closed_months).order_by(closed_months.c.month)
    return tx.once("closed months", lambda: {parse(row.month): row for row in tx.run(query)})


def bounds(tx: Tx, month: Month) -> tuple[datetime, datetime]:
    """A closed month keeps its own, so a change of zone moves no day across them."""
    known, zone = closed(tx), site.zone(tx)

    def start_of(later: Month) -> datetime:
        if later in known:
            return known[later].starts_at  # type: ignore[no-any-return]
        if (earlier := later.plus(-1)) in known:
            return known[earlier].ends_at  # type: ignore[no-any-return]
        return datetime.combine(later.first, time(), zone).astimezone(UTC)

    return start_of(month), start_of(month.plus(1))
