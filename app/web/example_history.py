"""A made-up history to try an import with, for REST and the pages alike."""

from datetime import UTC, timedelta

from fastapi import Response

from app.identity.caller import Caller
from app.imports import uploads
from app.platform.database import Database
from app.reports import capacity
from app.reports.periods import midnight
from app.site import demo_history
from app.web.tables import attachment

_GAP = timedelta(days=7)


def example_history(db: Database, caller: Caller) -> Response:
    """A month that ended before the site's first node came."""
    caller.require_admin(uploads.ACTION)
    with db.read() as tx:
        end = midnight((capacity.known_since(tx) or tx.now).date(), UTC) - _GAP
    lines = demo_history.sacct_lines(5000, end, days=30)
    return attachment("\n".join([*lines, ""]).encode(), "synthetic-sacct", "txt")
