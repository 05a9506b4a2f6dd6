"""File name patterns for `--output` and `--error`, such as `logs/%x-%j.out`."""

import re

from app.formats.errors import FormatError
from app.formats.messages import shown

MAX_PATTERN_CHARS = 4096
MAX_PADDING = 10
NO_ARRAY_INDEX = 4_294_967_294  # what Slurm writes for %a outside an array

_SYMBOL = re.compile(r"%%|%([0-9]{0,9}+)([A-Za-z])")
_ESCAPE = re.compile(r"\\(.?)", re.DOTALL)
_NOT_IN_FILE_NAMES = re.compile(r"[/\\\x00-\x1f]")
_NOT_IN_WINDOWS_NAMES = re.compile(r'[/\\\x00-\x1f<>:"|?*]')


def expand_pattern(
    pattern: str,
    *,
    job_id: int,
    array_id: int,
    array_index: int | None,
    name: str,
    user: str,
    node: str,
    windows: bool = False,
    restarts: int | None = None,
) -> str:
    """Fill in sbatch's symbols. Unknown ones stay, and on Linux a backslash turns them all off."""
    if len(pattern) > MAX_PATTERN_CHARS:
        raise FormatError(
            f"The file name {shown(pattern)} is over {MAX_PATTERN_CHARS:,} characters. Shorten it."
        )
    if "\\" in pattern and not windows:
        return _ESCAPE.sub(r"\1", pattern)
    index = NO_ARRAY_INDEX if array_index is None else array_index
    numbers = {"j": job_id, "J": job_id, "A": array_id, "a": index, "b": index % 10, "n": 0, "t": 0}
    numbers |= {} if restarts is None else {"r": restarts}
    words = {"x": name, "u": user, "N": node.partition(".")[0], "s": "batch"}

    def fill(symbol: re.Match[str]) -> str:
        if symbol[2] in numbers:
            return str(numbers[symbol[2]]).zfill(min(int(symbol[1] or 0), MAX_PADDING))
        if symbol[2] in words:
            return _one_component(words[symbol[2]], windows)
        return "%" if symbol[0] == "%%" else symbol[0]

    return _SYMBOL.sub(fill, pattern)


def _one_component(word: str, windows: bool) -> str:
    barred = _NOT_IN_WINDOWS_NAMES if windows else _NOT_IN_FILE_NAMES
    return "_" * len(word) if word in (".", "..") else barred.sub("_", word)
