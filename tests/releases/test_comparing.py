"""The comparison catches each kind of break, and lets each kind of growth through."""

import argparse
import copy
from typing import Annotated

import pytest
import typer

from tests.releases import frozen, surfaces
from tests.releases.comparing import breaks, differences

GONE = object()
_JOBS, _FIELDS = "paths|/api/v1/jobs", "components|schemas|{}|properties"
_REQUEST, _VIEW = _FIELDS.format("JobRequest"), _FIELDS.format("JobView")
_LIMIT = f"{_JOBS}|get|parameters|limit"
_FLAGS = "takes|fairgate jobs|properties"
_FACT = "takes|agent report|$defs|AttemptFact"

REST_BREAKS = [
    (_JOBS, GONE, "GET /api/v1/jobs is gone"),
    (f"{_JOBS}|post", GONE, "POST /api/v1/jobs is gone"),
    (_LIMIT, GONE, "query limit is gone"),
    (f"{_LIMIT}|required", True, "query limit is now required"),
    (f"{_LIMIT}|schema|type", "string", "limit: the type integer is no longer taken"),
    (f"{_LIMIT}|schema|maximum", 999, "limit: the maximum is tighter"),
    (f"{_LIMIT}|schema|exclusiveMaximum", 1000, "limit: the maximum is tighter"),
    (f"{_LIMIT}|schema|minimum", 2, "limit: the minimum is tighter"),
    (f"{_LIMIT}|schema|default", 5, "limit: the default is no longer 100"),
    (f"{_REQUEST}|hold", GONE, "hold is gone"),
    (f"{_REQUEST}|hold", {"type": "boolean"}, "hold: the type null is no longer taken"),
    (f"{_REQUEST}|script|maxLength", 10, "script: the maxLength is tighter"),
    (f"{_REQUEST}|script|pattern", "^#!", "script: the pattern is now ^#!"),
    (f"{_REQUEST}|script|enum", ["true"], "script: the value 'any other' is gone"),
    ("components|schemas|JobRequest|required", ["script", "os"], "os is now required"),
    (f"{_FIELDS.format('NewToken')}|scope|enum", ["full"], "the value 'read' is gone"),
    (f"{_VIEW}|label", GONE, "items each label is gone"),
    (f"{_VIEW}|id|type", "string", "id: the type string is new"),
    (f"{_VIEW}|id|type", ["integer", "null"], "id: the type null is new"),
    (f"{_VIEW}|node_names|items|type", "integer", "node_names each: the type integer is new"),
    (f"{_VIEW}|submitted_at|format", "date", "the format is no longer date-time"),
    (f"{_JOBS}|post|responses|201", GONE, "gives 201 is gone"),
    ("paths|/api/v1/jobs/{id}/output|get|responses|200|headers", GONE, "X-Attempt is gone"),
    ("paths|/api/v1/sign-in|post|security", [{"Token": []}], "a token is now required"),
    (f"{_FIELDS.format('Problem')}|detail", GONE, "a refusal gives detail is gone"),
]
REST_GROWTH = [
    ("paths|/api/v1/new", {"get": {"responses": {}}}),
    (f"{_LIMIT}|schema|maximum", 2000),
    (f"{_LIMIT}|schema|type", "number"),
    (f"{_LIMIT}|description", "Other words."),
    (f"{_REQUEST}|new", {"type": "string"}),
    ("components|schemas|JobRequest|required", []),
    (f"{_FIELDS.format('NewToken')}|scope|enum", ["full", "jobs", "read", "new"]),
    (f"{_VIEW}|new", {"type": "string"}),
    (f"{_VIEW}|exit_code", {"type": "integer"}),
]
OTHER_BREAKS = [
    ("takes|fairgate node drain", GONE, "fairgate node drain is gone"),
    (f"{_FLAGS}|-a", GONE, "fairgate jobs takes -a is gone"),
    (f"{_FLAGS}|--limit|minimum", 2, "--limit: the minimum is tighter"),
    ("takes|fairgate submit|properties|--mem", GONE, "--mem is gone"),
    ("takes|shim squeue|properties|--noheader", GONE, "--noheader is gone"),
    ("takes|fairgate-agent|properties|--min-uid", GONE, "--min-uid is gone"),
    ("takes|settings|properties|listen", GONE, "settings takes listen is gone"),
    ("takes|site file|$defs|NodeEntry|properties|gpus", GONE, "nodes each gpus is gone"),
    ("takes|POST /agent/v1/watch", GONE, "POST /agent/v1/watch is gone"),
    ("takes|agent MAX_FACTS|maximum", 10, "the maximum is tighter"),
    (f"{_FACT}|required", ["attempt_id", "elapsed_s", "pid"], "pid is now required"),
    ("gives|agent orders|$defs|Launch|properties|script", GONE, "launch script is gone"),
]


