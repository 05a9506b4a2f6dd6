"""The cells of an xlsx workbook, within limits."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from app.formats.errors import FormatError

MAX_UNPACKED_BYTES = 48 << 20
MAX_PARTS = 1000
MAX_COLUMNS = 100
MAX_SHEET_ROWS = 250_000
MAX_ELEMENTS = 3_000_000
MAX_ROW_ELEMENTS = 100_000

Sheet = list[tuple[int, list[Any]]]
"""The rows that hold something, with their numbers."""


def read_sheets(data: bytes) -> dict[str, Sheet]:
    """The visible ones, by title. A formula gives the value that was saved with it."""
    import openpyxl  # slow to load

    try:
        _check_size(data)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            rows = iter(range(MAX_SHEET_ROWS))
            return {sheet.title: list(_rows(sheet, rows)) for sheet in shown}
    except FormatError:
        raise
    except Exception:  # openpyxl lets through whatever a damaged part makes its parsers raise
        raise FormatError(
            "The file is a zip archive, but not a sound xlsx workbook. Save it as xlsx or CSV."
        ) from None


def _check_size(data: bytes) -> None:
    # `zipfile` reads no more of a part than its stated size, so the sum can be trusted.
    archive = zipfile.ZipFile(io.BytesIO(data))
    parts = archive.infolist()
    if len(parts) > MAX_PARTS or sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
        raise FormatError(
            f"The workbook unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB or {MAX_PARTS:,} parts. "
            "Save it as CSV, or split it."
        )
    _check_contents([archive.read(part) for part in parts])


def _check_contents(parts: list[bytes]) -> None:
    """Counted in the raw XML, since openpyxl takes seconds and gigabytes to get that far."""
    if sum(part.count(b"</row>") for part in parts) > MAX_SHEET_ROWS:
        raise _too_many_rows()
    rows = (row for part in parts for row in part.split(b"</row>")[:-1])
    if sum(map(_elements, parts)) > MAX_ELEMENTS or any(
        len(row) > MAX_ROW_ELEMENTS and _elements(row) > MAX_ROW_ELEMENTS for row in rows
    ):
        raise FormatError(
            f"The workbook has over {MAX_ELEMENTS:,} XML elements, or {MAX_ROW_ELEMENTS:,} in one "
            "row. Save it as CSV."
        )


def _elements(xml: bytes) -> int:
    return xml.count(b"<") - xml.count(b"</")


def _too_many_rows() -> FormatError:
    return FormatError(f"The workbook has over {MAX_SHEET_ROWS:,} rows. Save it as CSV.")


def _rows(sheet: Any, allowance: Iterator[int]) -> Iterator[tuple[int, list[Any]]]:
    sheet.reset_dimensions()  # which some writers get wrong
    for number, cells in enumerate(sheet.iter_rows(max_col=MAX_COLUMNS, values_only=True), 1):
        if next(allowance, None) is None:
            raise _too_many_rows()  # with the blank ones, which the XML leaves out
        if cells.count(None) < len(cells):
            values = list(cells)
            while values[-1] is None:
                values.pop()
            yield number, values
