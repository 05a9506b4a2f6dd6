"""What could come next on a command line: read from the commands themselves, and the server."""

import shlex
from collections.abc import Sequence
from typing import Any

from app.cli import display, submission, submit_commands
from app.cli.client import Body, connect
from app.client.errors import Failure
from app.formats.sbatch_options import LONG, SHORT, Takes, effective_options

Offers = dict[str, str]
"""Each value, with a remark on it."""

_PATIENCE_S = 2
_MOST_JOBS = 200
_MOST_NAMES = 1000

_LISTS = {
    "account": "/accounts",
    "agent": "/agents",
    "node": "/nodes",
    "partition": "/partitions",
    "reservation": "/reservations",
    "software": "/software",
    "tier": "/storage/tiers",
    "user": "/users",
}
_KINDS = {"nodelist": "node", "exclude": "node", "parent": "account", "ids": "job"}
_JOB_STATES = {
    "hold": "pending",
    "release": "held",
    "retry": "failed,timeout,out_of_memory,node_failed",
    **dict.fromkeys(("requeue", "checkpoint", "signal", "ps"), "running"),
    **dict.fromkeys(("cancel", "wait", "why", "change"), "active"),
}
_STATES = """
    active ended pending held starting running completed failed cancelled timeout out_of_memory
    node_failed
"""


def words_of(line: str) -> list[str]:
    """The last is the one being typed: it may be empty, or inside an open quote."""
    for closing in ("", '"', "'"):
        try:
            *before, last = shlex.split(f"{line}x{closing}")
        except ValueError:
            continue
        return [*before, last[:-1]]
    return [""]


def offers(root: Any, words: Sequence[str]) -> Offers:
    """`root` is Typer's context of the whole command, and `words` follow the program's name."""
    *before, typed = words
    command, route = root.command, []
    while before and before[0] in getattr(command, "commands", ()):
        route.append(before[0])
        command = command.commands[before.pop(0)]
    flag, equals, value = typed.partition("=")
    prefix = flag + equals if equals and flag.startswith("--") else ""
    if prefix:
        before, typed = [*before, flag], value
    if isinstance(command, submit_commands.Unparsed):
        found = _for_submission(before, typed)
    else:
        found = _for_command(root, command, route, before, typed)
    return {
        prefix + value: display.plain(remark).replace("\t", " ")
        for value, remark in found.items()
        if value.startswith(typed) and value.isprintable()
    }


def _for_command(
    root: Any, command: Any, route: list[str], before: list[str], typed: str
) -> Offers:
    options = [each for each in command.params if each.param_type_name == "option"]
    with_value = {flag: each for each in options if not each.is_flag for flag in each.opts}
    if before and before[-1] in with_value:
        return _values(root, with_value[before[-1]], route, typed)
    if typed.startswith("-"):
        return {"--help": "Show help."} | {
            flag: each.help or ""
            for each in options
            for flag in (*each.opts, *each.secondary_opts)
            if flag.startswith("--") and not each.hidden
        }
    if inner := getattr(command, "commands", None):
        return {
            name: each.get_short_help_str(60) for name, each in inner.items() if not each.hidden
        }
    given = sum(
        not word.startswith("-") and previous not in with_value
        for previous, word in zip(["", *before], before, strict=False)
    )
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for place, argument in enumerate(arguments):
        if place == given or argument.nargs == -1:
            return _values(root, argument, route, typed)
    return {}


def _values(root: Any, parameter: Any, route: list[str], typed: str) -> Offers:
    if choices := [each for each in parameter.shell_complete(root, typed) if each.type == "plain"]:
        return {str(each.value): "" for each in choices}
    name = parameter.name
    if name == "state" and route in (["jobs"], ["events"]):
        return dict.fromkeys(_STATES.split(), "")
    if name in ("name", "names") and parameter.param_type_name == "argument":
        # As in `node drain NAME`. What is being added has no name yet.
        name = "" if route[-1] == "add" else route[0].removesuffix("s")
    return _live(name, route[-1], typed)


def _for_submission(before: list[str], typed: str) -> Offers:
    """By sbatch's rules: all that follows the script's name is the script's."""
    wanting = None
    for word in before:
        if wanting is None and not word.startswith("-"):
            return {}
        wanting = None if wanting else _value_wanted_by(word)
    if wanting:
        return _live(wanting.removeprefix("--"), "submit", typed)
    flags = [*submission.OWN_FLAGS, *effective_options()] if typed.startswith("-") else []
    return dict.fromkeys(sorted(flags), "")


def _value_wanted_by(word: str) -> str | None:
    if (takes_value := submission.OWN_FLAGS.get(word)) is not None:
        return word if takes_value else None
    option = LONG.get(word[2:]) if word.startswith("--") else SHORT.get(word[1:])
    return option.name if option and option.takes not in (Takes.NOTHING, Takes.OPTIONAL) else None


def _live(name: str, command: str, typed: str) -> Offers:
    """Nothing, if the server cannot be asked: an error would only spoil the line being typed."""
    kind = _KINDS.get(name, name)
    if kind != "job" and kind not in _LISTS:
        return {}
    try:
        client = connect(_PATIENCE_S)
        if kind == "job":
            mine = {"user": client.get("/me")["name"], "state": _JOB_STATES.get(command)}
            array, task, _ = typed.partition("_")
            which: Body = (
                {"array_id": array} if task and array.isdecimal() else {"fold_arrays": True}
            )
            return dict(map(_job, client.get("/jobs", limit=_MOST_JOBS, **mine, **which)["items"]))
        # A large site has more nodes than one page holds.
        narrowed = {"name": typed} if kind == "node" and typed else {}
        items = client.get(_LISTS[kind], limit=_MOST_NAMES, **narrowed)["items"]
    except Failure:
        return {}
    return {item["name"]: item.get("description") or "" for item in items}


def _job(job: Body) -> tuple[str, str]:
    if job["array_states"]:
        return str(job["array_id"]), f"{job['name']} (array)"
    return job["label"], f"{job['name']} ({job['state']})"
