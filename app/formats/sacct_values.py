"""Single values as `sacct` prints them. Logs repeat them, so most readers remember answers."""

import re
from collections.abc import Iterable
from functools import lru_cache
from math import ceil

from app.formats import past
from app.formats.errors import FormatError
from app.formats.messages import shown
from app.formats.past import Ending, Size
from app.formats.units import MAX_DURATION_S, parse_duration, parse_memory_mb

CUT = "+"
"""Ends a value that did not fit its column."""
JOB_ID = re.compile(r"([0-9]{1,18})(_[0-9]{1,9}|_\[[^\]]*\]|\+[0-9]{1,4})?(\.[\w+.-]*)?", re.ASCII)
CLOCK = re.compile(r"(?:([0-9]{1,9})-)?(?:([0-9]{1,9}):)?([0-9]{1,9}):([0-9]{2}(?:\.[0-9]{1,6})?)")
COUNT = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,3})?)([KM]?)(?:-[0-9.KM]+)?")
EXIT_CODE = re.compile(r"([0-9]{1,9})(?::([0-9]{1,3}))?")
NO_LENGTH = frozenset(("", "INVALID", "UNLIMITED", "PARTITION_LIMIT", "UNKNOWN", "NONE", "N/A"))

_REMEMBERED = 1 << 14
_PER_CPU_FLAG = 1 << 31
"""Old versions printed memory per CPU with this bit left in."""
_STATES: dict[str, Ending | None] = {
    "COMPLETED": past.COMPLETED,
    "FAILED": past.FAILED,
    "SPECIAL_EXIT": past.FAILED,
    "LAUNCH_FAILED": past.FAILED,
    "CANCELLED": past.CANCELLED,
    "REVOKED": past.CANCELLED._replace(reason="Another cluster of its federation ran it."),
    "DEADLINE": past.CANCELLED._replace(reason="It could not meet its deadline."),
    "RESIZING": past.CANCELLED._replace(reason="It went on with another size."),
    "TIMEOUT": past.TIMEOUT,
    "OUT_OF_MEMORY": past.OUT_OF_MEMORY,
    "NODE_FAIL": past.NODE_FAILED,
    "BOOT_FAIL": past.NODE_FAILED,
    "PREEMPTED": past.PREEMPTED,
    "REQUEUED": past.REQUEUED,
    **dict.fromkeys(("PENDING", "RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING", "STOPPED")),
    **dict.fromkeys(("REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SIGNALING", "STAGE_OUT")),
    "EXPEDITING": None,
}


@lru_cache(_REMEMBERED)
def ending(text: str) -> Ending | None:
    """None for a job that has not ended."""
    word = text.partition(" ")[0].upper()
    stem = word.removesuffix(CUT)
    names = [name for name in _STATES if (name.startswith(stem) if stem != word else name == word)]
    found = {_STATES[name] for name in names}
    if len(found) != 1:
        raise FormatError(f"{shown(text)} is not a state that Slurm gives a job.")
    return found.pop()


@lru_cache(1 << 17)
def seconds(text: str) -> float | None:
    """Of `[D-][HH:]MM:SS[.mmm]`, or a bare number of seconds."""
    if clock := CLOCK.fullmatch(text):
        days, hours, minutes, rest = clock.groups("0")
        return ((int(days) * 24 + int(hours)) * 60 + int(minutes)) * 60 + float(rest)
    if text.isascii() and text.isdigit() and len(text) < 19:
        return int(text)
    if text.upper() in NO_LENGTH:
        return None
    raise FormatError(f"{shown(text)} is not a length of time, such as 1-02:30:00.")


@lru_cache(_REMEMBERED)
def time_limit_s(text: str) -> int | None:
    """A bare number is minutes."""
    if text.upper() in NO_LENGTH or text.endswith(CUT):
        return None
    if text.isascii() and text.isdigit() and int(text[:19]) * 60 > MAX_DURATION_S:
        return None
    return parse_duration(text) or None


