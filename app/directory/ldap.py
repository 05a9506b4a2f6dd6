"""Asks an LDAP server who someone is. Nothing here touches the database."""

import re
import ssl
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit
from uuid import UUID

from ldap3 import BASE, NONE, SUBTREE, Connection, Server, Tls
from ldap3.core.exceptions import LDAPException
from ldap3.utils.conv import escape_bytes, escape_filter_chars

from app.directory.schemas import LdapSpec, Person, Trouble
from app.platform.errors import first_line
from app.platform.secrets import MissingSecret, read_secret

TIMEOUT_S = 5
MAX_NESTING = 10

_SIZE_LIMIT_EXCEEDED = 4
_REFUSED_BINDS = (19, 48, 49, 50, 53)
"""A wrong password, or one of the ways in which servers say that an account is locked."""
_OUT_OF_SIGHT = (10, 32, 50)
"""An entry that is on another server, has gone, or may not be read."""
_GUID = "objectguid"
_BARRING_FLAGS = 0x2 | 0x800 | 0x1000 | 0x2000
"""Of userAccountControl: disabled, or a domain's or a computer's, whose class is `person` too."""
_LOCKS = ("nsAccountLock", "msDS-UserAccountDisabled")
_FROM_1601_S = 11_644_473_600
_OF_A_PERSON = (
    *("displayName", "cn", "mail", "uid", "gidNumber", "memberOf"),
    *("userAccountControl", "accountExpires", *_LOCKS),
)
_FIRST_VALUE = re.compile(rb"[^=]*=((?:\\.|[^\\,+])*)", re.DOTALL)
_ESCAPE = re.compile(rb"\\(?:([0-9A-Fa-f]{2})|(.))", re.DOTALL)

Entry = Mapping[str, Any]
Holders = dict[str, list[str]]
"""By a group's DN, the groups that it is in. One connection asks once for each."""


def authenticate(spec: LdapSpec, name: str, password: str) -> Person | None:
    if not name or not password:  # a bind with no password is anonymous, and succeeds
        return None
    with _searcher(spec) as connection:
        found = _people(connection, spec, f"({spec.name_attribute}={escape_filter_chars(name)})")
        # A server matches loosely, and each other spelling would have a throttle of its own.
        if len(found) != 1 or name.casefold() not in _names(spec, found[0]):
            return None
        with _connected(spec, found[0]["dn"], password) as theirs:
            if theirs.bind():
                is_barred = _is_barred(found[0])
                return None if is_barred else _person(connection, spec, found[0], {}, name)
            if theirs.result["result"] in _REFUSED_BINDS:
                return None
            raise Trouble(f"{spec.url} cannot check passwords: {theirs.result['description']}.")


def look_up(spec: LdapSpec, subjects: Sequence[str], attribute: str) -> dict[str, Person]:
    """Those who are still there, by their value of an attribute that is or was `id_attribute`."""
    with _searcher(spec) as connection:
        _probe(connection, spec)  # or lost rights to search would look like everyone leaving
        found, holders = {}, Holders()
        for subject in subjects:
            for entry in _people(connection, spec, _by_subject(attribute, subject)):
                if not _is_barred(entry):
                    found[subject] = _person(connection, spec, entry, holders)
        return found


def check(spec: LdapSpec) -> str:
    with _searcher(spec) as connection:
        person = _probe(connection, spec)
        safety = "over TLS" if connection.server.ssl or connection.tls_started else "without TLS"
    return f"Connected {safety} as {spec.bind_dn or 'anonymous'}, and found {person.name}."


