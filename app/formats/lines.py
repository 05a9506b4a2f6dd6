"""The lines of a large file, gzipped or not, read a piece at a time and within limits."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from app.formats.errors import FormatError

MAX_LINES = 5_000_000
MAX_LINE_CHARS = 65_536
MAX_CHARS = 1 << 30
MAX_EXPANSION = 200
"""Real traces unpack to about ten times their size."""

_PIECE_CHARS = 1 << 18
_ANY_EXPANSION_CHARS = 1 << 22
_GZIP = b"\x1f\x8b"
_OTHER_PACKINGS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"BZh9": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"PAR1": "a Parquet file",
    _GZIP: "gzipped twice",
}


class _Counted(io.RawIOBase):
    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.count = stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        self.count += len(data)
        return len(data)


def read_lines(stream: BinaryIO) -> Iterator[str]:
    """Without their ends."""
    return lines_of(read_pieces(stream))


def lines_of(pieces: Iterable[str]) -> Iterator[str]:
    rest, chars, count = "", 0, 0
    for piece in pieces:
        chars += len(piece)
        lines = (rest + piece).split("\n")
        _check(lines, count, chars)
        rest = lines.pop()
        count += len(lines)
        yield from lines
    if rest:
        yield rest


def read_pieces(stream: BinaryIO) -> Iterator[str]:
    """The text. A byte that is not UTF-8 is spelled out, so that names stay distinct."""
    try:
        yield from _pieces(_Counted(stream))
    except EOFError:
        raise FormatError("The gzip file is cut short. Copy or download it again.") from None
    except (gzip.BadGzipFile, zlib.error):
        raise FormatError("The gzip file is damaged. Copy or download it again.") from None


def _pieces(source: _Counted) -> Iterator[str]:
    text, chars = _text(source), 0
    while piece := text.read(_PIECE_CHARS):
        if not chars and "\0" in piece[:100]:
            raise FormatError("The file is not plain text. Save it as UTF-8.")
        chars += len(piece)
        if chars > max(_ANY_EXPANSION_CHARS, MAX_EXPANSION * source.count):
            raise FormatError(
                f"The file unpacks to over {MAX_EXPANSION} times its size. If it is sound, "
                "unpack it first."
            )
        yield piece


def _text(source: _Counted) -> io.TextIOWrapper:
    data: Any = io.BufferedReader(source)
    if data.peek(2).startswith(_GZIP):
        data = gzip.GzipFile(fileobj=data)
    start = data.peek(8)
    for magic, what in _OTHER_PACKINGS.items():
        if start.startswith(magic):
            raise FormatError(f"The file is {what}. Save it as plain text, gzipped or not.")
    wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(data, "utf-16" if wide else "utf-8-sig", "backslashreplace")


def check_lengths(lines: list[str], before: int = 0) -> None:
    if max(map(len, lines)) > MAX_LINE_CHARS:
        place = next(n for n, line in enumerate(lines, 1) if len(line) > MAX_LINE_CHARS)
        message = f"It is over {MAX_LINE_CHARS:,} characters long. Write one record a line."
        raise FormatError(message, line=before + place)


def _check(lines: list[str], before: int, chars: int) -> None:
    check_lengths(lines, before)
    if before + len(lines) - 1 > MAX_LINES or chars > MAX_CHARS:
        raise FormatError(
            f"The file has over {MAX_LINES:,} lines or {MAX_CHARS >> 30} GiB of text. Split it."
        )
