"""API tokens, browser sessions and one-time sign-in links."""

import hashlib
import secrets
from collections.abc import Iterable
from datetime import timedelta
from typing import Literal

from sqlalchemy import bindparam, delete, or_, select

from app.identity import audit
from app.identity import users as user_service
from app.identity.caller import Caller, Scope
from app.identity.models import Token, tokens, users
from app.identity.schemas import IssuedToken, NewToken, SignInLink, TokenView
from app.platform.bulk import among
from app.platform.database import Tx
from app.platform.errors import Conflict, Forbidden, NotFound, Unauthenticated

Kind = Literal["api", "session", "link"]

SESSION_LIFE = timedelta(days=14)
LINK_LIFE = timedelta(days=1)
MAX_API_TOKENS = 100

_UNEXPIRED = or_(tokens.c.expires_at.is_(None), tokens.c.expires_at > bindparam("now"))
_HOLDERS = (
    select(*users.c["id", "name", "role"], *tokens.c["scope", "id", "expires_at", "digest"])
    .join_from(users, tokens)
    .where(
        among(tokens.c.digest),
        tokens.c.kind == bindparam("kind"),
        _UNEXPIRED,
        ~users.c.disabled,
    )
)


def new_secret() -> str:
    return "fg_" + secrets.token_urlsafe(32)


def digest_of(secret: str) -> str:
    # A secret has 256 random bits, so a fast hash is enough.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def holder(tx: Tx, secret: str, kind: Kind) -> Caller | None:
    """Whose secret this is, while it is good."""
    return holders(tx, [secret], kind).get(secret)


def holders(tx: Tx, some: Iterable[str], kind: Kind) -> dict[str, Caller]:
    """By secret, for those that are good."""
    by_digest = {digest_of(secret): secret for secret in set(some)}
    rows = tx.run_among(_HOLDERS, by_digest, kind=kind, now=tx.now).all() if by_digest else []
    return {by_digest[row.digest]: Caller(*row[: 6 if kind == "api" else 3]) for row in rows}


def create_api_token(tx: Tx, caller: Caller, request: NewToken) -> IssuedToken:
    if len(list_api_tokens(tx, caller)) >= MAX_API_TOKENS:
        raise Conflict(f"You have {MAX_API_TOKENS} tokens, the most allowed. Revoke one first.")
    life = timedelta(seconds=request.expires_in_s) if request.expires_in_s else None
    if caller.scope != "full":
        raise Forbidden("Only a token whose scope is full may make another.")
    if caller.until:
        left = caller.until - tx.now
        if left <= timedelta() or (life and life > left):
            raise Forbidden(
                f"A token cannot make one that outlives it. This has {left.total_seconds():,.0f} s "
                "left. Ask for less, or use your profile page.",
                field="expires_in_s",
            )
        life = life or left
    audit.record(tx, caller, "token.create", caller.name, name=request.name, scope=request.scope)
    return _issue(tx, caller.id, "api", request.name, life, request.scope)


def list_api_tokens(tx: Tx, caller: Caller) -> list[TokenView]:
    query = select(tokens).where(tokens.c.user_id == caller.id, tokens.c.kind == "api", _UNEXPIRED)
    rows = tx.run(query.order_by(tokens.c.id), {"now": tx.now})
    return [TokenView(**row._mapping) for row in rows]


def revoke_api_token(tx: Tx, caller: Caller, token_id: int) -> None:
    own = (tokens.c.id == token_id, tokens.c.user_id == caller.id, tokens.c.kind == "api")
    name = tx.run(delete(tokens).where(*own).returning(tokens.c.name)).scalar()
    if name is None:
        raise NotFound(f"You have no token {token_id}.")
    audit.record(tx, caller, "token.revoke", caller.name, name=name)


def create_link(tx: Tx, caller: Caller, user_name: str, base_url: str) -> SignInLink:
    caller.require_admin("make sign-in links")
    caller.require_lasting("make sign-in links")
    user = user_service.require(tx, user_name)
    if user.disabled:
        raise Conflict(f"{user_name} is disabled. Enable the user first.")
    audit.record(tx, caller, "user.sign_in_link", user_name)
    link = _issue(tx, user.id, "link", "", LINK_LIFE)
    url = f"{base_url.rstrip('/')}/sign-in/{link.token}"
    return SignInLink(url=url, expires_at=link.expires_at)


def spend_link(tx: Tx, secret: str) -> Caller:
    caller = holder(tx, secret, "link")
    # Of two requests that both found the link, only one deletes it.
    if caller is None or not discard(tx, secret):
        raise Unauthenticated(
            "This link was used already, or has expired. Ask an admin for another."
        )
    return caller


def start_session(tx: Tx, caller: Caller, life: timedelta = SESSION_LIFE) -> str:
    return _issue(tx, caller.id, "session", "", life).token


def discard(tx: Tx, secret: str) -> bool:
    return tx.run(delete(tokens).where(tokens.c.digest == digest_of(secret))).rowcount > 0


def end_sessions(tx: Tx, user_id: int) -> None:
    tx.run(delete(tokens).where(tokens.c.user_id == user_id, tokens.c.kind != "api"))


def forget_expired(tx: Tx) -> None:
    tx.run(delete(tokens).where(tokens.c.expires_at <= tx.now))


def _issue(
    tx: Tx, user_id: int, kind: Kind, name: str, life: timedelta | None, scope: Scope = "full"
) -> IssuedToken:
    secret = new_secret()
    token = Token(
        user_id=user_id,
        kind=kind,
        name=name,
        scope=scope,
        digest=digest_of(secret),
        created_at=tx.now,
        expires_at=tx.now + life if life else None,
    )
    tx.add(token)
    tx.flush()
    return IssuedToken(**token.model_dump(), token=secret)
