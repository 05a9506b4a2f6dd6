"""Passwords, and the throttle on guessing them.

Hashing takes tens of milliseconds, too long for a write transaction. So unlike other services
these functions take the database, and open short transactions around the hash.
"""

import math
import threading
from collections.abc import Callable
from datetime import timedelta
from functools import cache

from pwdlib import PasswordHash
from sqlalchemy import delete, func, select
from sqlmodel import select as select_model

from app.identity import audit, links, tokens, users
from app.identity.caller import Caller
from app.identity.models import SignInTry, User, sign_in_tries
from app.identity.schemas import PasswordChange
from app.platform.database import Database, Tx
from app.platform.errors import Forbidden, Invalid, Throttled, Unauthenticated

MIN_LENGTH = 8
WINDOW = timedelta(minutes=5)
TRIES_PER_NAME = 5
TRIES_PER_ADDRESS = 50

_hasher = PasswordHash.recommended()
_hashing = threading.BoundedSemaphore(2)  # each hash takes 64 MiB


def hash_password(password: str) -> str:
    if len(password) < MIN_LENGTH:
        raise Invalid(f"A password needs at least {MIN_LENGTH} characters.", field="password")
    with _hashing:
        return _hasher.hash(password)


def check_password(
    database: Database,
    name: str,
    password: str,
    address: str,
    ask_directory: Callable[[], Caller | None] = lambda: None,
) -> Caller:
    """The directory is never sent a password that was meant for a local user."""
    counted_as = name.strip().casefold()  # as a directory compares names
    # The try is counted before it is checked, so that parallel guesses cannot outrun the count.
    with database.write() as tx:
        _count_try(tx, counted_as, address)
        meant = _meant_by(tx, name.strip())
        local = any(_is_local(tx, each) for each in meant)
    user = meant[0] if len(meant) == 1 else None
    stored = user.password_hash if user else None
    # An unknown name takes as long as a wrong password, so that timing does not list the users.
    against = stored or _decoy()
    with _hashing:
        right = _hasher.verify(password, against)
    if right and user and not user.disabled:
        caller: Caller | None = Caller(user.id, user.name, user.role)
    else:
        caller = None if local or right else ask_directory()
    if caller is None:
        raise Unauthenticated("That name and password do not match.", field="password")
    with database.write() as tx:
        tx.run(delete(sign_in_tries).where(sign_in_tries.c.user_name == counted_as))
    return caller


def set_password(
    database: Database, caller: Caller, name: str, change: PasswordChange, address: str
) -> None:
    """Also signs the user out of every browser."""
    if name != caller.name:
        caller.require_admin("set another user's password")
    with database.read() as tx:
        user = users.require(tx, name)
        has_one, linked = user.password_hash is not None, links.of_user(tx, user.id)
    if linked and not caller.is_admin:  # it would still work after they had left the directory
        raise Forbidden("You sign in through your organisation, so change your password there.")
    if name != caller.name or not has_one:
        caller.require_lasting("set passwords")
    hashed = hash_password(change.password)
    if has_one and name == caller.name:
        try:
            check_password(database, name, change.current_password or "", address)
        except Unauthenticated:
            raise Invalid("That is not your current password.", field="current_password") from None
    with database.write() as tx:
        user = users.require(tx, name)
        user.password_hash = hashed
        tokens.end_sessions(tx, user.id)
        audit.record(tx, caller, "user.password", name)


def forget_old_tries(tx: Tx) -> None:
    tx.run(delete(sign_in_tries).where(sign_in_tries.c.at <= tx.now - WINDOW))


def _meant_by(tx: Tx, name: str) -> list[User]:
    """The user of that very name or, with none, those who differ from it only in case."""
    if user := users.find(tx, name):
        return [user]
    return list(tx.exec(select_model(User).where(func.lower(User.name) == name.casefold())))


def _is_local(tx: Tx, user: User) -> bool:
    in_ldap = any(each.provider == "ldap" for each in links.of_user(tx, user.id))
    return user.password_hash is not None and not in_ldap


def _count_try(tx: Tx, name: str, address: str) -> None:
    tx.lock("sign-in")
    recent = select(sign_in_tries.c.at).where(sign_in_tries.c.at > tx.now - WINDOW)
    for same, allowed in (
        (sign_in_tries.c.user_name == name, TRIES_PER_NAME),
        (sign_in_tries.c.address == address, TRIES_PER_ADDRESS),
    ):
        query = recent.where(same).order_by(sign_in_tries.c.at.desc()).offset(allowed - 1)
        if oldest := tx.run(query.limit(1)).scalar():
            wait_s = math.ceil((oldest + WINDOW - tx.now).total_seconds())
            raise Throttled(
                f"Too many wrong passwords. Try again in {math.ceil(wait_s / 60)} min.",
                retry_after_s=wait_s,
            )
    tx.add(SignInTry(user_name=name, address=address, at=tx.now))


@cache
def _decoy() -> str:
    return hash_password(tokens.new_secret())
