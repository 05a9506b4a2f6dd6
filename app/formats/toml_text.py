"""TOML that people bring."""

import re
import tomllib
from collections.abc import Callable
from typing import Any

from app.formats.errors import FormatError

MAX_KEY_PARTS = 20

_TEXT_OR_COMMENT = re.compile(
    r"""\"{3}(?>(?:[^"\\]++|\\.|"(?!""))*)(?:"{3,5})? | '{3}(?>(?:[^']++|'(?!''))*)(?:'{3,5})?
      | "(?>(?:[^"\\\n]++|\\.)*)"? | '[^'\n]*+'? | \#[^\n]*+""",
    re.VERBOSE | re.DOTALL,
)
_LONG_KEY = re.compile(rf"\.(?:[\w \t-]*+\.){{{MAX_KEY_PARTS - 1}}}")


def read_toml(text: str, parse_float: Callable[[str], Any] = float) -> dict[str, Any]:
    """Raises as `tomllib` does, whose time and memory grow with the square of a key's parts."""
    if _LONG_KEY.search(_TEXT_OR_COMMENT.sub("", text)):
        raise FormatError(f"A key has over {MAX_KEY_PARTS} parts. Put text in quotes.")
    return tomllib.loads(text, parse_float=parse_float)
