"""Jobs as a live Slurm lists them, in the formats that the mirror asks for.

Slurm escapes nothing, and a job's name may hold a bar or a line break. So every value ends with a
mark that is new for each call, and records are counted out in values and never in lines.
"""

import re
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from app.formats import past
from app.formats import sacct_values as values
from app.formats.counts import MAX_DIGITS, parse_count
from app.formats.errors import FormatError
from app.formats.messages import shown
from app.formats.past import Ending, Size
from app.formats.slurm_reasons import reason_of

ENDED_STATES = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,RV,TO"
"""With these, sacct lists what ended in a period, even jobs that were never eligible."""
NOTHING = frozenset(("", "(null)", "N/A", "None", "NONE", "Unknown", "None assigned"))
RESIZED = Ending("cancelled", "resized", "It went on with another size.")

_WAITING = frozenset(("PENDING", "REQUEUED", "REQUEUE_FED", "EXPEDITING"))
_HELD = frozenset(("REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"))
_BETWEEN = frozenset(("COMPLETING", "RESIZING", "SIGNALING", "STAGE_OUT"))
_DETAIL = re.compile(r"^ +Nodes=(\S+) CPU_IDs=(\S+) Mem=(\d{1,18}) GRES=(.*)$", re.MULTILINE)
_GPU_INDEXES = re.compile(r"(?:^|,)gpu[^(,]*+\(IDX:([0-9,-]+)\)")
_MAX_TASKS, _MAX_CPUS, _MAX_GPUS = 4_000_001, 65_536, 1024


class Listed(NamedTuple):
    """A row of `squeue`, by the names of its fields. The first three change while a job waits."""

    PriorityLong: str
    StartTime: str
    EndTime: str
    JobArrayID: str
    JobID: str
    State: str
    Reason: str
    SubmitTime: str
    EligibleTime: str
    RestartCnt: str
    Name: str
    UserName: str
    Account: str
    Partition: str
    QOS: str
    Nice: str
    TimeLimit: str
    tres_alloc: str
    NumTasks: str
    NodeList: str
    ReqNodes: str
    exit_code: str
    Dependency: str
    Reservation: str
    Feature: str
    Comment: str
    WorkDir: str
    STDOUT: str
    STDERR: str

    @property
    def digest(self) -> int:
        return zlib.crc32("\0".join(self[3:] if self.State == "PENDING" else self[1:]).encode())

    @property
    def has_ended(self) -> bool:
        return _ending(self.State) is not None


class Accounted(NamedTuple):
    """A row of `sacct`: one run of a job, or one of its steps."""

    JobID: str
    JobIDRaw: str
    JobName: str
    User: str
    Account: str
    Partition: str
    QOS: str
    State: str
    ExitCode: str
    Submit: str
    Eligible: str
    Start: str
    End: str
    ElapsedRaw: str
    TimelimitRaw: str
    ReqTRES: str
    AllocTRES: str
    NodeList: str
    Reservation: str
    WorkDir: str
    TotalCPU: str
    MaxRSS: str


class Sighting(NamedTuple):
    """What either command says of one job since it was last queued."""

    job: str
    """As Slurm writes it: `15`, `15_2` or `15+1`."""
    raw_id: int
    name: str
    user: str
    account: str
    partition: str
    qos: str
    state: str | None
    """In Fairgate's words. None while Slurm is between two states."""
    ending: Ending | None
    submit_s: int
    eligible_s: int | None
    start_s: int | None
    """Only if it has run."""
    end_s: int | None
    time_limit_s: int | None
    asked: Size
    held: Size
    node_list: str
    exit_code: int | None
    details: dict[str, str | int]
    """By the names of a job's fields."""
    listed: Listed | None = None
    """Absent from a record of the accounting, as the next two are from the queue."""
    cpu_s: float | None = None
    peak_memory_mb: int | None = None


class Held(NamedTuple):
    """What a job has on each of some nodes."""

    nodes: str
    cpus: int
    memory_mb: int
    gpu_indexes: list[int]


