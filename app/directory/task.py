"""Notices users who have left, or whose LDAP groups have changed, without their signing in."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import select

from app.directory import health, mapping, people, settings
from app.directory.models import contacts
from app.directory.schemas import LdapSpec, Person, SignInSpec, Trouble
from app.identity import links
from app.identity.models import Identity, identities, users
from app.platform.database import Database, Record, Tx, chunks
from app.platform.runtime import Runtime

EVERY = timedelta(minutes=5)

_COMMITTED_AT_ONCE = 50
_TOO_MANY_TO_LEAVE = 3
"""If all of so many users vanish together, the settings are more likely wrong."""
_LINKED = (
    select(identities, *users.c["disabled", "full_name", "email", "unix_name"])
    .join_from(identities, users)
    .where(identities.c.provider == "ldap", identities.c.subject.is_not(None))
)

log = logging.getLogger(__name__)


def run(runtime: Runtime) -> None:
    _disable_absent(runtime.database)
    _follow_ldap(runtime.database)


def _disable_absent(database: Database) -> None:
    """An OIDC provider cannot be asked about anyone who is not signing in."""
    with database.read() as tx:
        absent = _absent(tx, settings.read(tx))
    if absent:
        with database.write() as tx:
            tx.lock("identity")
            spec = settings.read(tx)
            for link in _absent(tx, spec):
                people.refresh(tx, spec, link, None)


def _absent(tx: Tx, spec: SignInSpec) -> list[Identity]:
    if not (spec.oidc and spec.oidc.absent_days):
        return []
    since = tx.now - timedelta(days=spec.oidc.absent_days)
    query = select(identities).filter_by(issuer=spec.oidc.issuer).join(users)
    query = query.where(identities.c.seen_at < since, ~users.c.disabled)
    if spec.ldap:  # which says itself who has left
        in_ldap = _LINKED.with_only_columns(users.c.id).correlate(None)
        query = query.where(users.c.id.not_in(in_ldap))
    return [Identity(**row._mapping) for row in tx.run(query.limit(_COMMITTED_AT_ONCE))]


def _follow_ldap(database: Database) -> None:
    with database.read() as tx:
        spec, began = settings.read(tx), tx.now
        if spec.ldap is None:
            return
        last = tx.run(select(contacts).filter_by(provider="ldap")).first()
        if last and not last.trouble and began < last.at + EVERY:
            return
        linked, short = tx.run(_LINKED).all(), mapping.short_of_groups(tx, spec, "ldap")
    trouble = None
    try:
        found = _look_up(spec.ldap, spec.issuer("ldap"), linked)
    except Trouble as error:  # an outage takes nobody's access away
        trouble = str(error)
        if not last or last.trouble != trouble:
            log.warning("Cannot read the directory: %s", trouble)
    else:
        changed = [
            r for r in linked if r.user_id in short or _differs(spec, r, found.get(r.user_id))
        ]
        for some in chunks(changed, _COMMITTED_AT_ONCE):
            _take_in(database, spec, some, found, began)
    with database.write() as tx:
        health.record(tx, "ldap", trouble)


def _look_up(spec: LdapSpec, issuer: str, linked: Sequence[Record]) -> dict[int, Person]:
    """By user. Each is sought by the attribute that they were linked by."""
    from app.directory import ldap

    found: dict[int, Person] = {}
    for each in sorted({issuer, *(row.issuer for row in linked)}):
        ids = {row.subject: row.user_id for row in linked if row.issuer == each}
        there = ldap.look_up(spec, list(ids), each.removeprefix("ldap:"))
        found |= {ids[subject]: person for subject, person in there.items()}
    expected = {row.user_id for row in linked if row.issuer == issuer and not row.disabled}
    if len(expected) >= _TOO_MANY_TO_LEAVE and not expected & found.keys():
        raise Trouble(
            f"It shows none of the {len(expected):,} users who sign in through it, so nobody is "
            "disabled. Check the address, base_dn and user_filter."
        )
    return found


def _differs(spec: SignInSpec, row: Record, person: Person | None) -> bool:
    if row.issuer != spec.issuer("ldap"):
        return person is not None
    if person is None or not people.is_welcome(spec, person):
        return not row.disabled
    details = people.details_of(person).items()
    return row.gone or row.groups != person.groups or any(getattr(row, k) != v for k, v in details)


def _take_in(
    database: Database,
    spec: SignInSpec,
    rows: list[Record],
    found: dict[int, Person],
    began: datetime,
) -> None:
    with database.write() as tx:
        tx.lock("identity")
        now = settings.read(tx)
        for row in rows if now.ldap == spec.ldap else ():
            for link in links.of_user(tx, row.user_id):
                # A sign-in since the search began has newer facts.
                newer = link.seen_at and link.seen_at > began
                if (link.issuer, link.subject) != (row.issuer, row.subject) or newer:
                    continue
                person = found.get(row.user_id)
                if link.issuer == now.issuer("ldap"):
                    people.refresh(tx, now, link, person)
                elif person:  # one who is not found may only lack the old attribute
                    people.move_link(tx, now, link, person)
