"""A request's window, and the grant that an approver makes of the request."""

from datetime import UTC, datetime, timedelta

from app.emergencies.schemas import EmergencyView, Narrowing
from app.engine.model import Grant
from app.inventory import catalog, site
from app.platform.database import Tx
from app.platform.errors import Invalid

MAX_WINDOW = timedelta(days=31)
MAX_NOTICE = timedelta(days=366)


def window(tx: Tx, starts_at: str | datetime, ends_at: str | datetime) -> tuple[datetime, datetime]:
    """It starts no earlier than now."""

    def moment(given: str | datetime, field: str) -> datetime:
        return given if isinstance(given, datetime) else site.read_moment(tx, given, field)

    start, end = max(moment(starts_at, "starts_at"), tx.now), moment(ends_at, "ends_at")
    if end <= start:
        what = "which is in the past" if end <= tx.now else "before it starts"
        when = catalog.load(tx).moment(end.timestamp())
        raise Invalid(f"It would end at {when}, {what}.", field="ends_at")
    if start - tx.now > MAX_NOTICE:
        raise Invalid("It must start within a year.", field="starts_at")
    if end - start > MAX_WINDOW:
        raise Invalid(f"A window is at most {MAX_WINDOW.days} days long.", field="ends_at")
    return start, end


def grant_of(tx: Tx, asked: EmergencyView, less: Narrowing) -> Grant:
    """As a boost."""
    start, end = window(tx, less.starts_at or asked.starts_at, less.ends_at or asked.ends_at)
    cpus, gpus = less.cpus or asked.cpus, asked.gpus if less.gpus is None else less.gpus
    when = catalog.load(tx).moment
    for field, is_more, most in (
        ("cpus", cpus > asked.cpus, f"{asked.cpus:,} CPUs"),
        ("gpus", gpus > asked.gpus, f"{asked.gpus:,} GPUs"),
        ("starts_at", start < asked.starts_at, f"a start at {when(asked.starts_at.timestamp())}"),
        ("ends_at", end > asked.ends_at, f"an end at {when(asked.ends_at.timestamp())}"),
    ):
        if is_more:
            raise Invalid(f"The request is for {most}. Grant no more than that.", field=field)
    span, users = (start.timestamp(), end.timestamp()), frozenset(asked.users)
    return Grant(asked.id, "boost", asked.account, *span, cpus * 1000, gpus, asked.partition, users)


def moment_of(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)
