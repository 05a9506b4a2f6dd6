"""#PBS directives, in the dialects of TORQUE and of PBS Pro."""

import re
from collections import deque

from app.formats import values
from app.formats.counts import parse_count
from app.formats.dependencies import parse_dependency
from app.formats.errors import FormatError
from app.formats.messages import shown
from app.formats.moments import check_moment
from app.formats.pbs_resources import read_resources, settle_resources
from app.formats.reading import Fields, Reader, Reading, Setting, Warn
from app.formats.words import ANY_DASH, Word, hyphenated

_FLAGS = "EfGhInVxXz"
_IGNORED_WITH_VALUE = "bcCDFkKLRTu"
_MAIL_EVENTS = {"b": "BEGIN", "e": "END", "a": "FAIL", "f": "FAIL", "j": "ARRAY_TASKS"}
_PATH_SYMBOLS = {
    "PBS_JOBID": "%j",
    "PBS_JOBNAME": "%x",
    "PBS_ARRAYID": "%a",
    "PBS_ARRAY_INDEX": "%a",
    "PBS_O_WORKDIR": ".",
    "USER": "%u",
}

_PATH_VARIABLE = re.compile(r"\$(?:\{(\w++)\}|(\w++))")
_HOST = re.compile(r"[A-Za-z0-9.-]{2,}+:(?=/)")
_START = re.compile(r"(?:([0-9]{2}|[0-9]{4})?([0-9]{2})([0-9]{2}))?([0-9]{2})([0-9]{2})")
_PBS_JOB_ID = re.compile(r"([0-9]++)(?:\[([0-9]*+)\])?(?:[.@][\w.@-]*+)?")
_NEXT_ATTRIBUTE = re.compile(r",(?=\w++=)")


def read_directives(
    words: deque[Word], reading: Reading, *, beside_sbatch: bool
) -> tuple[Fields, dict[str, Setting]]:
    """The fields and their sources. `_shell`, from -S, and `_join` are among them."""
    while words:
        _read_letters(words.popleft(), words, reading)
    fields, sources = reading.resolve()
    settle_resources(fields, sources, reading, beside_sbatch=beside_sbatch)
    _settle_account(fields, sources, reading)
    _settle_streams(fields, sources, reading)
    if fields.pop("_export_all", False):
        fields["export"] = f"ALL,{fields['export']}" if "export" in fields else "ALL"
        sources.setdefault("export", sources["_export_all"])
    return fields, sources


def _read_letters(word: Word, words: deque[Word], reading: Reading) -> None:
    if len(word.text) < 2 or not word.text.startswith(ANY_DASH):
        raise FormatError(
            f"{shown(word.text)} is not an option or the value of one. Join resources with "
            "commas, put quotes around a value with spaces, and # before a comment.",
            line=word.line,
        )
    for position, letter in enumerate(word.text[1:], start=2):
        reader = _READERS.get(letter) or values.no_effect(f"-{letter}")
        if letter in _FLAGS:
            reading.read(f"-{letter}", "", word.line, reader)
            continue
        if letter not in _READERS and letter not in "lW" + _IGNORED_WITH_VALUE:
            raise FormatError(
                f"{shown(word.text)} is not a qsub option. "
                + ("Did you mean #SBATCH?" if letter == "-" else "Check it, or remove it."),
                line=word.line,
            )
        value = _value(letter, word.text[position:], word.line, words)
        if letter == "l":
            read_resources(hyphenated(value), word.line, reading)
        elif letter == "W":
            _read_attributes(value, word.line, reading)
        elif letter == "v":
            reading.add("-v", value, word.line, reader)
        else:
            reading.read(f"-{letter}", value, word.line, reader)
        return


def _value(letter: str, attached: str, line: int | None, words: deque[Word]) -> str:
    """The option's value, put together again where spaces stand around its commas and signs."""
    parts = [attached] if attached else []
    while words and words[0].line == line:
        following = words[0].text
        continues = parts and (parts[-1].endswith((",", "=")) or following.startswith((",", "=")))
        if parts and (not continues or following.startswith(ANY_DASH)):
            break
        parts.append(words.popleft().text)
    if not parts:
        raise FormatError(f"-{letter} needs a value. Write -{letter} VALUE.", line=line)
    return "".join(parts)


def _read_attributes(text: str, line: int | None, reading: Reading) -> None:
    for attribute in _NEXT_ATTRIBUTE.split(text):
        name, _, value = attribute.partition("=")
        if name == "depend":
            reading.add("-W depend", value, line, _read_depend)
        else:
            reading.warnings.add(line, f"-W {shown(attribute)} has no effect here.")


def _read_depend(text: str, warn: Warn) -> Fields:
    terms = []
    for term in text.split(","):
        kind, *jobs = term.split(":")
        kind = kind.removesuffix("array")
        terms.append(":".join(["after" if kind == "afterstart" else kind, *map(_job_label, jobs)]))
    return {"dependency": str(parse_dependency(",".join(terms)))}


def _job_label(job: str) -> str:
    """`15[2].server` is `15_2`. Anything else is left for the dependency reader to refuse."""
    match = _PBS_JOB_ID.fullmatch(job)
    if match is None:
        return job
    return f"{match[1]}_{match[2]}" if match[2] else match[1]


