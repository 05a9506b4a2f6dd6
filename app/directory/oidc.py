"""OpenID Connect's code flow. Nothing here touches the database.

One random secret, kept in the browser's cookie, gives a flow its state, nonce and PKCE verifier.
So a stranger who starts a sign-in stores nothing, and any API process can finish it.
"""

import hmac
import json
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode

import httpx
from authlib.common.errors import AuthlibBaseError
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc import jws, jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from app.directory.schemas import OidcSpec, Person, Trouble, checked_https, is_loopback
from app.platform.errors import Unauthenticated, first_line
from app.platform.secrets import MissingSecret, read_secret

TIMEOUT_S = 8
LEEWAY_S = 120
MAX_ANSWER_BYTES = 1 << 20

_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
"""Public keys only: neither `none` nor a shared secret."""
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")

Document = dict[str, Any]


def derived(flow: str, purpose: str) -> str:
    return hmac.new(flow.encode(errors="replace"), purpose.encode(), "sha256").hexdigest()


def authorization_url(spec: OidcSpec, flow: str, redirect_uri: str) -> str:
    with _client(spec) as http:
        metadata = _discover(http, spec)
    return prepare_grant_uri(
        metadata["authorization_endpoint"],
        spec.client_id,
        "code",
        redirect_uri,
        " ".join(dict.fromkeys(["openid", *spec.scopes.split()])),
        derived(flow, "state"),
        nonce=derived(flow, "nonce"),
        code_challenge=create_s256_code_challenge(derived(flow, "verifier")),
        code_challenge_method="S256",
    )


def finish(spec: OidcSpec, flow: str, redirect_uri: str, code: str) -> Person:
    with _client(spec) as http:
        metadata = _discover(http, spec)
        asked = {"code": code, "redirect_uri": redirect_uri, "grant_type": "authorization_code"}
        token = _redeem(http, spec, metadata, asked | {"code_verifier": derived(flow, "verifier")})
        claims = _verified(spec, token, _keys(http, metadata), derived(flow, "nonce"))
        wanted = (spec.name_claim, spec.groups_claim, spec.unix_name_claim, "name", "email")
        lacking = any(_claim(claims, each) is None for each in wanted if each)
        if lacking and metadata.get("userinfo_endpoint"):
            bearer = {"Authorization": f"Bearer {token.get('access_token')}"}
            more = _document(http, metadata["userinfo_endpoint"], bearer)
            if more.get("sub") != claims["sub"]:
                raise Trouble("The provider's userinfo is about someone else than its ID token.")
            claims = more | claims
    return _person(spec, claims)


def check(spec: OidcSpec) -> str:
    _secret(spec)
    with _client(spec) as http:
        count = len(_keys(http, _discover(http, spec)).keys)
    return (
        f"Read its configuration and {count} signing key{'s' * (count != 1)}. "
        "Only a real sign-in tries the client's id and secret."
    )


@contextmanager
def _client(spec: OidcSpec) -> Iterator[httpx.Client]:
    try:
        trust = ssl.create_default_context(cafile=spec.ca_file) if spec.ca_file else True
    except OSError as error:
        raise Trouble(f"Cannot read {spec.ca_file}: {first_line(error)}.") from None
    try:
        proxied = not is_loopback(spec.issuer)
        with httpx.Client(verify=trust, timeout=TIMEOUT_S, trust_env=proxied) as http:
            yield http
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, OSError) as error:
        raise Trouble(f"Cannot reach {spec.issuer}: {first_line(error)}.") from None


def _ask(
    http: httpx.Client, url: str, headers: Mapping[str, str], body: str | None = None
) -> tuple[int, Any]:
    """The status, and the JSON if there is any."""
    headers = {"Accept": "application/json", **headers}
    with http.stream("POST" if body else "GET", url, headers=headers, content=body) as response:
        data = b""
        for chunk in response.iter_bytes():
            if len(data := data + chunk) > MAX_ANSWER_BYTES:
                raise Trouble(f"{url} answered with over {MAX_ANSWER_BYTES >> 20} MiB.")
    try:
        return response.status_code, json.loads(data)
    except (ValueError, RecursionError):
        return response.status_code, None


def _document(http: httpx.Client, url: str, headers: Mapping[str, str] = {}) -> Document:
    status, found = _ask(http, url, headers)
    if status != httpx.codes.OK or not isinstance(found, dict):
        raise Trouble(f"{url} answered {status}, and not with the JSON that was expected.")
    return found


