"""Where mail and webhooks may go."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_LABEL = "[A-Za-z0-9_](?:[A-Za-z0-9_-]{0,61}[A-Za-z0-9])?"
DOMAIN = rf"{_LABEL}(?:\.{_LABEL}){{0,9}}"
# Less than mail allows: `%` and `!` ask a server to relay, and `=?` starts an encoded word.
MAILBOX = rf"[A-Za-z0-9_+'-]{{1,64}}(?:\.[A-Za-z0-9_+'-]{{1,64}}){{0,9}}@{DOMAIN}"

# One strict reading serves both the check and the request, so the two cannot disagree on the host.
_URL = re.compile(
    rf"(?P<scheme>https?)://(?P<host>{DOMAIN}|\[[0-9a-f:]{{2,39}}\])(?::(?P<port>[0-9]{{1,5}}))?"
    r'(?P<path>[/?][!"$-\[\]-~]*)?',
    re.ASCII | re.IGNORECASE,
)
_PORTS = {"http": 80, "https": 443}


class Target(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str

    @property
    def origin(self) -> str:
        port = "" if self.port == _PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{self.host}{port}"


def target_of(url: str) -> Target:
    found = _URL.fullmatch(url)
    if found is None or not 0 < int(found["port"] or 1) < 65536:
        raise ValueError(
            "should be a URL such as https://hooks.example.org/fairgate, in ASCII, "
            "with no user name, space or #"
        )
    scheme, path = found["scheme"].lower(), found["path"] or ""
    port = int(found["port"] or _PORTS[scheme])
    return Target(scheme, found["host"].lower(), port, path if path[:1] == "/" else f"/{path}")


def origin_of(entry: str) -> str:
    """Of an entry in the list of allowed hosts. It means HTTPS unless it says otherwise."""
    try:
        target = target_of(entry if "://" in entry else f"https://{entry}")
    except ValueError:
        target = None
    if target is None or target.path != "/":
        raise ValueError(
            f"'{entry[:80]}' will not do: give one host with no path or wildcard, "
            "such as hooks.example.org or http://10.0.0.5:8080"
        )
    return target.origin


def is_mailbox(text: str) -> bool:
    return len(text) <= 254 and re.fullmatch(MAILBOX, text) is not None


def is_within(address: str, domains: Iterable[str]) -> bool:
    """Whether it is at one of them, or under one."""
    its = "." + address.rpartition("@")[2].lower()
    return any(its.endswith(f".{domain.lower()}") for domain in domains)
