"""The encodings of files that people bring."""

import codecs
import re
from contextlib import suppress

from app.formats.errors import FormatError
from app.formats.windows_scripts import implied_interpreter

MAX_TEXT_BYTES = 256 * 1024**2
MAX_JSON_VALUES = 3_000_000
"""In what is decoded whole, since a short value takes many times its length in memory."""

_CHCP = re.compile(rb"^[ \t]*+@?chcp(?:\.com)? ++([0-9]{3,5})\b", re.IGNORECASE | re.MULTILINE)


def decode_text(data: bytes) -> str:
    """UTF-8, or UTF-16 with its byte order mark. The mark is removed; line ends are kept."""
    if len(data) > MAX_TEXT_BYTES:
        raise FormatError(f"The file is over {MAX_TEXT_BYTES // 1024**2} MiB. Split it.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if wide else "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise FormatError(
            f"The byte 0x{data[error.start]:02X} is not valid {encoding.upper()} text. "
            "Save the file as UTF-8.",
            line=data[: error.start].decode(encoding, "replace").count("\n") + 1,
        ) from None
    # UTF-32, and UTF-16 without its mark, decode without error and give themselves away here.
    if (nul := text.find("\0")) >= 0:
        raise FormatError(
            "The file holds a NUL character, so it is not plain text. Save the file as UTF-8.",
            line=text.count("\n", 0, nul) + 1,
        )
    return text.removeprefix("\ufeff")


def decode_script(data: bytes, name: str, code_page: str = "cp1252") -> str:
    """As `decode_text`, but a Windows script may be in the code page that it names, or this one."""
    try:
        return decode_text(data)
    except FormatError:
        if b"\0" in data or data.startswith((b"#!", codecs.BOM_UTF8)):
            raise
        named = _CHCP.search(data)
        with suppress(UnicodeDecodeError, LookupError):
            text = data.decode(f"cp{int(named[1])}" if named else code_page)
            if implied_interpreter(text, name):
                return text
        raise


def count_json_values(text: str) -> int:
    """Or a few too many, without decoding it."""
    return sum(map(text.count, ",[{"))