def squeue_format(mark: str) -> str:
    return ",".join(f"{name.replace('tres_', 'tres-')}:{mark}" for name in Listed._fields)


def records(text: str, mark: str, width: int) -> Iterator[list[str]]:
    *cells, rest = text.split(mark)
    if len(cells) % width or rest.strip():
        raise FormatError(f"The answer is not in the form that was asked for: {shown(text)}")
    for start in range(0, len(cells), width):
        record = cells[start : start + width]
        record[0] = record[0].removeprefix("\n")
        yield record


def read_queue(text: str, mark: str) -> list[Listed]:
    found = []
    for row in map(Listed._make, records(text, mark, len(Listed._fields))):
        if "[" in row.JobArrayID:
            found += [row._replace(JobArrayID=each) for each in tasks_in(row.JobArrayID)]
        else:
            found.append(row)
    return found


def read_accounting(text: str, mark: str) -> tuple[list[Sighting], list[str]]:
    """With the ids of records that make no sense. A step adds only its peak memory to its job."""
    found: list[Sighting] = []
    unreadable = []
    for row in map(Accounted._make, records(text, mark, len(Accounted._fields))):
        job, step, _ = row.JobID.partition(".")
        if not step:
            try:
                record = _accounted(row)
                tasks = [each for each in tasks_in(job) if split_id(each)]
            except (FormatError, ValueError):
                unreadable.append(job)
            else:
                found += [record._replace(job=each) for each in tasks] if record else []
        elif found and found[-1].job == job and (peak_mb := values.peak_mb(row.MaxRSS)):
            most_mb = max(peak_mb, found[-1].peak_memory_mb or 0)
            found[-1] = found[-1]._replace(peak_memory_mb=most_mb)
    return found, unreadable


def read_holdings(text: str) -> dict[int, list[Held]]:
    """From `scontrol --details show job`, by raw id. A job's name can forge these lines, so hold
    them against what `squeue` says."""
    found: dict[int, list[Held]] = {}
    parts = re.split(r"^JobId=(\d{1,18}) ", text, flags=re.MULTILINE)
    for raw_id, record in zip(parts[1::2], parts[2::2], strict=True):
        for nodes, cpus, memory_mb, gres in _DETAIL.findall(record):
            gpus = _numbers(",".join(_GPU_INDEXES.findall(gres)), _MAX_GPUS)
            held = Held(nodes, len(_numbers(cpus, _MAX_CPUS)), int(memory_mb), gpus)
            found.setdefault(int(raw_id), []).append(held)
    return found


def tasks_in(job: str) -> list[str]:
    """`15_[1-3,7%2]` stands for four."""
    array, several, indexes = job.partition("_[")
    if not several:
        return [job]
    ranges = indexes.removesuffix("]").partition("%")[0]
    return [f"{array}_{each}" for each in _numbers(ranges, _MAX_TASKS)]


def split_id(job: str) -> tuple[int, int | None]:
    """The id of the job or its array, and its index there."""
    number, _, index = job.partition("+")[0].partition("_")
    return int(number), int(index) if index else None


def sighting_of(row: Listed) -> Sighting:
    ending, size = _ending(row.State), values.tres(row.tres_alloc)
    node_list = said(row.NodeList)
    state = ending.state if ending else _state(row)
    ran = bool(node_list) and (ending is not None or state == "running")
    details: dict[str, str | int | None] = {
        "tasks": whole(row.NumTasks),
        "gpu_type": size.gpu_type,
        "dependency": said(row.Dependency),
        "reservation": said(row.Reservation),
        "constraint": said(row.Feature),
        "node_list": said(row.ReqNodes),
        "comment": said(row.Comment),
        "workdir": said(row.WorkDir),
        "output": said(row.STDOUT),
        "error": row.STDERR != row.STDOUT and said(row.STDERR),
    }
    return Sighting(
        *(row.JobArrayID, _required(row.JobID, "id"), row.Name, row.UserName, said(row.Account)),
        *(row.Partition, said(row.QOS), state, ending, _required(row.SubmitTime, "time")),
        eligible_s=whole(row.EligibleTime),
        start_s=whole(row.StartTime) if ran else None,
        end_s=whole(row.EndTime) if ending else None,
        time_limit_s=_limit_s(row.TimeLimit),
        asked=size,
        held=size,
        node_list=node_list,
        exit_code=_exit_code(row.exit_code) if ran else None,
        details={name: value for name, value in details.items() if value},
        listed=row,
    )


