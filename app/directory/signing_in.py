"""Signing in through a provider.

A provider may take seconds, so these take the database, and hold no transaction while they ask.
Its library is loaded only on a site that has one.
"""

import hmac
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import BoundedSemaphore

from app.directory import health, people, settings
from app.directory.schemas import PROVIDERS, Check, OidcSpec, Person, Provider, SignInSpec, Trouble
from app.identity import passwords
from app.identity.caller import Caller
from app.platform.database import Database
from app.platform.errors import Invalid, NotFound, Refusal, Unauthenticated, Unavailable

log = logging.getLogger(__name__)

_turns = {"oidc": BoundedSemaphore(8), "ldap": BoundedSemaphore(8)}
"""So that a provider that hangs cannot take every thread of the API."""


def by_password(database: Database, name: str, password: str, address: str) -> Caller:
    def ask_directory() -> Caller | None:
        if (spec := _settings(database).ldap) is None:
            return None
        from app.directory import ldap

        with _asking(database, "ldap"):
            person = ldap.authenticate(spec, name.strip(), password)
        return _admit(database, person) if person else None

    return passwords.check_password(database, name, password, address, ask_directory)


def start_oidc(database: Database, flow: str, redirect_uri: str) -> str:
    """Where to send the browser."""
    spec = _oidc(database)
    from app.directory import oidc

    with _asking(database, "oidc"):
        return oidc.authorization_url(spec, flow, redirect_uri)


def finish_oidc(
    database: Database, flow: str, redirect_uri: str, *, state: str, code: str, error: str
) -> tuple[Caller, timedelta]:
    """With how long their session may last."""
    spec = _oidc(database)
    from app.directory import oidc

    expected = oidc.derived(flow, "state").encode()
    if not flow or not hmac.compare_digest(state.encode(errors="replace"), expected):
        raise Unauthenticated("That sign-in took too long, or began elsewhere. Start again.")
    if error or not code:
        raise Unauthenticated(f"The provider did not sign you in ({error[:60] or 'no code'}).")
    with _asking(database, "oidc"):
        person = oidc.finish(spec, flow, redirect_uri, code)
    return _admit(database, person), timedelta(hours=spec.session_hours)


def check(caller: Caller, spec: SignInSpec) -> list[Check]:
    """Of settings that need not be saved yet."""
    settings.require_keeper(caller)
    if not (spec.oidc or spec.ldap):
        raise Invalid("There is no provider to test. Fill in OIDC or LDAP first.")
    from app.directory import ldap, oidc

    checks = []
    for name in PROVIDERS:
        if provider := spec.provider(name):
            try:
                said = (
                    oidc.check(provider) if isinstance(provider, OidcSpec) else ldap.check(provider)
                )
                checks.append(Check(provider=name, ok=True, message=said))
            except Trouble as trouble:
                checks.append(Check(provider=name, ok=False, message=str(trouble)))
    return checks


def _settings(database: Database) -> SignInSpec:
    with database.read() as tx:
        return settings.read(tx)


def _oidc(database: Database) -> OidcSpec:
    if spec := _settings(database).oidc:
        return spec
    raise NotFound("This site has no single sign-on.")


@contextmanager
def _asking(database: Database, provider: Provider) -> Iterator[None]:
    """The cause of a failure goes to the status page and the log, and not to a stranger."""
    if not _turns[provider].acquire(timeout=1):
        raise Unavailable("Your organisation's sign-in is slow to answer. Try again shortly.")
    try:
        yield
    except Trouble as trouble:
        log.warning("Cannot sign in through %s: %s", provider.upper(), trouble)
        with database.write() as tx:
            health.record(tx, provider, str(trouble))
        raise Unavailable(
            "Your organisation's sign-in is not working. Try again shortly, or tell an admin, "
            "whose status page shows the cause."
        ) from None
    finally:
        _turns[provider].release()


def _admit(database: Database, person: Person) -> Caller:
    with database.write() as tx:
        outcome = people.admit(tx, person)
        if person.provider == "oidc":  # LDAP's record is the task's, which keeps its pace by it
            health.record(tx, "oidc", None)
    if isinstance(outcome, Refusal):
        raise outcome
    return outcome