def _read_queue(text: str, warn: Warn) -> Fields:
    queue, at, server = values.bounded(hyphenated(text)).partition("@")
    if at:
        warn(f"The server {shown(server)} in -q has no effect here.")
    return {"partition": queue} if queue else {}


def _stream(key: str) -> Reader:
    def read(text: str, warn: Warn) -> Fields:
        if host := _HOST.match(text):
            warn(f"The host {shown(host[0][:-1])} has no effect; the file is written on the node.")
            text = text[host.end() :]
        text = _PATH_VARIABLE.sub(lambda name: _PATH_SYMBOLS.get(name[1] or name[2], name[0]), text)
        text = text.replace("^array_index^", "%a")
        if text.endswith("/") or text == ".":
            text = f"{text.removesuffix('/')}/%x.{key[0]}%j"
        return values.path(key)(text, warn)

    return read


def _read_join(text: str, warn: Warn) -> Fields:
    if text not in ("oe", "eo", "n"):
        raise FormatError(f"{shown(text)} is not a way to join output. Write oe, eo or n.")
    return {"_join": text}


def _read_mail(text: str, warn: Warn) -> Fields:
    letters = set(text) - {","}
    if not letters or letters - {*_MAIL_EVENTS, "n", "p"}:
        raise FormatError(
            f"{shown(text)} is not a set of mail events. "
            "Combine a (abort), b (begin) and e (end), or write n for none."
        )
    events = dict.fromkeys(event for letter, event in _MAIL_EVENTS.items() if letter in letters)
    return {"mail_type": ",".join(events) or "NONE"}


def _read_start(text: str, warn: Warn) -> Fields:
    clock, dot, second = text.partition(".")
    match = _START.fullmatch(clock)
    refusal = FormatError(
        f"{shown(text)} is not a start time. Write hhmm, MMDDhhmm or YYYYMMDDhhmm."
    )
    if match is None:
        raise refusal
    year, month, day, hour, minute = match.groups()
    moment = f"{hour}:{minute}:{second}" if dot else f"{hour}:{minute}"
    if year:
        moment = f"{year if len(year) == 4 else '20' + year}-{month}-{day}T{moment}"
    elif month:
        moment = f"{month}/{day}-{moment}"
    try:
        check_moment(moment)
    except FormatError:
        raise refusal from None
    return {"begin": moment}


def _read_rerun(text: str, warn: Warn) -> Fields:
    if text.lower() not in ("y", "n"):
        raise FormatError(f"{shown(text)} does not say whether to rerun the job. Write y or n.")
    return {"requeue": text.lower() == "y"}


def _read_priority(text: str, warn: Warn) -> Fields:
    priority = parse_count(hyphenated(text), "priority", least=-1024, most=1023)
    if priority > 0:
        warn(f"-p {priority} has no effect here; a job can only lower its own priority.")
        return {}
    return {"nice": -priority}


def _read_shell(text: str, warn: Warn) -> Fields:
    shell = re.split("[,@]", values.bounded(text))[0]
    if shell != text:
        warn(f"The hosts in -S have no effect here; {shown(shell)} is used on every node.")
    if not shell.strip():
        raise FormatError(f"{shown(text)} is not a shell. Write a path such as /bin/bash.")
    return {"_shell": shell if "/" in shell else f"/usr/bin/env {shell}"}


def _settle_account(fields: Fields, sources: dict[str, Setting], reading: Reading) -> None:
    project = fields.pop("_project", None)
    if project is None:
        return
    if fields.setdefault("account", project) != project:
        reading.warnings.add(
            sources["_project"].line,
            f"-P has no effect, because {sources['account'].place} names the account.",
        )
    sources.setdefault("account", sources["_project"])


def _settle_streams(fields: Fields, sources: dict[str, Setting], reading: Reading) -> None:
    """With no `error` field, both streams go to `output`; that is what joining comes to."""
    join = fields.get("_join", "n")
    if join == "n":
        return
    kept, dropped = ("output", "error") if join == "oe" else ("error", "output")
    if dropped in fields and fields.pop(dropped) != fields.get(kept):
        reading.warnings.add(
            sources[dropped].line,
            f"{sources[dropped].option} has no effect, because -j {join} joins the two streams.",
        )
    if "error" in fields:
        fields["output"], sources["output"] = fields.pop("error"), sources["error"]


_READERS: dict[str, Reader] = {
    "A": values.identifier("account"),
    "a": _read_start,
    "d": values.path("workdir"),
    "e": _stream("error"),
    "h": values.constant("hold", True),
    "J": values.read_array,
    "j": _read_join,
    "M": values.identifier("mail_user"),
    "m": _read_mail,
    "N": values.free_text("name", values.MAX_NAME_CHARS),
    "n": values.constant("exclusive", True),
    "o": _stream("output"),
    "P": values.identifier("_project"),
    "p": _read_priority,
    "q": _read_queue,
    "r": _read_rerun,
    "S": _read_shell,
    "t": values.read_array,
    "V": values.constant("_export_all", True),
    "v": values.read_export,
    "w": values.path("workdir"),
}
