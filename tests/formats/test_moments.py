from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from app.formats.errors import FormatError
from app.formats.moments import parse_moment

# The clocks go forward at 02:00 on the next day.
NOW = datetime(2026, 3, 7, 14, 30, tzinfo=ZoneInfo("America/New_York"))


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2026-07-01", "2026-07-01T00:00:00-04:00"),
        ("2026-07-01 08:05", "2026-07-01T08:05:00-04:00"),
        ("2026-07-01T08:05:09.5", "2026-07-01T08:05:09-04:00"),
        ("2026-07-01T12:00Z", "2026-07-01T08:00:00-04:00"),
        ("2026-07-01T14:00:00+02:00", "2026-07-01T08:00:00-04:00"),
        ("now", "2026-03-07T14:30:00-05:00"),
        ("now+60", "2026-03-07T14:31:00-05:00"),
        ("now+1hour", "2026-03-07T15:30:00-05:00"),
        ("now-5minutes", "2026-03-07T14:25:00-05:00"),
        ("now+1day", "2026-03-08T15:30:00-04:00"),
        ("16:00", "2026-03-07T16:00:00-05:00"),
        ("4:15 PM", "2026-03-07T16:15:00-05:00"),
        ("12am", "2026-03-08T00:00:00-05:00"),
        ("09:00", "2026-03-08T09:00:00-04:00"),
        ("02:30", "2026-03-08T03:30:00-04:00"),
        ("midnight", "2026-03-08T00:00:00-05:00"),
        ("noon", "2026-03-08T12:00:00-04:00"),
        ("teatime", "2026-03-07T16:00:00-05:00"),
        ("today", "2026-03-07T00:00:00-05:00"),
        ("tomorrow", "2026-03-08T00:00:00-05:00"),
        ("tomorrow 16:00", "2026-03-08T16:00:00-04:00"),
        ("01/31", "2027-01-31T00:00:00-05:00"),
        ("02/29", "2028-02-29T00:00:00-05:00"),
        ("013135", "2035-01-31T00:00:00-05:00"),
        ("01/31/35-08:00", "2035-01-31T08:00:00-05:00"),
        ("uts1800000000", "2027-01-15T03:00:00-05:00"),
    ],
)
def test_moments_are_read_in_the_site_zone(text: str, moment: str) -> None:
    assert parse_moment(text, NOW).isoformat() == moment


@pytest.mark.parametrize(
    "text",
    ["", "soon", "16", "25:00", "13pm", "2026-02-30", "9999-12-31", "now+1eon", "uts" + "9" * 50],
)
def test_other_text_is_refused(text: str) -> None:
    with pytest.raises(FormatError, match=r"Write|Use a year"):
        parse_moment(text, NOW)
