"""The site's mail server, and where it may send."""

from app.identity import audit
from app.identity.caller import Caller
from app.notifications import addresses
from app.notifications.models import LOCK
from app.notifications.schemas import NotificationsSpec
from app.platform import saved_settings
from app.platform.database import Tx


def read(tx: Tx) -> NotificationsSpec:
    return NotificationsSpec.model_validate(saved_settings.read(tx, "notifications"))


def get(tx: Tx, caller: Caller) -> NotificationsSpec:
    caller.require_admin("see how notifications are sent")
    return read(tx)


def save(tx: Tx, caller: Caller, spec: NotificationsSpec) -> None:
    caller.require_admin("change how notifications are sent")
    tx.lock(LOCK)
    body = spec.model_dump(mode="json", exclude_defaults=True)
    saved_settings.save(tx, "notifications", body)
    audit.record(tx, caller, "notifications.change", "site", **body)


def mail_problem(spec: NotificationsSpec, address: str | None) -> str | None:
    """Why the site cannot write to that address."""
    if not spec.smtp_host:
        return "This site has no mail server, so it sends no e-mail, even for --mail-type."
    if not address:
        return "You have not given an e-mail address, so you get no mail."
    if not addresses.is_mailbox(address):
        return f"{address[:80]} is not an address that this site can write to."
    if spec.mail_domains and not addresses.is_within(address, spec.mail_domains):
        return f"This site sends mail only to {', '.join(spec.mail_domains)}, and not to {address}."
    return None


def host_problem(spec: NotificationsSpec, url: str) -> str | None:
    """Why no webhook may go there."""
    origin = addresses.target_of(url).origin
    if origin in spec.webhook_hosts:
        return None
    return f"Webhooks may not go to {origin}. An admin can allow that host."
