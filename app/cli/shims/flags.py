"""Reads a command line as getopt does. A command's help is also its table of flags."""

import getopt
import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from app.cli.shims.console import Stop, warn
from app.formats.slurm_release import SLURM_BANNER

PBS_BANNER = "pbs_version = fairgate"

_MAX_FLAGS = 1000
_NO_EFFECT = "No effect here"
_FLAG = re.compile(r"^  (?:-(\w),? ?|    )(?:--([\w-]+))?(=?[A-Z]\S*)? {2,}(.*)", re.MULTILINE)


class Flags:
    """A flag goes by its long name or, without one, by its letter."""

    def __init__(self, given: list[tuple[str, str]], words: list[str]) -> None:
        self.given, self.words = given, words

    def __contains__(self, name: str) -> bool:
        return self.value(name) is not None

    def value(self, name: str) -> str | None:
        return dict(self.given).get(name)

    def items(self, *names: str) -> list[str]:
        """Of flags that may be repeated, or list their values with commas."""
        return [item for name, text in self.given if name in names for item in split_list(text)]


def split_list(text: str) -> list[str]:
    """At the commas, except those in brackets."""
    return [item.strip() for item in re.findall(r"(?:[^,\[]|\[[^\]]*\]?)+", text) if item.strip()]


def read(
    program: str,
    usage: str,
    args: Sequence[str],
    *,
    banner: str = SLURM_BANNER,
    misuse: int = 1,
    words: bool = False,
    in_order: bool = False,
) -> Flags:
    """`words` allows some beside the flags; with `in_order`, the first of them ends the flags."""
    names = {"--help": "help", "--usage": "help", "--version": "version"}
    letters, longs, idle = "", ["help", "usage", "version"], set()
    for letter, long, value, text in _FLAG.findall(usage):
        name = long or letter
        if letter:
            letters += letter + ":" * bool(value)
            names[f"-{letter}"] = name
        if long and long not in longs:
            longs.append(long + "=" * bool(value))
            names[f"--{long}"] = name
        if text.startswith(_NO_EFFECT):
            idle.add(name)
    if sum(word.startswith("-") for word in args) > _MAX_FLAGS:
        raise misused(program, f"there are over {_MAX_FLAGS:,} flags", misuse)
    try:
        take = getopt.getopt if in_order else getopt.gnu_getopt
        found, bundles = take([*_bundled(args)], letters, longs)
    except getopt.GetoptError as error:
        raise misused(
            program, error.msg.replace("not recognized", "is not supported"), misuse
        ) from None
    rest = [word for bundle in bundles for word in bundle.split("\0")]
    flags = Flags([(names[flag], value) for flag, value in found], rest)
    if "help" in flags or "version" in flags:
        print(usage.strip() if "help" in flags else banner)
        raise Stop(0)
    if rest and not words:
        raise misused(program, f"'{rest[0]}' is not an option or the value of one", misuse)
    warn(program, (f"{flag} has no effect here." for flag, _ in found if names[flag] in idle))
    return flags


def _bundled(args: Sequence[str]) -> Iterator[str]:
    """getopt copies the whole line for each word, which takes a minute over 200,000 ids. So words
    that cannot be a flag's value go through it as one, joined by a NUL, which none can hold."""
    for are_flags, (first, *others) in groupby(args, lambda word: word.startswith("-")):
        yield first
        yield from others if are_flags or not others else ["\0".join(others)]


def misused(program: str, problem: str, status: int = 1) -> Stop:
    return Stop(status, f"{program}: error: {problem}. See `{program} --help`.")
