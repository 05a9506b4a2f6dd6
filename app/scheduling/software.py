"""The site's applications, with where each can run and how many of its seats are free."""

from app.inventory import catalog
from app.platform.database import Tx
from app.scheduling import licenses
from app.software import site_entries
from app.software.schemas import SoftwareSpec


class SoftwareView(SoftwareSpec):
    seats_total: int | None
    seats_free: int | None
    """Null, as is `seats_total`, unless the policy counts its licence."""
    partitions: list[str]
    """Those with a node that has its OS and image."""


def list_software(tx: Tx, containing: str = "") -> list[SoftwareView]:
    text = containing.strip().lower()
    specs = site_entries.list_specs(tx)
    return _views(tx, [each for each in specs if text in f"{each.name} {each.description}".lower()])


def get_software(tx: Tx, name: str) -> SoftwareView:
    return _views(tx, [site_entries.require(tx, name)])[0]


def _views(tx: Tx, specs: list[SoftwareSpec]) -> list[SoftwareView]:
    site, counted = catalog.load(tx), {each.name: each for each in licenses.list_licenses(tx)}
    offers: dict[tuple[str, str | None], set[str]] = {}
    for node in site.nodes.values():
        for os in node.bootable:
            for image in (None, None if node.slurm else node.image):
                offers.setdefault((os, image), set()).update(node.partitions)
    views = []
    for spec in specs:
        seats = counted.get(spec.license or "")
        suited = offers.get((spec.os, spec.image and catalog.slug(spec.image)), set())
        views.append(
            SoftwareView(
                **spec.model_dump(),
                seats_total=seats.count if seats else None,
                seats_free=max(seats.count - seats.in_use, 0) if seats else None,
                partitions=[name for name in site.partitions if name in suited],
            )
        )
    return views
