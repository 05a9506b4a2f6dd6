"""Notices LDAP users who have left, or whose groups have changed, without their signing in."""

import logging
from datetime import datetime, timedelta

from sqlalchemy import select

from app.directory import health, people, settings
from app.directory.models import contacts
from app.directory.schemas import Person, SignInSpec, Trouble
from app.identity import links
from app.identity.models import identities, users
from app.platform.database import Database, Record, chunks
from app.platform.runtime import Runtime

EVERY = timedelta(minutes=5)

_COMMITTED_AT_ONCE = 50
_LINKED = (
    select(identities, *users.c["disabled", "full_name", "email", "unix_name"])
    .join_from(identities, users)
    .where(identities.c.provider == "ldap", identities.c.subject.is_not(None))
)

log = logging.getLogger(__name__)


def run(runtime: Runtime) -> None:
    database = runtime.database
    with database.read() as tx:
        spec, began = settings.read(tx), tx.now
        if spec.ldap is None:
            return
        last = tx.run(select(contacts).filter_by(provider="ldap")).first()
        if last and not last.trouble and began < last.at + EVERY:
            return
        linked = tx.run(_LINKED).all()
    from app.directory import ldap

    trouble = None
    try:
        found = ldap.look_up(spec.ldap, [row.subject for row in linked])
    except Trouble as error:  # an outage takes nobody's access away
        trouble = str(error)
        if not last or last.trouble != trouble:
            log.warning("Cannot read the directory: %s", trouble)
    else:
        changed = [row for row in linked if _differs(spec, row, found.get(row.subject))]
        for some in chunks(changed, _COMMITTED_AT_ONCE):
            _take_in(database, spec, some, found, began)
    with database.write() as tx:
        health.record(tx, "ldap", trouble)


def _differs(spec: SignInSpec, row: Record, person: Person | None) -> bool:
    if person is None or not people.is_welcome(spec, person):
        return not row.disabled
    details = people.details_of(person).items()
    return row.gone or row.groups != person.groups or any(getattr(row, k) != v for k, v in details)


def _take_in(
    database: Database,
    spec: SignInSpec,
    rows: list[Record],
    found: dict[str, Person],
    began: datetime,
) -> None:
    with database.write() as tx:
        tx.lock("identity")
        now = settings.read(tx)
        for row in rows if now.ldap == spec.ldap else ():
            for link in links.of_user(tx, row.user_id):
                # A sign-in since the search began has newer facts.
                newer = link.seen_at and link.seen_at > began
                if (link.provider, link.subject) == ("ldap", row.subject) and not newer:
                    people.refresh(tx, now, link, found.get(row.subject))
