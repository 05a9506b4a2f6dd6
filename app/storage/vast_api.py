"""Reads the quotas of a VAST appliance."""

import base64
import json
import re
import ssl
import time
from collections.abc import Iterator
from typing import Any

import httpx

from app.formats.errors import FormatError
from app.formats.storage_report import Report
from app.formats.vast import add_quota
from app.platform.errors import first_line
from app.storage.paths import MAX_PATHS

PAGE_SIZE = 500
MAX_PAGE_BYTES = 32 << 20
TIMEOUT_S = 30.0
DEADLINE_S = 240.0
PAUSES_S = (1.0, 4.0)
"""Before the second and third try of a page."""

_PASSING = (408, 429, 500, 502, 503, 504)


class Unreadable(Exception):
    """Its message is shown on the tier, and never holds the secret."""


class _TryAgain(Unreadable):
    pass


class _NotFound(Unreadable):
    pass


def read_quotas(url: str, secret: str, ca_file: str | None) -> Report:
    """All of them or none. A `line` of the report is a quota's place in the list."""
    report, (scheme, credentials) = Report("vast"), _authorization(secret)
    try:
        # No proxy, redirect or `next` address is followed, so the secret goes to this host alone.
        with httpx.Client(
            base_url=url.removesuffix("/api"),
            headers={"Authorization": f"{scheme} {credentials}", "Accept": "application/json"},
            timeout=TIMEOUT_S,
            verify=_trust(ca_file),
            trust_env=False,
        ) as http:
            for number, quota in enumerate(_quotas(http, time.monotonic() + DEADLINE_S), 1):
                if number > MAX_PATHS:
                    raise Unreadable(f"It lists over {MAX_PATHS:,} quotas.")
                add_quota(report, number, quota)
    except (Unreadable, FormatError, httpx.InvalidURL) as error:
        said = str(error).replace(credentials, "…").replace(secret, "…")  # a server may echo it
        raise Unreadable(said) from None
    return report


def _authorization(secret: str) -> tuple[str, str]:
    """VAST has API tokens only from release 5.3."""
    if ":" in secret and secret.isprintable():
        return "Basic", base64.b64encode(secret.encode()).decode()
    if not re.fullmatch("[!-~]+", secret):
        raise Unreadable("The secret is neither a token, which is one word, nor USER:PASSWORD.")
    return "Api-Token", secret


def _quotas(http: httpx.Client, deadline: float) -> Iterator[Any]:
    """A bare list does not say whether more follows, and a server may cap its pages below what
    was asked. So it ends only at a page that is empty, missing, or the same as the one before."""
    page, before, paged = 1, None, True
    while True:
        try:
            body = _page(http, page, deadline)
        except _NotFound:
            if paged:
                raise
            return
        paged = isinstance(body, dict)
        quotas = body.get("results") if paged else body
        if not isinstance(quotas, list):
            raise Unreadable("It answered with something other than a list of quotas.")
        # Not the whole quota: its use may change between two requests.
        first = [(q.get("id"), q.get("path")) if isinstance(q, dict) else q for q in quotas[:1]]
        if first == before and paged:
            raise Unreadable(f"It answered page {page} with the page before.")
        if not quotas or first == before:
            return
        yield from quotas
        if paged and not body.get("next"):
            return
        page, before = page + 1, first


def _page(http: httpx.Client, page: int, deadline: float) -> Any:
    for pause_s in PAUSES_S:
        try:
            return _fetch(http, page, deadline)
        except _TryAgain:
            time.sleep(pause_s)
    return _fetch(http, page, deadline)


def _fetch(http: httpx.Client, page: int, deadline: float) -> Any:
    body = bytearray()
    try:
        with http.stream(
            "GET", "/api/quotas/", params={"page": page, "page_size": PAGE_SIZE}
        ) as got:
            _check(got.status_code)
            for piece in got.iter_bytes():
                body += piece
                if len(body) > MAX_PAGE_BYTES:
                    raise Unreadable(f"A page is over {MAX_PAGE_BYTES >> 20} MiB.")
                if time.monotonic() > deadline:
                    raise Unreadable(f"The list took over {DEADLINE_S:g} s to arrive.")
        return json.loads(body)
    except httpx.TimeoutException:
        raise _TryAgain(f"It gave no answer within {TIMEOUT_S:g} s.") from None
    except httpx.RequestError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise Unreadable(
                "Its certificate is not trusted for this address. Set the tier's vast_ca_file."
            ) from None
        raise _TryAgain(f"The connection failed: {first_line(error)[:200]}.") from None
    except (ValueError, RecursionError):
        raise Unreadable("Its answer is not JSON. Check the address.") from None


def _check(status: int) -> None:
    if status in (401, 403):
        raise Unreadable(f"It refused the token or password ({status}).")
    if status in _PASSING:
        raise _TryAgain(f"It answered {status}.")
    if status != 200:
        moved = ", a redirect, which is not followed" if 300 <= status < 400 else ""
        fault = _NotFound if status == 404 else Unreadable
        raise fault(f"It answered {status}{moved}. Check the address.")


def _trust(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise Unreadable(f"Cannot read {ca_file}: {cause}.") from None
