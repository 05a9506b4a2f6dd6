"""Lists as JSON pages or, with `format=csv`, whole and as CSV."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Literal, TypeVar

from fastapi import Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from app.formats.spreadsheet import write_csv
from app.platform.schemas import Page, slice_page

Item = TypeVar("Item", bound=BaseModel)
Format = Annotated[Literal["json", "csv"], Query(alias="format")]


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
            yield write_csv(columns, (each.model_dump(mode="json") for each in batch), header=False)

    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return StreamingResponse(lines(), headers=headers, media_type="text/csv")
