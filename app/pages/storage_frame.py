"""What the storage pages share."""

from collections.abc import Callable
from typing import Any

from fastapi import Request, Response

from app.formats.money import parse_decimal, written
from app.formats.sizes import human_size, parse_size
from app.pages.forms import Form
from app.pages.rendering import render
from app.platform.database import Tx
from app.platform.schemas import Item, Page, slice_page
from app.storage import layout, readings

ROWS_SHOWN = 100

_PARSERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("size_bytes", "capacity_bytes", "free_bytes"), parse_size),
    "price_per_tb_month": parse_decimal,
}


def page(
    request: Request, tx: Tx, template: str, form: Form | None = None, **facts: Any
) -> Response:
    return render(
        request,
        tx,
        template,
        form,
        human_size=human_size,
        written=written,
        tier_names=list(layout.load(tx).tiers),
        made_up=readings.any_synthetic(tx),
        **facts,
    )


def rows(request: Request, items: list[Item]) -> Page[Item]:
    return slice_page(items, ROWS_SHOWN, request.query_params.get("cursor"))


def entered(form: Form, *names: str) -> dict[str, Any]:
    """The fields that are not blank, with sizes and prices read as people type them."""
    return {
        name: form.parsed(name, _PARSERS[name]) if name in _PARSERS else text
        for name, text in form.filled(*names).items()
    }
