"""Readers of the option values that #SBATCH and #PBS have in common."""

import re
from collections.abc import Callable

from app.formats.arrays import check_array
from app.formats.counts import parse_count
from app.formats.errors import FormatError
from app.formats.exports import exported
from app.formats.messages import shown
from app.formats.patterns import MAX_PATTERN_CHARS
from app.formats.reading import Fields, Reader, Warn
from app.formats.words import hyphenated

MAX_TEXT_CHARS = 1024
MAX_NAME_CHARS = 200
MAX_NODES = 100_000
MAX_TASKS = 1_000_000
MAX_CPUS = 65_533
MAX_GPUS = 1_000_000

_GPU_TYPE = re.compile(r"[a-z0-9][a-z0-9_.+-]{0,63}")


def bounded(text: str, most: int = MAX_TEXT_CHARS) -> str:
    if len(text) > most:
        raise FormatError(f"{shown(text)} is over {most:,} characters. Shorten it.")
    return text


def free_text(key: str, most: int = MAX_TEXT_CHARS) -> Reader:
    return lambda text, warn: {key: bounded(text, most)}


def identifier(key: str) -> Reader:
    return lambda text, warn: {key: bounded(hyphenated(text))}


def checked(key: str, check: Callable[[str], object]) -> Reader:
    """Text in a notation of its own, which is kept as written once `check` has passed it."""

    def read(text: str, warn: Warn) -> Fields:
        check(hyphenated(text))
        return {key: hyphenated(text)}

    return read


def count(key: str, what: str, most: int, least: int = 1) -> Reader:
    return lambda text, warn: {key: parse_count(text, what, least=least, most=most)}


def path(key: str) -> Reader:
    def read(text: str, warn: Warn) -> Fields:
        if text.startswith("~"):
            warn(
                f"The ~ in {shown(text)} does not mean your home folder here. Write the full path."
            )
        return {key: bounded(text, MAX_PATTERN_CHARS)}

    return read


def constant(key: str, value: object) -> Reader:
    return lambda text, warn: {key: value}


def no_effect(option: str) -> Reader:
    def read(text: str, warn: Warn) -> Fields:
        warn(f"{option} has no effect here.")
        return {}

    return read


def read_array(text: str, warn: Warn) -> Fields:
    check_array(hyphenated(text))
    return {"array": "".join(hyphenated(text).split())}


def read_export(text: str, warn: Warn) -> Fields:
    exported(text, {})
    return {"export": text}


def gpu_type(text: str) -> str:
    name = hyphenated(text).lower()
    if not _GPU_TYPE.fullmatch(name):
        raise FormatError(f"{shown(text)} is not a GPU type. Write a name such as a100.")
    return name


def gpu_count(text: str) -> int:
    return parse_count(text, "number of GPUs", least=0, most=MAX_GPUS)
