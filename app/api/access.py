"""Who a REST request is from, and the parameters that every list takes."""

from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from app.identity.caller import Caller
from app.inventory.agents import AgentCaller
from app.platform.errors import Unauthenticated
from app.platform.schemas import MAX_LIMIT
from app.web.context import context_of

# REST takes no cookie, so no other site can make a browser call it.
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def signed_in(request: Request, bearer: Bearer) -> Caller:
    if bearer is None:
        raise Unauthenticated("Send an API token, as `Authorization: Bearer TOKEN`.")
    if caller := await context_of(request).find_caller(bearer.credentials):
        return caller
    raise Unauthenticated("That token is unknown, expired or revoked. Make a new one.")


async def enrolled(request: Request, bearer: Bearer) -> AgentCaller:
    if bearer and (agent := await context_of(request).find_agent(bearer.credentials)):
        return agent
    raise Unauthenticated("That is not an agent's token, or it has been revoked.")


Who = Annotated[Caller, Depends(signed_in)]
Agent = Annotated[AgentCaller, Depends(enrolled)]
Limit = Annotated[int, Query(ge=1, le=MAX_LIMIT)]
Cursor = Annotated[str | None, Query(max_length=200)]
