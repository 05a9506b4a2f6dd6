"""Arrays, dependencies and constraints."""

import pytest

from app.formats.arrays import ArraySpec, parse_array
from app.formats.constraints import parse_constraint
from app.formats.dependencies import Condition, Dependency, parse_dependency
from app.formats.errors import FormatError


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("1-100%10", "1-100%10"),
        ("0-15:4", "0-12:4"),
        ("10-12, 7,1-3,2", "1-3,7,10-12"),
        ("[1-3],[5-6]", "1-3,5-6"),
        ("1-3%2,5", "1-3,5%2"),
        ("1-5,%", "1-5"),
        ("4000000", "4000000"),
    ],
)
def test_arrays_have_one_canonical_form(text: str, canonical: str) -> None:
    assert str(parse_array(text)) == canonical


def test_an_array_holds_its_indexes_and_throttle() -> None:
    assert parse_array("1-20:5%2") == ArraySpec((1, 6, 11, 16), 2)
    assert len(parse_array("1-100000").indexes) == 100_000


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("0-100000", "more than 100,000 tasks"),
        ("1," * 200_000, "more than 100,000 tasks"),
        ("4000001", "0 to 4,000,000"),
        ("1-" + "9" * 5000, "0 to 4,000,000"),
        ("10-1", "Write 1-10"),
        ("1-5%x", "at once"),
        ("1 2", "not an array range"),
        ("", "not an array range"),
    ],
    ids=lambda text: text[:24],
)
def test_bad_arrays_are_refused(text: str, problem: str) -> None:
    with pytest.raises(FormatError, match=problem):
        parse_array(text)


def test_a_dependency_holds_each_condition_once() -> None:
    assert parse_dependency("AFTEROK:3_1:4_*:4,after:5+10,singleton") == Dependency(
        (
            Condition("afterok", 3, 1),
            Condition("afterok", 4),
            Condition("after", 5, delay_min=10),
            Condition("singleton"),
        )
    )


def test_one_question_mark_makes_any_condition_enough() -> None:
    assert str(parse_dependency("afterok:1,afterok:2?3")) == "afterok:1?afterok:2?afterany:3"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("afterokay:1", "Did you mean afterok"),
        ("afterok", "needs a job id"),
        ("afterok:0", "not a valid job id"),
        ("afterok:" + "9" * 5000, "not a valid job id"),
        (":".join(map(str, range(1, 10_002))), "more than 10,000 jobs"),
    ],
    ids=lambda text: text[:24],
)
def test_bad_dependencies_are_refused(text: str, problem: str) -> None:
    with pytest.raises(FormatError, match=problem):
        parse_dependency(text)


@pytest.mark.parametrize(
    ("text", "alternatives"),
    [
        ("B&a", (("a", "b"),)),
        ("a, b", (("a", "b"),)),
        ("b|a|b", (("b",), ("a",))),
        ("a&(b|c)", (("a", "b"), ("a", "c"))),
        ("a&b|c", (("a", "b"), ("c",))),
        ("a|b&c", (("a", "c"), ("b", "c"))),
        ("[a&b]", (("a", "b"),)),
    ],
)
def test_constraints_become_alternatives(text: str, alternatives: object) -> None:
    assert parse_constraint(text) == alternatives


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a*2", "node count"),
        ("[a|b]", "square brackets"),
        ("(a|b", "open"),
        ("a&", "lacks a feature"),
        ("a b", "out of place"),
        ("!a", "out of place"),
        ("(" * 9 + "a" + ")" * 9, "nests"),
        ("&".join(f"(a{n}|b{n})" for n in range(40)), "more than 64 alternatives"),
        ("a" * 1025, "1,024 characters"),
    ],
    ids=lambda text: text[:24],
)
def test_bad_constraints_are_refused_by_name(text: str, problem: str) -> None:
    with pytest.raises(FormatError, match=problem):
        parse_constraint(text)