def said(text: str) -> str:
    return "" if text in NOTHING else text


def whole(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) <= MAX_DIGITS else None


def _required(text: str, what: str) -> int:
    return parse_count(text, what, least=0, most=10**MAX_DIGITS - 1)


def _ending(state: str) -> Ending | None:
    if state in _WAITING or state in _HELD or state in _BETWEEN:
        return None
    try:
        return values.ending(state)
    except FormatError:  # of a later release
        return None


def _state(row: Listed) -> str | None:
    if row.State in _HELD or (row.State == "PENDING" and reason_of(row.Reason).blocker == "held"):
        return "held"
    if row.State in _WAITING:
        return "pending"
    if row.State in ("RUNNING", "SUSPENDED", "STOPPED"):
        return "running"
    return "starting" if row.State == "CONFIGURING" else None


def _exit_code(text: str) -> int | None:
    """Before Slurm 23.02 squeue gives the raw wait status, and since then what sacct does."""
    status = whole(text) or 0
    return values.exit_code(text if ":" in text else f"{status >> 8 & 255}:{status & 127}")


def _limit_s(text: str) -> int | None:
    return int(values.seconds(text) or 0) or None if values.CLOCK.fullmatch(text) else None


def _accounted(row: Accounted) -> Sighting | None:
    ending, end_s = values.ending(row.State), whole(row.End)
    # For a few seconds, a short job's record has only its end: no partition, name or array.
    if ending is None or end_s is None or not row.Partition:
        return None
    start_s = whole(row.Start) if said(row.NodeList) else None
    asked, held = values.completed(values.tres(row.ReqTRES), values.tres(row.AllocTRES))
    ending = RESIZED if row.State.startswith("RESIZING") else ending
    goes_on, submit_s = ending in (RESIZED, past.REQUEUED), int(row.Submit)
    # Slurm charges for the time elapsed, which leaves out any that it was suspended for.
    last_s = start_s + (whole(row.ElapsedRaw) or 0) if start_s else end_s
    if start_s and start_s < submit_s < end_s:  # after a resize, it repeats the first start
        start_s, last_s = submit_s, max(last_s, submit_s)
    details = {"workdir": said(row.WorkDir), "reservation": said(row.Reservation)}
    return Sighting(
        *(row.JobID, int(row.JobIDRaw), row.JobName, row.User, said(row.Account)),
        *(row.Partition, row.QOS, "pending" if goes_on else ending.state, ending, submit_s),
        eligible_s=whole(row.Eligible),
        start_s=start_s,
        end_s=last_s,
        time_limit_s=values.time_limit_s(row.TimelimitRaw),
        asked=asked,
        held=held,
        node_list=said(row.NodeList),
        exit_code=values.exit_code(row.ExitCode) if start_s else None,
        details={name: value for name, value in details.items() if value},
        cpu_s=values.seconds(row.TotalCPU) or None if values.CLOCK.match(row.TotalCPU) else None,
    )


def _numbers(text: str, most: int) -> list[int]:
    """Of `1-9:2,12`."""
    found: list[int] = []
    for part in text.split(","):
        bounds = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", part)
        if bounds:
            first, last, step = int(bounds[1]), int(bounds[2] or bounds[1]), int(bounds[3] or 1)
            some: Iterable[int] = range(first, last + 1, step)[: most - len(found)]
            found += some
    return found
