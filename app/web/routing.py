"""Spares a request the routes that its path rules out."""

from fastapi import APIRouter
from fastapi.routing import iter_route_contexts
from starlette.routing import Match
from starlette.types import Scope


class Screened(APIRouter):
    """Another router's routes, to be included under `prefix`.

    FastAPI's own look at a route costs many times the pattern's, and a page comes after hundreds.
    It also prepares a router's routes at its first look, which is now the first request for one.
    """

    def __init__(self, router: APIRouter, prefix: str = "") -> None:
        super().__init__()
        self.routes.extend(router.routes)
        self._under = prefix
        self._patterns = {route.path_regex for route in iter_route_contexts(router.routes)}

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        path: str = scope["path"]
        if path.startswith(self._under):
            rest = path.removeprefix(self._under)
            for pattern in self._patterns:
                if pattern.match(rest):
                    return super().matches(scope)
        return Match.NONE, {}
