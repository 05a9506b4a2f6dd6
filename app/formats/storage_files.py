"""Reads a file of storage use, of whichever kind it turns out to be."""

import gzip
import io
import re
import zlib

from app.formats import quota_reports, storage_table, vast
from app.formats.errors import FormatError
from app.formats.lines import check_lengths
from app.formats.storage_report import MAX_ROWS, Hints, Report
from app.formats.text import decode_text

MAX_FILE_BYTES = 48 << 20
"""Unpacked. A request holds less, so a large file travels gzipped."""

_JSON = re.compile(r"\s*(\{|\[\s*[{\]])")
_DEBRIS = re.compile(r"^```\w*$|\x1b\[[0-9;]*m|\x1a", re.MULTILINE)
"""What copying from a chat or a terminal leaves, and an old end-of-file mark."""
_MARKED = (
    (quota_reports.GPFS_HEADER, quota_reports.read_mmrepquota),
    (quota_reports.LFS_TITLE, quota_reports.read_lfs),
    (quota_reports.REPQUOTA_TITLE, quota_reports.read_repquota),
)


def read_report(data: bytes, hints: Hints) -> Report:
    data = _unpacked(data)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise FormatError("The file is an old or locked Excel workbook. Save it as xlsx or CSV.")
    if data.startswith(b"PK\x03\x04"):
        report = storage_table.read_xlsx(data, hints)
    else:
        text = re.sub("\r\n?", "\n", decode_text(data))
        report = _read_text(_DEBRIS.sub("", text), hints)
    if not (report.rows or report.rejected):
        raise FormatError("The file holds no readings.")
    report.rows.sort(key=lambda row: row.line)
    return report


def _unpacked(data: bytes) -> bytes:
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_BYTES + 1)
        except (EOFError, OSError, zlib.error):
            raise FormatError("The gzip file is damaged or cut short. Copy it again.") from None
    if len(data) > MAX_FILE_BYTES:
        raise FormatError(f"The file is over {MAX_FILE_BYTES >> 20} MiB unpacked. Split it.")
    return data


def _read_text(text: str, hints: Hints) -> Report:
    if not text.strip():
        raise FormatError("The file is empty.")
    if _JSON.match(text):
        return vast.read_vast(text, hints)
    if text.count("\n") > MAX_ROWS + storage_table.MAX_TITLE_ROWS:
        raise FormatError(f"The file has over {MAX_ROWS:,} lines. Split it.")
    lines = text.split("\n")
    check_lengths(lines)
    opening = [line.strip() for line in lines[: storage_table.MAX_TITLE_ROWS] if line.strip()]
    for mark, read in _MARKED:
        if any(map(mark.match, opening)):
            return read(lines, hints)
    if any(map(quota_reports.GPFS_COLUMNS.match, opening)):
        raise FormatError("This is mmrepquota's table for people to read. Run it again with -Y.")
    if table := storage_table.read_csv(lines, hints, ",;\t|"):
        return table
    if any(map(quota_reports.is_du, opening)):
        return quota_reports.read_du(lines, hints)
    if table := storage_table.read_csv(lines, hints, " "):  # last, as a title has spaces too
        return table
    raise FormatError(
        f"The file lacks {storage_table.WANTED}. Nor is it the output of du, lfs quota, "
        "mmrepquota -Y or repquota, or VAST's JSON."
    )