@contextmanager
def _connected(spec: LdapSpec, dn: str | None, password: str | None) -> Iterator[Any]:
    url, connection = urlsplit(spec.url), None
    secure = url.scheme == "ldaps"
    try:
        tls = Tls(validate=ssl.CERT_REQUIRED, ca_certs_file=spec.ca_file, sni=url.hostname)
        port = url.port or (636 if secure else 389)
        server = Server(
            url.hostname or "", port, secure, get_info=NONE, tls=tls, connect_timeout=TIMEOUT_S
        )
        # A referral would take the password to another server. Bytes skip ldap3's SASLprep,
        # which alters some passwords and refuses others.
        secret: Any = password and password.encode()
        connection = Connection(
            server, dn, secret, auto_referrals=False, read_only=True, receive_timeout=TIMEOUT_S
        )
        connection.check_names = False  # or ldap3 refuses or alters some DNs that a server gave
        connection.open(read_server_info=False)
        if not secure and spec.start_tls and not connection.start_tls(read_server_info=False):
            raise Trouble(f"{spec.url} would not start TLS.")
        yield connection
    except (LDAPException, OSError) as error:
        raise Trouble(f"Cannot use {spec.url}: {_cause(error)}.") from None
    finally:
        if connection is not None:
            with suppress(LDAPException, OSError):
                connection.unbind()


def _cause(error: Exception) -> str:
    """ldap3 wraps an error's text in tuples, several deep."""
    text = first_line(error)
    inner = re.search(r"certificate verify failed[^(]*|doesn.{1,2}t match any name", text)
    if inner is None:
        return text.strip("()'\",")[:300]
    return "its certificate is for another name" if "match" in inner[0] else inner[0].strip()


@contextmanager
def _searcher(spec: LdapSpec) -> Iterator[Any]:
    try:
        password = read_secret(spec.bind_password) if spec.bind_password else None
    except MissingSecret as error:
        raise Trouble(str(error).replace("the workers", "the API and the workers")) from None
    with _connected(spec, spec.bind_dn, password) as connection:
        if not connection.bind():
            who, why = spec.bind_dn or "an anonymous bind", connection.result["description"]
            raise Trouble(f"{spec.url} refused {who}: {why}.")
        yield connection


def _search(
    connection: Any,
    base: str,
    query: str,
    wanted: list[str],
    *,
    most: int = 0,
    scope: str = SUBTREE,
    excused: Sequence[int] = (),
) -> list[Entry]:
    connection.search(base, query, scope, attributes=wanted, size_limit=most, time_limit=TIMEOUT_S)
    code = connection.result["result"]
    if code and code not in excused:
        raise Trouble(f"The search under {base} failed: {connection.result['description']}.")
    return [each for each in connection.response if each["type"] == "searchResEntry"]


def _people(connection: Any, spec: LdapSpec, term: str) -> list[Entry]:
    wanted = {spec.name_attribute, spec.id_attribute, spec.unix_name_attribute or "uid"}
    query, names = f"(&{spec.user_filter}{term})", [*wanted.union(_OF_A_PERSON)]
    return _search(connection, spec.base_dn, query, names, most=2, excused=[_SIZE_LIMIT_EXCEEDED])


def _is_barred(entry: Entry) -> bool:
    """As Active Directory marks it, or 389 and FreeIPA. A lock for wrong passwords is not this."""
    locks = [each.lower() for name in _LOCKS for each in _values(entry, name)]
    # In tenths of a microsecond since 1601. Never is 0, or the largest number.
    has_expired = 0 < _number(entry, "accountExpires") <= (time.time() + _FROM_1601_S) * 1e7
    flags = _number(entry, "userAccountControl")
    return bool(flags & _BARRING_FLAGS) or has_expired or "true" in locks


def _number(entry: Entry, attribute: str) -> int:
    return next((int(each[:20]) for each in _values(entry, attribute) if each.isdecimal()), 0)


def _probe(connection: Any, spec: LdapSpec) -> Person:
    if spec.group_base_dn:
        _search(connection, spec.group_base_dn, "(objectClass=*)", ["cn"], scope=BASE)
    for entry in _people(connection, spec, f"({spec.name_attribute}=*)"):
        return _person(connection, spec, entry, {})
    raise Trouble(
        f"Nobody under {spec.base_dn} matches {spec.user_filter} and has {spec.name_attribute}."
    )


