"""Whatever a parser is given, it answers with a value or with our own refusal."""

import inspect
import pkgutil
import sys
from importlib import import_module
from random import Random

import pytest

from app import formats
from tests.parsers.edits import AWKWARD, edited
from tests.parsers.table import PARSERS

READ_NOTHING = {"charts", "figures", "measures", "spreadsheet"}
"""The modules of `app.formats` whose functions only write."""


@pytest.mark.parametrize("name", PARSERS)
def test_a_spoilt_sample_is_read_or_refused_and_what_is_read_holds(name):
    parser, chance = PARSERS[name], Random(name)
    assert [each for each in parser.samples if not parser.check(each)] == []
    for _ in range(20):
        parser.check(chance.choice(AWKWARD))
        parser.check(chance.randbytes(chance.randrange(40)))
    for _ in range(40 if "workbook" in name else 200 * len(parser.samples)):
        data = chance.choice(parser.samples)
        for _ in range(chance.choice((1, 1, 2, 4))):
            data = edited(data, chance)
        parser.check(data)


def test_the_samples_reach_every_module_of_formats_and_each_of_its_readers():
    """If this fails, add the new parser to `table.py`, or a sample that reaches it."""
    functions, called = {}, set()
    for found in pkgutil.iter_modules(formats.__path__):
        module = import_module(f"{formats.__name__}.{found.name}")
        for each in vars(module).values():
            getattr(each, "cache_clear", lambda: None)()
        functions[found.name] = [
            each.__code__
            for each in map(inspect.unwrap, filter(callable, vars(module).values()))
            if inspect.isfunction(each) and each.__module__ == module.__name__
        ]
    before = sys.getprofile()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code))
    try:
        for parser in PARSERS.values():
            for sample in parser.samples:
                parser.check(sample)
    finally:
        sys.setprofile(before)
    unreached = {name for name, own in functions.items() if own and called.isdisjoint(own)}
    assert unreached - READ_NOTHING == set()
    assert [
        f"{name}.{each.co_name}"
        for name, own in functions.items()
        for each in own
        if each.co_name.startswith(("parse", "read", "decode")) and each not in called
    ] == []