@pytest.fixture(scope="module")
def first():
    release = frozen.every_release()[0]
    document = release.read("openapi")
    near = ("/jobs", "/jobs/{id}/output", "/tokens", "/sign-in")
    document["paths"] = {f"/api/v1{path}": document["paths"][f"/api/v1{path}"] for path in near}
    return document, release.read("surfaces")


def changed(thing, place, value):
    """A copy, with the value at a place such as `a|b`. A list's item goes by its name."""
    step, _, rest = place.partition("|")
    thing = copy.copy(thing)
    if isinstance(thing, list):
        step = [each["name"] for each in thing].index(step)
    if rest or value is not GONE:
        thing[step] = changed(thing[step], rest, value) if rest else value
    else:
        del thing[step]
    return thing


def rest_breaks(document, place, value):
    return breaks(surfaces.of_rest(document), surfaces.of_rest(changed(document, place, value)))


@pytest.mark.parametrize(("place", "value", "said"), REST_BREAKS)
def test_a_break_of_rest_is_named(first, place, value, said):
    assert said in "\n".join(rest_breaks(first[0], place, value))


@pytest.mark.parametrize(("place", "value"), REST_GROWTH)
def test_rest_may_grow(first, place, value):
    assert rest_breaks(first[0], place, value) == []


@pytest.mark.parametrize(("place", "value", "said"), OTHER_BREAKS)
def test_a_break_of_any_other_surface_is_named(first, place, value, said):
    (line,) = breaks(first[1], changed(first[1], place, value))
    assert said in line


def test_a_change_of_a_real_command_is_seen():
    def old(ids: list[str], size: Annotated[int, typer.Option(max=9)] = 1, quiet: bool = False): ...

    def new(ids: int, size: Annotated[int, typer.Option(max=8)], quiet: str = ""): ...

    def of(function):
        (cli := typer.Typer(add_completion=False)).command()(function)
        return {"takes": surfaces.of_command("run", typer.main.get_command(cli)), "gives": {}}

    assert breaks(of(old), of(new)) == [
        "run takes argument 1: the type string is no longer taken",
        "run takes argument 1: the type array is no longer taken",
        "run takes --size: the maximum is tighter",
        "run takes --quiet: the type boolean is no longer taken",
        "run takes --no-quiet is gone",
        "run takes: --size is now required",
    ]


def test_a_change_of_a_real_parser_is_seen():
    def of(**options):
        (parser := argparse.ArgumentParser()).add_argument("--uid", **options)
        return {"takes": {"agent": surfaces.of_parser(parser)}, "gives": {}}

    assert breaks(of(type=int), of()) == ["agent takes --uid: the type integer is no longer taken"]
    assert breaks(of(), of(required=True)) == ["agent takes: --uid is now required"]


def test_an_answer_may_gain_a_field_and_reword_a_sentence_and_nothing_else():
    old = {"items": [{"total": "5.00", "hours": 1.5, "ok": True, "why": "It waits.", "by": "A b"}]}

    def after(place, value):
        item = changed(old["items"][0], place, value)
        return [*differences(old, {"items": [item]}, "/a", stored="('A b')")]

    assert after("new", 1) == after("why", "It is waiting.") == after("hours", 1.5 + 1e-12) == []
    assert after("total", "5.01") == ["/a items #1 total was '5.00', and is '5.01'"]
    for place, value in (("hours", 1.6), ("ok", 1), ("why", None), ("by", "A c"), ("total", GONE)):
        assert len(after(place, value)) == 1
    assert [*differences(old, {"items": []}, "/a")] == ["/a items had 1 entries, and has 0"]
    figures = [{"key": "jobs", "value": 1}, {"key": "hours", "value": 2}]
    assert [*differences(figures[1:], figures, "/a")] == []
    assert [*differences(figures, figures[1:], "/a")] == ["/a jobs is gone"]