def _discover(http: httpx.Client, spec: OidcSpec) -> Document:
    metadata = _document(http, f"{spec.issuer.rstrip('/')}/.well-known/openid-configuration")
    if (stated := metadata.get("issuer")) != spec.issuer:
        raise Trouble(
            f"The provider calls itself {stated!r:.200}. The issuer must be exactly that."
        )
    for name in (*_ENDPOINTS, *["userinfo_endpoint"] * bool(metadata.get("userinfo_endpoint"))):
        url = str(metadata.get(name))
        try:
            checked_https(url)
            if is_loopback(url) and not is_loopback(spec.issuer):
                raise ValueError("cannot be on this machine")
        except ValueError as error:
            raise Trouble(f"The provider's {name} {error}.") from None
    return metadata


def _keys(http: httpx.Client, metadata: Document) -> KeySet:
    """Read at each sign-in, so a new key needs no restart."""
    published: Any = _document(http, metadata["jwks_uri"])
    try:
        return KeySet.import_key_set(published)
    except (JoseError, ValueError, KeyError, TypeError) as error:
        raise Trouble(f"The provider's keys cannot be read: {first_line(error)}.") from None


def _secret(spec: OidcSpec) -> str | None:
    try:
        return read_secret(spec.client_secret) if spec.client_secret else None
    except MissingSecret as error:
        raise Trouble(str(error).replace("the workers run", "the API runs")) from None


def _redeem(http: httpx.Client, spec: OidcSpec, metadata: Document, asked: Document) -> Document:
    url, secret = metadata["token_endpoint"], _secret(spec)
    offered = metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
    method = "client_secret_basic" if "client_secret_basic" in offered else "client_secret_post"
    auth = ClientAuth(spec.client_id, secret, method if secret else "none")
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    _, headers, body = auth.prepare("POST", url, form, urlencode(asked))
    status, token = _ask(http, url, headers, body if isinstance(body, str) else body.decode())
    token = token if isinstance(token, dict) else {}
    if status == httpx.codes.OK and isinstance(token.get("id_token"), str):
        return token
    if token.get("error") in ("invalid_grant", "invalid_code"):
        raise Unauthenticated("That sign-in was used already, or has expired. Start again.")
    raise Trouble(
        f"The provider gave no ID token ({token.get('error') or status!s:.80}). "
        "Check the client's id, secret and redirect address."
    )


def _verified(spec: OidcSpec, token: Document, keys: KeySet, nonce: str) -> Document:
    registry = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
    params = {"nonce": nonce, "client_id": spec.client_id}
    params |= {"access_token": token["access_token"]} if token.get("access_token") else {}
    options: Any = {"iss": {"essential": True, "value": spec.issuer}}
    try:
        decoded = jwt.decode(token["id_token"], keys, registry=registry)
        CodeIDToken(decoded.claims, decoded.header, options, params).validate(leeway=LEEWAY_S)
    except (JoseError, AuthlibBaseError, ValueError, TypeError) as error:
        raise Trouble(f"The provider's ID token will not do: {first_line(error)}.") from None
    subject = decoded.claims["sub"]
    if not (isinstance(subject, str) and 0 < len(subject) <= 255 and subject.isprintable()):
        raise Trouble("The provider's ID token has no usable subject.")
    return decoded.claims


def _claim(claims: Document, name: str) -> Any:
    found: Any = claims
    for step in [name] if name in claims else name.split("."):
        found = found.get(step) if isinstance(found, dict) else None
    return found


def _elsewhere(claims: Document) -> Document:
    """The claims that another source holds."""
    found = claims.get("_claim_names")
    return found if isinstance(found, dict) else {}


def _person(spec: OidcSpec, claims: Document) -> Person:
    def text(name: str | None) -> str:
        found = _claim(claims, name) if name else None
        return found if isinstance(found, str) else ""

    groups = _claim(claims, spec.groups_claim)
    if groups is None and spec.groups_claim in _elsewhere(claims):
        # To take it for no groups would take away all that they gave.
        raise Trouble(
            f"The provider left {spec.groups_claim} out of the token of {claims['sub']}, as Entra "
            "ID does past 200 groups. Have it send only the groups that are assigned to Fairgate."
        )
    listed = groups if isinstance(groups, list) else [groups]
    unverified = claims.get("email_verified") in (False, "false")
    return Person(
        provider="oidc",
        subject=claims["sub"],
        name=text(spec.name_claim),
        full_name=text("name"),
        email="" if unverified else text("email"),
        unix_name=text(spec.unix_name_claim),
        groups=sorted({each for each in listed if isinstance(each, str) and each.isprintable()}),
    )
