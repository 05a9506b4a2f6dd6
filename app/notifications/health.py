"""How mail and webhooks stand, by the latest tries."""

from datetime import timedelta

from sqlalchemy import func, select

from app.formats.units import plural
from app.notifications import settings
from app.notifications.models import SITE, deliveries
from app.notifications.posting import MAIL_LANE
from app.platform.database import Tx
from app.platform.health import Health

_LATE = timedelta(minutes=15)
_LOOKED_AT = 2000
_WHERE = "See the deliveries under Settings, Notifications."

_d = deliveries.c


def report(tx: Tx) -> list[Health]:
    """It names no address or host, and a user's own broken webhook is no fault of the site's."""
    spec, found = settings.read(tx), []
    if spec.smtp_host:
        found.append(_of(tx, "E-mail", by_mail=True))
    if spec.webhook_hosts:
        found.append(_of(tx, "Webhooks", by_mail=False))
    return found


def _of(tx: Tx, name: str, *, by_mail: bool) -> Health:
    its = _d.lane == MAIL_LANE if by_mail else _d.lane != MAIL_LANE
    overdue = select(func.count()).where(its, _d.waiting, _d.due_at < tx.now - _LATE)
    if late := tx.run(overdue).scalar_one():
        message = f"{plural(late, 'message')} should have gone 15 minutes ago. {_WHERE}"
        return Health(name=name, ok=False, message=message, at=tx.now)
    finished = ~_d.waiting | _d.error.is_not(None)
    newest = tx.run(select(func.max(_d.id))).scalar() or 0
    recent = select(*_d["user_id", "error", "tried_at"]).where(
        its, finished, _d.id > newest - _LOOKED_AT
    )
    rows = [row for row in tx.run(recent) if by_mail or row.user_id == SITE or not row.error]
    if (last := max(rows, key=lambda row: row.tried_at, default=None)) is None:
        return Health(name=name, ok=True, message="Nothing has been sent lately.")
    message = f"The last try failed. {_WHERE}" if last.error else "The last one was delivered."
    return Health(name=name, ok=not last.error, message=message, at=last.tried_at)
