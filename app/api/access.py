"""Who a REST request is from, and the parameters that every list takes."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.dependencies.models import Dependant
from fastapi.security import HTTPBearer

from app.identity import scopes
from app.identity.caller import Caller
from app.inventory.agents import AgentCaller
from app.platform.errors import Invalid, Unauthenticated, suggest
from app.platform.schemas import MAX_LIMIT
from app.web import revocation
from app.web.batching import Batcher
from app.web.context import bad_token, context_of


class _UserToken(HTTPBearer):
    """The security scheme and the check in one, since each dependency costs every request.

    REST takes no cookie, so no other site can make a browser call it.
    """

    async def __call__(self, request: Request) -> Caller:  # type: ignore[override]
        caller = await caller_of(request)
        if request.scope["query_string"]:
            _refuse_unknown_parameters(request)
        return caller


async def caller_of(request: Request) -> Caller:
    if not (secret := secret_of(request)):
        raise Unauthenticated("Send an API token, as `Authorization: Bearer TOKEN`.")
    find = partial(context_of(request).find_caller, secret)
    if not (caller := await find()):
        raise bad_token()
    scopes.require(caller, request.method, request.scope["path"].removeprefix("/api/v1"))
    revocation.recheck_with(request, find)
    return caller


async def enrolled(request: Request) -> AgentCaller:
    return await agent_with(secret_of(request), context_of(request).find_agent)


async def agent_with(secret: str, find: Batcher[str, AgentCaller | None]) -> AgentCaller:
    if secret and (agent := await find(secret)):
        return agent
    raise Unauthenticated("That is not an agent's token, or it has been revoked.")


def _refuse_unknown_parameters(request: Request) -> None:
    """Or a mistyped filter would answer with everything."""
    known = list(_parameters(request.scope["route"].dependant))
    for name in request.query_params.keys() - known:
        hint = suggest(name, known)
        raise Invalid(f"This route takes no parameter {name[:40]}.{hint}", field=name[:40])


def _parameters(dependant: Dependant) -> Iterator[str]:
    for each in dependant.query_params:
        yield from getattr(each.field_info.annotation, "model_fields", None) or [each.alias]
    for inner in dependant.dependencies:
        yield from _parameters(inner)


def secret_of(request: Request) -> str:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


signed_in = _UserToken(scheme_name="Token")

Who = Annotated[Caller, Depends(signed_in)]
Agent = Annotated[AgentCaller, Depends(enrolled)]
Limit = Annotated[int, Query(ge=1, le=MAX_LIMIT)]
Cursor = Annotated[str | None, Query(max_length=200)]
