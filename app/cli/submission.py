"""Turns an sbatch-style command line, and the shell that it ran in, into a job request.

The shims use it too, so it loads nothing beyond the standard library.
"""

import locale
import os
import re
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from app.cli import inputs
from app.client.connection import Body
from app.client.errors import Failure
from app.formats.errors import FormatError
from app.formats.messages import plain
from app.formats.options import Options
from app.formats.sbatch_options import abbreviated_by
from app.formats.script import MAX_SCRIPT_BYTES, read_arguments
from app.formats.text import decode_script

# The server's limits, which live in modules that need its libraries.
MAX_VARIABLES = 5000
MAX_VALUE_BYTES = 100_000
MAX_ENVIRONMENT_BYTES = 512 << 10

RETRY_FOR_S = 30

_SWITCHES = ("--json", "--wait", "--parsable", "--ignore-pbs", "--test-only", "--stage", "--help")
_REPEATED = ("--input", "--result")
_WITH_VALUE = ("--wrap", "--idempotency-key", "--software", *_REPEATED)
_BETWEEN_REPEATS = "\0"  # which no argument can hold
OWN_FLAGS = {flag: flag in _WITH_VALUE for flag in _SWITCHES + _WITH_VALUE}
"""Whether each takes a value."""
_ALIASES = {"-W": "--wait", "-h": "--help", "--usage": "--help"}
_SECRETS = ("FAIRGATE_TOKEN", "FAIRGATE_AGENT_TOKEN")
_LINE = "[^\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]"
_BROKEN = re.compile("[\ud800-\udfff]")


class CommandLine(NamedTuple):
    own: dict[str, str]
    """The flags that steer the command and not the job, with their values."""
    rest: list[str]
    """sbatch's other flags, then the script and its arguments."""

    def each(self, flag: str) -> list[str]:
        """The values of a flag that may be repeated."""
        return self.own[flag].split(_BETWEEN_REPEATS) if flag in self.own else []


def split_command_line(args: Sequence[str]) -> CommandLine:
    line, words = CommandLine({}, []), deque(args)
    while words:
        word = words.popleft()
        name, equals, value = word.partition("=")
        flag = _own_flag(name)
        if flag is None or not _a_flag_may_follow(line.rest):
            line.rest.append(word)
        elif flag in _SWITCHES and equals:
            raise Failure(f"{flag} takes no value.")
        else:
            if flag in _WITH_VALUE and not equals:
                if not words:
                    raise Failure(f"{flag} needs a value. Write {flag}=VALUE.")
                value = words.popleft()
            if flag in _REPEATED and not value:
                raise Failure(f"{flag} cannot be empty.")
            earlier = line.each(flag) if flag in _REPEATED else []
            line.own[flag] = _BETWEEN_REPEATS.join([*earlier, value])
    if line.rest[-1:] == ["--json"] and "--" not in line.rest:
        line.own[line.rest.pop()] = ""
    return line


def _own_flag(name: str) -> str | None:
    if name.startswith("--") and len(options := abbreviated_by(name[2:])) == 1:
        name = options[0].name
    name = _ALIASES.get(name, name)
    return name if name in OWN_FLAGS else None


def _a_flag_may_follow(words: list[str]) -> bool:
    """False after the script's name, and after a flag that still needs its value."""
    try:
        return "--" not in words and not read_arguments(words)[2]
    except FormatError:
        return False


def new_key() -> str:
    return os.urandom(16).hex()


def idempotency_key(line: CommandLine) -> str:
    key = line.own.get("--idempotency-key", new_key())
    if not re.fullmatch(r"(?! )[ -~]{1,255}(?<! )", key):
        raise Failure("--idempotency-key takes 1 to 255 ASCII letters, digits and signs.")
    return key


def build_request(line: CommandLine) -> tuple[Body, list[str]]:
    """The body of `POST /jobs`, and warnings."""
    options, about_flags, words = read_arguments(line.rest)
    request, warnings = request_for(options, words, line.own, os.environ)
    if "--software" in line.own:
        request["software"] = line.own["--software"]
    return request, [*about_flags, *warnings]


def request_for(
    options: Options, words: Sequence[str], own: Mapping[str, str], shell: Mapping[str, str]
) -> tuple[Body, list[str]]:
    """`words` are the script and its arguments, and `own` is as in a `CommandLine`."""
    warnings = []
    windows = options.get("os") == "windows" or "interpreter" in options
    script, script_name = _script(own.get("--wrap"), words, windows)
    environment, left_out = sendable_environment(shell)
    if left_out:
        names = ", ".join(name[:40] for name in left_out[:5]) + (", …" if left_out[5:] else "")
        warnings.append(f"Left out of the job's environment, as too large or not text: {names}.")
    request: Body = {
        **options,
        "script": script,
        "script_name": plain(script_name)[:200],
        "submit_environment": environment,
    }
    if words[1:]:
        request["arguments"] = list(words[1:])
    if "--ignore-pbs" in own:
        request["ignore_pbs"] = True
    if folder := _working_folder():
        request["submit_dir"] = folder
    elif "workdir" not in options:
        warnings.append("This folder is gone or its name is not text, so the job starts elsewhere.")
    return request, warnings


def _script(wrapped: str | None, words: Sequence[str], windows: bool) -> tuple[str, str]:
    """Its text, and the name that sbatch would give its job."""
    if wrapped is not None:
        if words:
            raise Failure(f"--wrap takes no script, but '{words[0]}' follows. Quote the command.")
        if not wrapped.strip():
            raise Failure("--wrap needs a command to run.")
        return f"{wrapped}\n" if windows else f"#!/bin/sh\n{wrapped}\n", "wrap"
    if not words and sys.stdin.isatty():
        raise Failure("Name a script, pipe one in, or use --wrap 'COMMAND'.")
    name = words[0] if words else inputs.STDIN
    decode = partial(decode_script, name=name)
    if sys.platform == "win32":
        decode = partial(decode, code_page=locale.getencoding())  # what Notepad calls ANSI
    text = inputs.read_text(name, MAX_SCRIPT_BYTES, decode)
    return text, "sbatch" if name == inputs.STDIN else Path(name).name


def _working_folder() -> str | None:
    try:
        # On Windows, this turns a mapped drive into the UNC path that a node can use.
        folder = str(Path.cwd().resolve())
    except OSError:
        return None
    return folder if re.fullmatch(_LINE + "{1,4096}", folder) else None


def sendable_environment(shell: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """The variables that the server will take, and the names of those that it would not."""
    offered = {name: value for name, value in shell.items() if name not in _SECRETS}
    sizes = {
        name: len(name.encode()) + len(value.encode())
        for name, value in offered.items()
        if re.fullmatch(_LINE + "{1,256}", name)
        and "=" not in name
        and not _BROKEN.search(value)
        and len(value.encode()) <= MAX_VALUE_BYTES
    }
    kept, room = {}, MAX_ENVIRONMENT_BYTES
    for name in sorted(sizes, key=sizes.__getitem__)[:MAX_VARIABLES]:  # the largest give way
        room -= sizes[name]
        if room >= 0:
            kept[name] = offered[name]
    return kept, sorted(offered.keys() - kept.keys())
