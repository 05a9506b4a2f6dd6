"""Reads a workload trace. Its content, and not its name, says which format it is in."""

from itertools import chain, islice
from typing import BinaryIO

from app.formats import swf, trace_columns, trace_table
from app.formats.errors import FormatError
from app.formats.lines import read_lines
from app.formats.workload import Trace

_HEAD_LINES = 500
_MAX_TITLE_LINES = 50


def read_trace(
    stream: BinaryIO, *, cpus: int | None = None, day_first: bool | None = None
) -> Trace:
    """`cpus` is the size of the machine, whatever the trace says."""
    lines = read_lines(stream)
    head = list(islice(lines, _HEAD_LINES))
    if any(map(swf.is_swf, head)):
        return swf.read_swf(chain(head, lines), cpus)
    header = trace_table.find_header(head[:_MAX_TITLE_LINES])
    if header is None:
        if not any(map(str.strip, head)) and not any(map(str.strip, lines)):
            raise FormatError("The file is empty.")
        raise FormatError(
            f"This is not a trace. Give an SWF file, with {swf.FIELDS} numbers a line, or a CSV "
            "file whose header names columns such as submit_time, run_time and cpus."
        )
    if lacking := trace_columns.missing(header.columns):
        raise FormatError(f"The header has no column for {lacking}.", line=header.line)
    trace = trace_table.read_table(header, chain(head[header.line :], lines), day_first=day_first)
    trace.cpus = cpus
    return trace