def _person(
    connection: Any, spec: LdapSpec, entry: Entry, holders: Holders, typed: str = ""
) -> Person:
    def first(*attributes: str | None) -> str:
        return next((v for each in attributes if each for v in _values(entry, each)), "")

    return Person(
        provider="ldap",
        subject=_subject(spec, entry),
        name=_names(spec, entry).get(typed.casefold()) or first(spec.name_attribute),
        full_name=first("displayName", "cn"),
        email=first("mail"),
        unix_name=first(spec.unix_name_attribute),
        groups=_groups(connection, spec, entry, holders),
    )


def _groups(connection: Any, spec: LdapSpec, entry: Entry, holders: Holders) -> list[str]:
    """Each by its DN and, if it is where the site's groups are, by its own name."""
    own = _values(entry, "memberOf")
    if spec.group_base_dn is None:
        named = set(own)
    else:
        terms = [f"(memberUid={escape_filter_chars(v)})" for v in _values(entry, "uid")]
        # A person's primary group need not list them.
        gids = map(escape_filter_chars, _values(entry, "gidNumber"))
        terms += [f"(&(objectClass=posixGroup)(gidNumber={each}))" for each in gids]
        named = set(_listing(connection, spec.group_base_dn, entry["dn"], *terms))
    level = dns = named.union(own)
    for _ in range(MAX_NESTING):
        holders.update({dn: _holding(connection, spec, dn) for dn in level if dn not in holders})
        above = {each for dn in level for each in holders[dn]}
        level, dns, named = above - dns, dns | above, named | above
    return sorted({*dns, *map(_own_name, named)})


def _holding(connection: Any, spec: LdapSpec, group: str) -> list[str]:
    if spec.group_base_dn:
        return _listing(connection, spec.group_base_dn, group)
    found = _search(
        connection, group, "(objectClass=*)", ["memberOf"], scope=BASE, excused=_OUT_OF_SIGHT
    )
    return [dn for entry in found for dn in _values(entry, "memberOf")]


def _listing(connection: Any, base: str, member: str, *terms: str) -> list[str]:
    dn = escape_filter_chars(member)
    query = f"(|(member={dn})(uniqueMember={dn}){''.join(terms)})"
    return [each["dn"] for each in _search(connection, base, query, ["cn"])]


def _own_name(dn: str) -> str:
    """Without RFC 4514's escapes. A name with an equals sign could pass for another group's DN."""
    value = found[1] if (found := _FIRST_VALUE.match(dn.encode())) else b""
    plain = _ESCAPE.sub(lambda each: each[2] or bytes.fromhex(each[1].decode()), value)
    name = plain.decode(errors="replace")
    return name if name and name.isprintable() and "=" not in name else dn


def _values(entry: Entry, attribute: str) -> list[str]:
    raw = entry["raw_attributes"].get(attribute) or []
    return [each.decode(errors="replace").replace("\0", "") for each in raw]


def _names(spec: LdapSpec, entry: Entry) -> dict[str, str]:
    return {name.casefold(): name for name in _values(entry, spec.name_attribute)}


def _subject(spec: LdapSpec, entry: Entry) -> str:
    raw = entry["raw_attributes"].get(spec.id_attribute)
    if not raw:
        raise Trouble(f"{entry['dn']} shows no {spec.id_attribute}, which identifies a person.")
    if spec.id_attribute.lower() == _GUID and len(raw[0]) == 16:
        return str(UUID(bytes_le=raw[0]))
    return _values(entry, spec.id_attribute)[0]


def _by_subject(attribute: str, subject: str) -> str:
    if attribute.lower() == _GUID:
        with suppress(ValueError):
            return f"({attribute}={escape_bytes(UUID(subject).bytes_le)})"
    return f"({attribute}={escape_filter_chars(subject)})"
