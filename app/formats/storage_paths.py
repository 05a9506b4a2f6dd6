"""One spelling for each folder, so that an allocation and its readings meet."""

import posixpath
import re
import unicodedata
from collections.abc import Iterator

from app.formats.errors import FormatError
from app.formats.messages import shown

MAX_PATH_CHARS = 500
MAX_DEPTH = 50

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def clean_path(text: str) -> str:
    """Without spaces around it, doubled or final slashes, or dots for folders."""
    path = unicodedata.normalize("NFC", text.strip()[: MAX_PATH_CHARS + 1])
    if not path:
        raise FormatError("The path is empty.")
    if len(text.strip()) > MAX_PATH_CHARS or path.count("/") > MAX_DEPTH:
        raise FormatError(
            f"{shown(text)} is over {MAX_PATH_CHARS} characters long or {MAX_DEPTH} folders deep."
        )
    if _UNPRINTABLE.search(path):
        raise FormatError(f"{shown(text)} holds a line break or another control character.")
    tidy = posixpath.normpath(re.sub("^/+", "/", path))
    return tidy if tidy == tidy.strip() else clean_path(tidy)  # as of "/v/a /"


def folders_around(path: str) -> Iterator[str]:
    """Those that contain it, nearest first."""
    while "/" in path and path != "/":
        path = path.rpartition("/")[0] or "/"
        yield path
