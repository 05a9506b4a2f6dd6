"""How Fairgate knows its own things again in Slurm."""

import re
from datetime import timedelta

from app.formats.slurm_jobs import Sighting

RESERVATION_PREFIX = "fairgate-"
EMERGENCY_PREFIX = f"{RESERVATION_PREFIX}emergency-"
CLOCK_SLACK = timedelta(minutes=5)
"""How far the controller's clock may be behind ours."""
_BOOST = 10**9
_TOKEN = re.compile(r"fairgate-order:([0-9a-f]{16})")


def marked(comment: str, token: str) -> str:
    """A submission has this comment until Slurm's id for it is on record."""
    return f"fairgate-order:{token} {comment}".rstrip()


def unmarked(comment: str) -> str:
    return _TOKEN.sub("", comment, count=1).lstrip()


def token_in(comment: str) -> str | None:
    return found[1] if (found := _TOKEN.search(comment)) else None


def nice_for(emergency_id: int) -> int:
    """It outweighs any priority that Slurm works out, and names the emergency too."""
    return -_BOOST - emergency_id


def boost_of(nice: int) -> int | None:
    return -nice - _BOOST if nice < -_BOOST else None


def emergency_of(job: Sighting) -> int | None:
    reservation = str(job.details.get("reservation", ""))
    number = reservation.removeprefix(EMERGENCY_PREFIX)
    if number != reservation and number.isdecimal():
        return int(number)
    return boost_of(int(job.listed.Nice)) if job.listed else None
