"""Lists as JSON pages or, with `format=csv`, whole and as CSV; and other downloads."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar

from fastapi import Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from app.formats.spreadsheet import write_csv
from app.platform.schemas import Page, slice_page

Item = TypeVar("Item", bound=BaseModel)
Format = Annotated[Literal["json", "csv"], Query(alias="format")]

MEDIA_TYPES = {
    "csv": "text/csv",
    "txt": "text/plain",
    "pdf": "application/pdf",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


def listed(
    kind: type[Item], items: Sequence[Item], as_: str, limit: int, cursor: str | None, name: str
) -> Page[Item] | Response:
    return csv_file(kind, [items], name) if as_ == "csv" else slice_page(items, limit, cursor)


def single(item: Item, as_: str, name: str) -> Item | Response:
    return csv_file(type(item), [[item]], name) if as_ == "csv" else item


def csv_file(kind: type[Item], batches: Iterable[Sequence[Item]], name: str) -> Response:
    """`name` is the file's, and must not be a user's text."""
    columns = list(kind.model_fields)

    def lines() -> Iterator[str]:
        yield write_csv(columns, [])
        for batch in batches:
            yield write_csv(columns, map(_row, batch), header=False)

    return StreamingResponse(lines(), headers=_saved_as(name, "csv"), media_type=MEDIA_TYPES["csv"])


def attachment(content: bytes, name: str, extension: str) -> Response:
    """`name` must not be a user's text."""
    return Response(content, headers=_saved_as(name, extension), media_type=MEDIA_TYPES[extension])


def _saved_as(name: str, extension: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}.{extension}"'}


def _row(item: BaseModel) -> dict[str, Any]:
    """A decimal stays a number: as text, a negative one would be escaped like a formula."""
    exact = {name: value for name, value in item if isinstance(value, Decimal)}
    return item.model_dump(mode="json") | exact
