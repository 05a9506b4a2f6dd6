"""Readers of the values that only sbatch's options take."""

import re

from app.formats.counts import is_digits, parse_count
from app.formats.dependencies import parse_dependency
from app.formats.errors import FormatError
from app.formats.messages import closest, shown
from app.formats.reading import Fields, Reader, Warn
from app.formats.units import format_duration, human_duration, parse_duration, parse_memory_mb
from app.formats.values import MAX_CPUS, MAX_NODES, bounded, gpu_count, gpu_type
from app.formats.windows_scripts import KINDS
from app.formats.words import hyphenated

MAX_NICE = 2_147_483_645
DEFAULT_NICE = 100
SUSPICIOUS_BARE_MB = 128  # up to here, whoever left out the unit was thinking of gigabytes

MAIL_TYPES = (
    *("NONE", "BEGIN", "END", "FAIL", "REQUEUE", "ALL", "INVALID_DEPEND", "STAGE_OUT"),
    *("TIME_LIMIT", "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50", "ARRAY_TASKS"),
)

_MINUTES_AND_SECONDS = re.compile(r"[0-9]+:[0-9]+")
_CPUS = re.compile(r"\+?[0-9]{1,9}(?:\.[0-9]{1,3})?|\.[0-9]{1,3}")
_GRES_NAME = re.compile(r"(?:gres[:/])?([a-z0-9_.-]+)(?::(.*))?")
_SIGNAL = re.compile(
    r"(?:[BR]{1,2}:)?"
    r"(?:[1-9]|[1-5][0-9]|6[0-4]|(?:SIG)?"
    r"(?:HUP|INT|QUIT|ABRT|KILL|ALRM|TERM|USR1|USR2|URG|CHLD|CONT|STOP|TSTP|TTIN|TTOU|XCPU|PIPE))"
    r"(?:@([0-9]+))?"
)


