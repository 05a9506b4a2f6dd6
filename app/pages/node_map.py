"""Who holds what, on every node?"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, get_args

from fastapi import APIRouter, Request, Response

from app.identity import standing
from app.inventory import catalog
from app.pages.forms import Form
from app.pages.rendering import render
from app.platform.schemas import Line
from app.scheduling import occupancy
from app.scheduling.schemas import NodeFilter, NodeState, NodeView, Tenant
from app.status import summary
from app.web import filters
from app.web.context import Db

router = APIRouter()

DRAWN_WHOLE = 96
"""A site with more nodes is shown by partition until one is chosen, and then page by page."""
PAGE_SIZE = 36
_HUES = 10
_MOST_PIECES = 32

_STATES: tuple[NodeState, ...] = get_args(NodeState)


class Piece(NamedTuple):
    """Of a bar, in percent."""

    x: float
    width: float
    account: str
    about: str


class Tile(NamedTuple):
    node: NodeView
    labs: dict[str, list[Tenant]]
    cpus: list[Piece]
    memory: list[Piece]
    gpus: dict[int, Tenant]


@router.get("/map")
def show_map(
    request: Request,
    db: Db,
    partition: Line = "",
    lab: Line = "",
    state: Line = "",
    os: Line = "",
    name: Line = "",
    cursor: Line | None = None,
) -> Response:
    chosen = NodeFilter(
        partition=partition or None,
        account=lab or None,
        state=next(iter(filters.choices([state], _STATES, "state")), None),
        os=os or None,
        name=name.strip() or None,
    )
    narrowed = chosen != NodeFilter()
    with db.read() as tx:
        sums = summary.summarise(tx, chosen)
        few = sums.total.nodes <= DRAWN_WHOLE
        page = None
        if sums.total.nodes and (few or narrowed or cursor is not None):
            page = occupancy.list_nodes(tx, chosen, DRAWN_WHOLE if few else PAGE_SIZE, cursor)
        labs = sorted(standing.load(tx))
        tiles = [_tile(node) for node in page.items] if page else []
        return render(
            request,
            tx,
            "map.html",
            Form(dict(request.query_params)),
            sums=sums,
            page=page,
            tiles=tiles,
            narrowed=narrowed,
            hues={account: f"hue-{number % _HUES}" for number, account in enumerate(labs)},
            present=sorted({account for tile in tiles for account in tile.labs}),
            partition_names=list(catalog.load(tx).partitions),
            state_names=_STATES,
        )


def _tile(node: NodeView) -> Tile:
    labs: dict[str, list[Tenant]] = {}
    for job in sorted(node.jobs, key=lambda job: job.account):
        labs.setdefault(job.account, []).append(job)
    return Tile(
        node,
        labs,
        # An overcommitted node holds more CPUs than it has.
        cpus=[*_pieces(labs, "cpus", max(node.cpus, node.allocated_cpus))],
        memory=[*_pieces(labs, "memory_mb", max(node.memory_mb, node.allocated_memory_mb))],
        gpus={index: job for job in node.jobs for index in job.gpu_indexes},
    )


def _pieces(labs: Mapping[str, list[Tenant]], resource: str, whole: float) -> Iterator[Piece]:
    """One for each job or, where those would be too thin to see, for each lab."""
    crowded, x = sum(map(len, labs.values())) > _MOST_PIECES, 0.0
    for account, jobs in labs.items():
        for some in [jobs] if crowded else [[job] for job in jobs]:
            width = 100 * sum(getattr(job, resource) for job in some) / (whole or 1)
            about = f"{len(some)} jobs" if len(some) > 1 else f"Job {some[0].label}, {some[0].name}"
            yield Piece(round(x, 2), round(width, 2), account, about)
            x += width
