"""Fuzzes the parsers of `table.py` with Atheris: python -m tests.parsers.fuzz SECONDS [NAME...]

It goes on past a finding, prints each kind once, and ends with status 1 if there was any.
"""

import os
import re
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from random import Random

import atheris

from tests.parsers.edits import edited, stretched

# Watching the models and services too would take a minute to start.
_WATCHED = (
    *("app.formats", "app.cli.shims", "app.site.from_slurm", "app.job_templates.values"),
    *("workers.agent.boot", "workers.agent.windows.transcoding"),
)
_PATIENCE_S = 1
_LONG_RANGE = re.compile(rb"\[[^\]]*[0-9]{4}")
"""It asks for thousands of names, which rightly takes long while every branch is watched."""


class Slow(BaseException):
    """Not an Exception, which a parser might catch."""


def _interrupt(*_):
    raise Slow


def watched_parsers():
    from tests.parsers.table import PARSERS

    for name, module in list(sys.modules.items()):
        for each in list(vars(module).values()) if name.startswith(_WATCHED) else ():
            if getattr(each, "__module__", None) == name:
                for member in vars(each).values() if isinstance(each, type) else [each]:
                    if hasattr(member := getattr(member, "__wrapped__", member), "__code__"):
                        atheris.instrument_func(member)
    return PARSERS


class Run:
    """An input's first byte chooses its parser."""

    def __init__(self, parsers, seconds, folder):
        self._parsers, self._folder = list(parsers.items()), folder
        self._ends_at = time.process_time() + seconds
        self._chance, self._found, self._count = Random(), set(), 0

    def mutate(self, data, most, seed):
        chance = Random(seed)
        if not data or chance.random() < 0.25:  # or those with the most branches take every turn
            number = chance.randrange(len(self._parsers))
            data = bytes([number]) + chance.choice(self._parsers[number][1].samples)
        rest = edited(data[1:], chance) if chance.random() < 0.6 else atheris.Mutate(data[1:], most)
        return (data[:1] + rest)[:most]

    def try_input(self, data):
        if data and data[0] < len(self._parsers):
            (name, parser), given = self._parsers[data[0]], data[1:]
            if self._seconds(name, parser, given) >= _PATIENCE_S:
                if not _LONG_RANGE.search(given):
                    self._report(f"{name}: slow", "", given)
            elif self._chance.random() < 0.02:
                self._stretch(name, parser, given)
        if time.process_time() > self._ends_at:
            print(f"{self._count:,} inputs, {len(self._found)} findings.", flush=True)
            os._exit(bool(self._found))  # libFuzzer never returns

    def _stretch(self, name, parser, given):
        """Eight times the input may take about eight times as long."""
        seed = self._chance.random()
        short, long = (stretched(given, Random(seed), size) for size in (5000, 40_000))

        def grows():
            long_s = self._seconds(name, parser, long)
            return long_s > 0.1 and long_s > 25 * self._seconds(name, parser, short)

        if grows() and grows():  # the first may have met a collection of garbage
            self._report(f"{name}: slower than linear", "", long)

    def _seconds(self, name, parser, data):
        self._count += 1
        began = time.process_time()
        try:
            try:
                signal.setitimer(signal.ITIMER_PROF, _PATIENCE_S)
                parser.check(data)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
        except Slow:
            return _PATIENCE_S
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [each for each in frames if "/app/" in each[0] or "/workers/" in each[0]]
            last = (ours or frames)[-1]
            kind = f"{name}: {type(error).__name__} at {last.filename}:{last.lineno}"
            self._report(kind, error, data)
        return time.process_time() - began

    def _report(self, kind, error, data):
        if kind not in self._found:
            self._found.add(kind)
            (path := self._folder / f"finding-{len(self._found)}").write_bytes(data)
            print(f"{kind}\n  {error!s:.100}\n  {path}: {data!r:.100}", flush=True)


def main():
    seconds, *names = sys.argv[1:]
    parsers = watched_parsers()
    parsers = {name: parsers[name] for name in names or parsers}
    for parser in parsers.values():  # so that a late import is not taken for slowness
        parser.check(parser.samples[0])
    signal.signal(signal.SIGPROF, _interrupt)
    run = Run(parsers, float(seconds), Path(tempfile.mkdtemp(prefix="fairgate-fuzz-")))
    options = ["-max_len=2000", "-len_control=0", "-verbosity=0"]
    atheris.Setup([sys.argv[0], *options], run.try_input, custom_mutator=run.mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