def count(text: str, what: str) -> int | None:
    """1K is 1,024. Of a range, its least."""
    if found := COUNT.fullmatch(text):
        return round(float(found[1]) * (1 << 10 * " KM".index(found[2] or " ")))
    if text:
        raise FormatError(f"{shown(text)} is not a number of {what}.")
    return None


@lru_cache(_REMEMBERED)
def exit_code(text: str) -> int | None:
    """As a shell reports it: 128 more than the signal, if one killed it."""
    found = EXIT_CODE.fullmatch(text)
    if not found:
        return None
    signal = int(found[2] or 0)
    return int(found[1]) or (128 + signal if signal else 0)


def peak_mb(text: str) -> int | None:
    """A bare number is bytes."""
    unit = "KMGT".find(text[-1:]) + 1
    try:
        size = float(text[:-1] if unit else text) * 1024.0 ** (unit - 2)
    except ValueError:
        return None
    return ceil(size) if 0 < size < 1 << 30 else None


@lru_cache(_REMEMBERED)
def tres(text: str) -> Size:
    items = text.split(",")[: -1 if text.endswith(CUT) else None]
    return of_tres((name, value) for name, _, value in (each.partition("=") for each in items))


def of_tres(items: Iterable[tuple[str, str]]) -> Size:
    amounts = dict(items)
    typed = {
        name.removeprefix("gres/gpu:"): count(value, "GPUs") or 0
        for name, value in amounts.items()
        if name.startswith("gres/gpu:")
    }
    return Size(
        count(amounts.get("node", ""), "nodes"),
        count(amounts.get("cpu", ""), "CPUs"),
        _memory_mb(amounts.get("mem", "")),
        count(amounts.get("gres/gpu", ""), "GPUs") or sum(typed.values()) or None,
        max(typed, key=typed.__getitem__)[:64] if typed else None,
    )


def _memory_mb(text: str) -> int | None:
    """Only a hint of a job's size, so one that cannot be read does not cost the job."""
    try:
        return parse_memory_mb(text) or None
    except FormatError:
        return None


def _requested_mb(text: str, size: Size) -> int | None:
    """Before Slurm 21.08 it ended in `n`, for each node, or `c`, for each CPU."""
    amount, per = (text[:-1], text[-1]) if text.endswith(("n", "c")) else (text, "")
    if re.fullmatch("[0-9]{10}M", amount) and int(amount[:-1]) > _PER_CPU_FLAG:
        amount, per = str(int(amount[:-1]) - _PER_CPU_FLAG), "c"
    each = _memory_mb(amount)
    return each and each * ({"n": size.nodes, "c": size.cpus}.get(per) or 1)


def _gres(text: str, nodes: int | None) -> Size:
    """Of ReqGRES or AllocGRES, which old versions have: `gpu:2` or `gpu:k80:2`, for each node."""
    found = re.search(
        r"(?:^|[,:/])gpu(?::([a-z][\w.-]{0,63}))?(?:[:=]([0-9]{1,6}))?(?:,|\(|$)", text
    )
    return Size(gpus=int(found[2] or 1) * (nodes or 1), gpu_type=found[1]) if found else Size()


@lru_cache(_REMEMBERED)
def sizes(texts: tuple[str, ...]) -> tuple[Size, Size]:
    """What a job asked for and what it held. Each fills what the other lacks."""
    alloc_tres, nodes, cpus, alloc_gres, req_tres, req_nodes, req_cpus, req_gres, memory = texts
    held = tres(alloc_tres).or_else(Size(count(nodes, "nodes"), count(cpus, "CPUs")))
    asked = tres(req_tres).or_else(Size(count(req_nodes, "nodes"), count(req_cpus, "CPUs")))
    asked = asked.or_else(Size(held.nodes, held.cpus))
    asked = asked.or_else(_gres(req_gres, asked.nodes))
    asked = asked.or_else(Size(memory_mb=_requested_mb(memory, asked)))
    return completed(asked, held.or_else(_gres(alloc_gres, held.nodes)))


def completed(asked: Size, held: Size) -> tuple[Size, Size]:
    asked, held = asked.checked(), held.checked()
    return asked.or_else(held), held.or_else(asked)
