"""The jobs in `sacct --json`, `squeue --json` and slurmrestd's replies, one in memory at a time.

From Slurm 23.02 a number can be an object, and from 23.11 a state is a list.
"""

import json
import re
from collections.abc import Iterable, Iterator
from math import ceil
from typing import Any

from app.formats import sacct
from app.formats import sacct_values as values
from app.formats.errors import FormatError
from app.formats.lines import MAX_CHARS
from app.formats.past import Finding, PastRun, Rejected, Remark, Size
from app.formats.text import MAX_JSON_VALUES, count_json_values
from app.formats.units import MAX_DURATION_S

MAX_JOB_CHARS = 32_000_000

_TOO_LARGE = (
    f"is damaged from here on, or has a job of over {MAX_JOB_CHARS:,} characters or "
    f"{MAX_JSON_VALUES:,} values"
)
_UNSET = 4_294_967_294
_GAP = re.compile(r"[\s,:\ufeff\x1a]*")
_DECODER = json.JSONDecoder(strict=False)

Json = Any


class _Scanner:
    def __init__(self, pieces: Iterable[str]) -> None:
        self._pieces, self._text, self._at, self._chars = iter(pieces), "", 0, 0
        self._is_full = False
        self.line = 1

    def _read_more(self) -> bool:
        """Doubles what is held, so that a long value is not decoded afresh for every piece."""
        held = [self._text[self._at :]]
        chars, count = len(held[0]), count_json_values(held[0])
        while True:
            self._is_full = chars > MAX_JOB_CHARS or count > MAX_JSON_VALUES
            if self._is_full or chars > 2 * len(held[0]) or not (piece := next(self._pieces, "")):
                break
            held.append(piece)
            chars, count = chars + len(piece), count + count_json_values(piece)
            self._chars += len(piece)
        if self._chars > 8 * MAX_CHARS:
            raise FormatError(f"The file has over {8 * MAX_CHARS >> 30} GiB of text. Split it.")
        self._text, self._at = "".join(held), 0
        return len(held) > 1

    def _advance(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def peek(self) -> str:
        """The next character that matters, or none at the end."""
        while True:
            gap = _GAP.match(self._text, self._at)
            self._advance(gap.end() if gap else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def skip(self, mark: str) -> bool:
        if found := self.peek() == mark:
            self._at += 1
        return found

    def value(self) -> Json:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except (ValueError, RecursionError):
                if self._read_more():
                    continue
                fault = _TOO_LARGE if self._is_full else "is damaged or cut short from here on"
                message = f"The JSON {fault}, so the rest is unread."
                raise _Damaged(Rejected(self.line, message)) from None
            if end < len(self._text) or not isinstance(value, int | float) or not self._read_more():
                self._advance(min(end, len(self._text)))
                return value


class _Damaged(Exception):
    pass


def _jobs(scanner: _Scanner) -> Iterator[tuple[int, Json]]:
    """Of one reply after another, of a bare list, or of one job a line."""

    def listed() -> Iterator[tuple[int, Json]]:
        while not scanner.skip("]"):
            yield scanner.line, scanner.value()

    has_jobs = False
    while scanner.peek():
        line, fields = scanner.line, {}
        if scanner.skip("["):
            has_jobs = True
            yield from listed()
        elif not scanner.skip("{"):
            raise _Damaged(Rejected(line, "This is not JSON, so the rest is unread."))
        else:
            while not scanner.skip("}"):
                key = str(scanner.value())
                if key == "jobs" and scanner.skip("["):
                    has_jobs = True
                    yield from listed()
                else:
                    fields[key] = scanner.value()
            if "job_id" in fields:
                has_jobs = True
                yield line, fields
    if not has_jobs:
        raise FormatError('The JSON has no list of "jobs". Export it with sacct --json.')


def read_sacct_json(pieces: Iterable[str]) -> Iterator[Finding]:
    try:
        for line, job in _jobs(_Scanner(pieces)):
            remarks: list[Remark] = []
            try:
                run = _run(line, job, remarks)
            except FormatError as error:
                yield Rejected(line, str(error))
                continue
            yield from remarks
            if run:
                yield from sacct.tasks_of(run) if "[" in run.job else (run,)
    except _Damaged as damage:
        yield damage.args[0]


def _at(value: Json, *paths: str) -> Json:
    """The first of the dotted paths that leads somewhere."""
    for path in paths:
        found = value
        for key in path.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        if found is not None and found != "":
            return found
    return None


def _number(value: Json, *paths: str) -> int | None:
    found = _at(value, *paths)
    if isinstance(found, dict):
        found = found.get("number") if found.get("set") and not found.get("infinite") else None
    sound = isinstance(found, int | float) and 0 <= found < 1 << 62
    return int(found) if sound and found not in (_UNSET, _UNSET + 1) else None


def _text(value: Json, *paths: str) -> str:
    found = _at(value, *paths)
    found = found[0] if isinstance(found, list) and found else found
    return found.encode(errors="replace").decode() if isinstance(found, str) else ""


def _list(value: Json, path: str) -> list[Json]:
    found = _at(value, path)
    return found if isinstance(found, list) else []


def _size(job: Json, listed: str, written: str) -> Size:
    items = (
        ("/".join(filter(None, (_text(each, "type"), _text(each, "name")))), str(count))
        for each in _list(job, listed)
        if (count := _number(each, "count"))
    )
    return values.of_tres(items).or_else(values.tres(_text(job, written)))


def _job_id(job: Json) -> tuple[str, str]:
    raw = _number(job, "job_id")
    if raw is None:
        raise FormatError("It has no job_id.")
    array, task = (
        _number(job, "array.job_id", "array_job_id"),
        _number(job, "array.task_id", "array_task_id"),
    )
    tasks = _text(job, "array.task", "array_task_string")
    if re.fullmatch("0x[0-9A-Fa-f]{1,30000}", tasks):
        tasks = ",".join(str(n) for n, bit in enumerate(f"{int(tasks, 16):b}"[::-1]) if bit == "1")
    if array and (tasks or task is not None):
        return (f"{array}_[{tasks}]" if task is None else f"{array}_{task}"), str(raw)
    if leader := _number(job, "het.job_id", "het_job_id"):
        return f"{leader}+{_number(job, 'het.job_offset', 'het_job_offset') or 0}", str(raw)
    return str(raw), ""


def _exit_code(job: Json, failed: bool) -> int | None:
    status = _number(job, "exit_code")
    if status is not None:  # the raw wait status, in old versions of squeue
        return status >> 8 & 255 or (128 + (status & 127) if status & 127 else 0)
    signal = _number(job, "exit_code.signal.id", "exit_code.signal.signal_id")
    code = 128 + signal if signal else _number(job, "exit_code.return_code")
    return None if failed and not code else code  # some versions report any failure as success


def _use(job: Json) -> tuple[float | None, int | None]:
    steps = _list(job, "steps")
    own, *others = (
        (_number(each, "time.total.seconds") or 0)
        + (_number(each, "time.total.microseconds") or 0) / 1e6
        for each in (job, *steps)
    )
    peaks = [
        _number(each, "count") or 0
        for step in steps
        for each in _list(step, "tres.requested.max")
        if _text(each, "type") == "mem"
    ]
    return own or sum(others) or None, ceil(max(peaks, default=0) / 2**20) or None


def _state(job: Json) -> str:
    """A list has the base state and then its flags. In the accounting, these two end a run."""
    flags = _list(job, "state.current") if _number(job, "time.end") else []
    ended = (each for each in ("RESIZING", "REQUEUED") if each in flags)
    return next(ended, "") or _text(job, "state.current", "job_state")


def _run(line: int, job: Json, remarks: list[Remark]) -> PastRun | None:
    job_id, raw_id = _job_id(job)
    ending = values.ending(_state(job))
    if ending is None:
        remarks.append(Remark.UNFINISHED)
        return None
    names = (("submission", "submit"), ("eligible", "eligible"), ("start", "start"), ("end", "end"))
    given = tuple(_number(job, f"time.{old}", f"{live}_time") or None for old, live in names)
    node_list = _text(job, "nodes")
    placed = bool(node_list) and node_list not in sacct.NO_NODES
    asked = _size(job, "tres.requested", "tres_req_str").or_else(
        Size(_number(job, "allocation_nodes", "node_count"), _number(job, "required.CPUs", "cpus"))
    )
    limit_s = (_number(job, "time.limit", "time_limit") or 0) * 60
    uid = _number(job, "user_id")
    return PastRun(
        line,
        job_id,
        raw_id,
        _text(job, "name"),
        _text(job, "user", "user_name", "association.user") or ("" if uid is None else f"uid{uid}"),
        _text(job, "account", "association.account", "group", "group_name"),
        _text(job, "partition"),
        _text(job, "qos"),
        ending,
        _exit_code(job, ending.state == "failed"),
        sacct.run_times(given, _number(job, "time.elapsed"), ending, placed, remarks),
        limit_s if 0 < limit_s <= MAX_DURATION_S else None,
        *values.completed(asked, _size(job, "tres.allocated", "tres_alloc_str")),
        node_list,
        *_use(job),
    )