def duration(key: str) -> Reader:
    def read(text: str, warn: Warn) -> Fields:
        exact = parse_duration(hyphenated(text))
        seconds = -(-exact // 60) * 60
        if exact and _MINUTES_AND_SECONDS.fullmatch(text):
            warn(
                f"{shown(text)} means minutes and seconds, that is {human_duration(exact)}. "
                f"For hours and minutes, write {text}:00."
            )
        if seconds != exact:
            warn(f"{shown(text)} is rounded up to whole minutes: {format_duration(seconds)}.")
        return {key: seconds}

    return read


def memory(key: str) -> Reader:
    def read(text: str, warn: Warn) -> Fields:
        mb = parse_memory_mb(text)
        if 0 < mb <= SUSPICIOUS_BARE_MB and text[-1].isdigit():
            warn(f"{shown(text)} has no unit and so means {mb} MB. For gigabytes, write {text}G.")
        return {key: mb}

    return read


def read_nodes(text: str, warn: Warn) -> Fields:
    low, dash, high = hyphenated(text).partition("-")
    if not low or (dash and not high):
        raise FormatError(f"{shown(text)} is not a number of nodes. Write 2, or a range as in 2-4.")
    fewest, most = _node_count(low), _node_count(high or low)
    if most < fewest:
        raise FormatError(f"The range {shown(text)} runs backwards. Write {most}-{fewest}.")
    return {"nodes": fewest} if most == fewest else {"nodes": fewest, "max_nodes": most}


def _node_count(text: str) -> int:
    scale = 1024 if text.endswith(("k", "K")) else 1
    digits = text if scale == 1 else text[:-1]
    return scale * parse_count(digits, "number of nodes", least=1, most=MAX_NODES // scale)


def read_cpus(text: str, warn: Warn) -> Fields:
    if not _CPUS.fullmatch(text) or not 0 < float(text) <= MAX_CPUS:
        raise FormatError(
            f"{shown(text)} is not a valid number of CPUs. "
            f"Write a number from 0.001 to {MAX_CPUS:,}, such as 4 or 0.5."
        )
    return {"cpus_per_task": float(text)}


def gpus(key: str) -> Reader:
    return lambda text, warn: _read_gpus(text, key)


def _read_gpus(text: str, key: str) -> Fields:
    """`COUNT`, `TYPE` or `TYPE:COUNT`."""
    if "," in text:
        raise FormatError(f"{shown(text)} asks for several kinds of GPU. Ask for one type.")
    kind, colon, number = text.partition(":")
    if colon:
        return {key: gpu_count(number), "gpu_type": gpu_type(kind)}
    if not any(map(str.isalpha, kind)):
        return {key: gpu_count(kind)}
    return {key: 1, "gpu_type": gpu_type(kind)}


def read_gres(text: str, warn: Warn) -> Fields:
    return {} if text.lower() == "none" else _read_resources(text.split(","), "gpus", warn)


def read_tres_per_task(text: str, warn: Warn) -> Fields:
    fields: Fields = {}
    others = []
    for item in text.replace("=", ":").split(","):
        if item.lower().startswith("cpu:"):
            fields |= read_cpus(item[4:], warn)
        else:
            others.append(item.replace("license/", "license:"))
    return fields | _read_resources(others, "gpus_per_task", warn)


def _read_resources(items: list[str], key: str, warn: Warn) -> Fields:
    fields: Fields = {}
    for item in filter(None, map(str.strip, items)):
        match = _GRES_NAME.fullmatch(bounded(item).lower())
        # Running without GPUs because of a slip would waste the whole wait in the queue.
        if match is None or match[1] in ("gpus", "gup") or is_digits(match[1]):
            raise FormatError(
                f"{shown(item)} is not a generic resource. Did you mean gpu:1 or gpu:TYPE:1?"
            )
        if match[1] != "gpu":
            warn(f"The resource {shown(item)} has no effect here; only GPUs are scheduled.")
            continue
        earlier, fields = fields, _read_gpus("1" if match[2] is None else match[2], key)
        if earlier and earlier.get("gpu_type") != fields.get("gpu_type"):
            raise FormatError(f"{shown(item)} asks for a second kind of GPU. Ask for one type.")
        if earlier:
            warn(f"{shown(item)} replaces the GPUs before it in the list. Keep only one.")
    return fields


def read_dependency(text: str, warn: Warn) -> Fields:
    if text == "0":
        return {}
    dependency = parse_dependency(text.replace(":slurm:", ":"))
    if "?" in text and "," in text:
        warn(
            f'{shown(text)} mixes "," (all of these) and "?" (any of these), '
            "so any one condition is enough. Use one of the two."
        )
    return {"dependency": text if ":slurm:" in text else str(dependency)}


def read_partitions(text: str, warn: Warn) -> Fields:
    names = [name for name in map(str.strip, bounded(hyphenated(text)).split(",")) if name]
    if not names:
        raise FormatError(f"{shown(text)} names no partition. Write one, or several with commas.")
    return {"partition": ",".join(names)}


def read_exclusive(text: str, warn: Warn) -> Fields:
    if text.lower() in ("", "exclusive"):
        return {"exclusive": True}
    if text.lower() not in ("user", "mcs", "topo", "oversubscribe"):
        raise FormatError(f"{shown(text)} is not a kind of exclusive use. Leave the value out.")
    warn(f"--exclusive={text} has no effect here. For whole nodes, write --exclusive alone.")
    return {}


def read_requeue(text: str, warn: Warn) -> Fields:
    if text.lower() not in ("", "expedite"):
        raise FormatError(
            f"{shown(text)} is not a way to requeue. Write --requeue or --no-requeue."
        )
    if text:
        warn("The value of --requeue has no effect here; the job is requeued in the usual way.")
    return {"requeue": True}


def read_nice(text: str, warn: Warn) -> Fields:
    number = hyphenated(text) if text else str(DEFAULT_NICE)
    return {"nice": parse_count(number, "nice value", least=-MAX_NICE, most=MAX_NICE)}


def read_open_mode(text: str, warn: Warn) -> Fields:
    for mode in ("append", "truncate"):
        if mode.startswith(text.lower()):
            return {"open_mode": mode}
    raise FormatError(f"{shown(text)} is not a way to open a file. Write append or truncate.")


def read_interpreter(text: str, warn: Warn) -> Fields:
    name = text.lower().removesuffix(".exe")
    if name not in KINDS:
        raise FormatError(
            f"{shown(text)} is not an interpreter of Windows. Write cmd or powershell. "
            "On Linux, the #! line chooses."
        )
    return {"interpreter": name}


def read_signal(text: str, warn: Warn) -> Fields:
    match = _SIGNAL.fullmatch(text.upper())
    if match is None:
        raise FormatError(
            f"{shown(text)} is not a signal request. "
            "Write [B:]SIGNAL[@SECONDS before the limit], as in B:USR1@60."
        )
    parse_count(match[1] or "0", "number of seconds", least=0, most=65_535)
    return {"signal": text.upper()}


def read_mail_type(text: str, warn: Warn) -> Fields:
    """As in Slurm, one known event is enough for the list to be accepted."""
    events = list(dict.fromkeys(event.strip() for event in bounded(text).upper().split(",")))
    known = [event for event in events if event in MAIL_TYPES]
    advice = "Use BEGIN, END, FAIL, REQUEUE, TIME_LIMIT, ALL or NONE."
    if not known:
        guess = closest(events[0], MAIL_TYPES)
        raise FormatError(
            f"{shown(text)} is not a mail event. " + (f"Did you mean {guess}?" if guess else advice)
        )
    for event in events:
        if event and event not in known:
            warn(f"{shown(event)} is not a mail event and is ignored. {advice}")
    return {"mail_type": ",".join(known)}
