"""A period kept in the address as `from` and `to`: whole days in the site's zone, both included."""

from datetime import date, datetime, time, timedelta, tzinfo

from app.pages.forms import Form

DAY = timedelta(days=1)

Days = tuple[date, date]


def by_calendar(today: date) -> dict[str, Days]:
    month = today.replace(day=1)
    next_month = (month + 31 * DAY).replace(day=1)
    return {
        "This month": (month, next_month - DAY),
        "Last month": ((month - DAY).replace(day=1), month - DAY),
        "This year": (date(today.year, 1, 1), date(today.year, 12, 31)),
    }


def chosen(form: Form, usual: Days) -> Days:
    """The usual one where the form is blank or has errors."""
    for name, blank in zip(("from", "to"), usual, strict=True):
        form.values[name] = form[name].strip() or blank.isoformat()
    first, last = given(form)
    return (first, last) if first and last else usual


def given(form: Form) -> tuple[date | None, date | None]:
    """None for a blank bound, and for both if either has an error."""
    first, last = _day(form, "from"), _day(form, "to")
    if first and last and first > last:
        form.refuse("to", "The period ends before it starts.")
    return (None, None) if form.errors.keys() & {"from", "to"} else (first, last)


def bounds(
    first: date | None, last: date | None, zone: tzinfo
) -> tuple[datetime | None, datetime | None]:
    """Half-open."""
    return (
        datetime.combine(first, time(), zone) if first else None,
        datetime.combine(last + DAY, time(), zone) if last else None,
    )


def _day(form: Form, name: str) -> date | None:
    if not (text := form[name].strip()):
        return None
    try:
        day = date.fromisoformat(text)
    except ValueError:
        day = date.min
    if 1900 <= day.year <= 9998:
        return day
    form.refuse(name, "Write a date such as 2026-03-01.")
    return None
