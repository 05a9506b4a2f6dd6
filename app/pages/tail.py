"""The end of a job's output, as text that a page can show and then add to."""

import codecs
import re
from dataclasses import dataclass

from app.jobs.output import Output

MAX_TAIL_BYTES = 256 << 10

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")
_UNFINISHED = re.compile(rb"(?:\r|\x1b(?:\[[0-9;?]{0,32}[A-Za-z]?)?)+\Z")


@dataclass(frozen=True)
class Tail:
    text: str
    attempt: int
    next_offset: int
    complete: bool
    restarts: bool
    """It does not follow on from what the reader has, which should be thrown away."""
    cut: bool
    """Output before it was skipped."""
    overwrites_line: bool
    """Its first line replaces the reader's last, as a progress bar's does."""


def read_tail(output: Output, attempt: int = 0, offset: int = 0) -> Tail:
    """What follows `offset` for a reader of `attempt`, or the end if that is too much."""
    follows = attempt == output.attempt and offset <= output.size_bytes
    wanted = offset if follows else 0
    start = max(wanted, output.size_bytes - MAX_TAIL_BYTES)
    data = b"".join(output.read(start, output.size_bytes))
    cut = start > wanted
    if cut:
        data = data[data.find(b"\n", 0, 1024) + 1 :].lstrip(_CONTINUATION_BYTES)
    text, unread = _decode(data, final=output.complete)
    lines = [line.rstrip("\r") for line in _TERMINAL_CODE.sub("", text).split("\n")]
    return Tail(
        text="\n".join(line.rpartition("\r")[2] for line in lines),
        attempt=output.attempt,
        next_offset=output.size_bytes - unread,
        complete=output.complete,
        restarts=cut or not follows,
        cut=cut,
        overwrites_line="\r" in lines[0],
    )


def _decode(data: bytes, *, final: bool) -> tuple[str, int]:
    """The text, and how many bytes at the end must wait for what follows to make sense of them."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    if final:
        return decoder.decode(data, final=True), 0
    decoder.decode(data[-4:])
    end = len(data) - len(decoder.getstate()[0])
    if unfinished := _UNFINISHED.search(data, max(end - 64, 0), end):
        end = unfinished.start()
    return data[:end].decode(errors="replace"), len(data) - end
