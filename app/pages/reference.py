"""How do I do this from a script?"""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.pages import described_routes
from app.pages.forms import Form
from app.pages.rendering import render
from app.platform.errors import NotFound
from app.web.context import Db, base_url

router = APIRouter(prefix="/reference")


@router.get("")
def show_routes(
    request: Request, db: Db, q: Annotated[str, Query(max_length=200)] = ""
) -> Response:
    document = request.app.openapi()
    every, words = described_routes.routes_in(document), q.lower().split()
    groups: dict[str, list[described_routes.Route]] = {tag["name"]: [] for tag in document["tags"]}
    for route in every:
        if not words or route.matches(words):
            groups[route.spec["tags"][0]].append(route)
    with db.read() as tx:
        return render(
            request,
            tx,
            "reference.html",
            Form({"q": q}),
            about=document["info"]["description"],
            groups={tag: routes for tag, routes in groups.items() if routes},
            total=len(every),
            base_url=base_url(request).rstrip("/"),
            with_code=described_routes.with_code,
        )


@router.get("/{id}")
def show_route(id: str, request: Request, db: Db) -> Response:
    for route in described_routes.routes_in(request.app.openapi()):
        if route.id == id:
            with db.read() as tx:
                return render(
                    request, tx, "reference_route.html", route=route, shown=described_routes
                )
    raise NotFound(f"There is no route {id[:80]}. The REST reference lists them all.")
